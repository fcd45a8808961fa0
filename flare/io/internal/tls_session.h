// One connection's TLS: bytes in, bytes out. It never touches the socket.
//
// Until the handshake is over, one party at a time uses it: the strand, or a fiber that the strand
// has started and is waiting to hear from. After that the strand decrypts while whoever has the
// right to write encrypts. OpenSSL does not allow both at once, so they share a lock, which is held
// for one record.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <mutex>
#include <string>
#include <string_view>

#include "flare/base/buffer.h"
#include "flare/base/endpoint.h"
#include "flare/base/status.h"
#include "flare/io/internal/tls_context.h"

struct bio_st;  // NOLINT(readability-identifier-naming): OpenSSL's.

namespace flare::internal {

// A failure's code is EPROTO.
class TlsSession {
 public:
  enum class Stage : uint8_t { kNew, kShakingHands, kOpen, kFailed };

  // `authority` is for a client: the server as it was named, like "example.com:443" or "[::1]:443".
  explicit TlsSession(std::shared_ptr<TlsContext> context, std::string_view authority = {});
  TlsSession(const TlsSession&) = delete;
  TlsSession& operator=(const TlsSession&) = delete;
  ~TlsSession();

  bool is_server() const { return context_->is_server(); }

  // The strand's: what has been read from the socket.
  NoncontiguousBuffer& incoming() { return incoming_; }
  // The writer's: what is to be written to it.
  NoncontiguousBuffer& outgoing() { return outgoing_; }

  // The handshake.

  // For a client, before it begins. It resumes only a session that came from the same address.
  void SetServerAddress(const Endpoint& address);

  // Goes as far as incoming() allows, and adds to outgoing(). It takes up to milliseconds.
  void StepHandshake();
  Stage stage() const { return stage_; }
  const Status& handshake_failure() const { return handshake_failure_; }
  // The strand's: the socket has connected, and a fiber is in StepHandshake.
  bool transport_is_up = false;
  bool stepping = false;

  // Once it is open.

  // Whether the handshake resumed an earlier session.
  bool resumed() const { return resumed_; }
  // Null unless the peer is a client that has proved who it is.
  const PeerIdentity* peer_identity() const { return peer_identity_.get(); }

  // For the strand. Uses all of incoming(), and appends what its whole records say.
  Status Decrypt(NoncontiguousBuffer* plain);
  // Whether Decrypt has met the peer's notice that it sends no more.
  bool input_ended() const { return input_ended_; }

  // For the writer. If outgoing() is empty, fills it with records of the front of `plain`. That
  // stays where it is until they are sent, so it counts as unsent, and is then removed by DropSent.
  Status Encrypt(const NoncontiguousBuffer& plain);
  void DropSent(NoncontiguousBuffer* plain);

  // The notice that this side sends no more, or the alert that says why it failed. Empty if that
  // has been taken already, or if a record is half sent.
  NoncontiguousBuffer TakeLastWords();

 private:
  static int ReadFromBio(bio_st* bio, char* data, size_t size, size_t* read);
  static int WriteToBio(bio_st* bio, const char* data, size_t size, size_t* written);

  Status Begin();
  Status ExpectServerName();
  void FinishHandshake();
  Status DescribeFailure(std::string_view what);
  Status WriteRecord(std::string_view plain);

  const std::shared_ptr<TlsContext> context_;
  const std::string server_name_;
  std::string origin_;  // The name and the address, under which a client keeps its sessions.
  std::unique_ptr<const PeerIdentity> peer_identity_;
  Status handshake_failure_;
  Stage stage_ = Stage::kNew;
  bool resumed_ = false;
  bool input_ended_ = false;
  NoncontiguousBuffer incoming_;
  NoncontiguousBuffer outgoing_;

  std::mutex mutex_;
  std::unique_ptr<ssl_st, FreeOpenSsl> ssl_;
  NoncontiguousBuffer produced_;  // By OpenSSL, and not yet in outgoing_.
  size_t encrypted_bytes_ = 0;    // The plain bytes that outgoing_ stands for.
  bool failed_ = false;
};

}  // namespace flare::internal
