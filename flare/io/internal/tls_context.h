#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <mutex>
#include <string>

#include "flare/base/chrono.h"
#include "flare/base/expected.h"
#include "flare/base/status.h"
#include "flare/io/tls.h"

// NOLINTBEGIN(readability-identifier-naming): OpenSSL's.
struct ssl_ctx_st;
struct ssl_st;
// NOLINTEND(readability-identifier-naming)

namespace flare::internal {

struct FreeOpenSsl {
  void operator()(ssl_ctx_st* context) const;
  void operator()(ssl_st* session) const;
};

// Empties this thread's queue of OpenSSL errors, and returns the first, which is the cause.
std::string TakeOpenSslError();

// The certificates and rules that the connections of a listener or a channel share. Thread-safe.
class TlsContext {
 public:
  // `alpn` lists protocols, the best first, each behind a byte that is its length. Peers that have
  // none in common still connect. A failure names the file, and what is wrong with it.
  static Expected<std::shared_ptr<TlsContext>, Status> ForServer(const TlsServerOptions& options,
                                                                 std::string alpn);
  static Expected<std::shared_ptr<TlsContext>, Status> ForClient(const TlsClientOptions& options,
                                                                 std::string alpn = "");

  // First loads the files again if they have changed, which blocks the thread. Null without memory.
  std::unique_ptr<ssl_st, FreeOpenSsl> NewSession();

  bool is_server() const { return is_server_; }
  const std::string& server_name() const { return options_.server_name; }

 private:
  using Loaded = std::unique_ptr<ssl_ctx_st, FreeOpenSsl>;
  // Differs once a file has been written, replaced, or linked elsewhere.
  using FileStamp = std::array<int64_t, 5>;

  TlsContext(bool is_server, TlsClientOptions options, std::string alpn);
  static Expected<std::shared_ptr<TlsContext>, Status> Make(bool is_server,
                                                            TlsClientOptions options,
                                                            std::string alpn);
  Status LoadIfChanged();
  Status LoadCertificate(ssl_ctx_st* context) const;
  Status LoadAuthorities(ssl_ctx_st* context) const;
  void SetRules(ssl_ctx_st* context);

  const bool is_server_;
  const TlsClientOptions options_;  // A server's ca_file is that of its clients.
  const std::string alpn_;

  std::mutex mutex_;
  Loaded loaded_;  // Each session holds on to the one that it began with.
  std::array<FileStamp, 3> stamps_{};
  SteadyTime retry_at_ = kNever;
};

}  // namespace flare::internal
