#pragma once

#include <optional>
#include <string>

#include "flare/io/tls.h"
#include "tests/support/child_process.h"

namespace flare::test {

// A real etcd, with one member, on loopback. It needs the runtime.
class EtcdServer {
 public:
  // Waits until it serves. With `tls`, it speaks only that, and wants a client's certificate.
  explicit EtcdServer(bool tls = false);
  ~EtcdServer();

  const std::string& address() const { return address_; }

  // Kills it, and deletes its data. Start brings it back at the same address, empty.
  void Destroy();
  void Start();

  // As an operator would, with no lease.
  void Put(const std::string& key, const std::string& value);

  // From now on it serves only users. "app" may use the keys below /services/.
  void RequirePassword(const std::string& password);
  // Also voids the tokens of "app".
  void ChangePassword(const std::string& password);

  // What a client needs, with `tls`.
  const std::optional<TlsClientOptions>& client_tls() const { return client_tls_; }
  // Of a file that goes with this object.
  std::string Path(const std::string& file) const { return folder_ + "/" + file; }

 private:
  void IssueCertificates();
  // The body of its response, or nothing if that is a failure.
  std::optional<std::string> Post(const std::string& method, const std::string& body) const;

  const std::string address_;
  const std::string folder_;
  std::optional<ChildProcess> process_;
  std::optional<TlsClientOptions> client_tls_;
  std::string root_token_;
};

}  // namespace flare::test
