#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "flare/redis/client.h"
#include "tests/support/child_process.h"

namespace flare::test {

// A real redis-server on loopback, in a folder of its own. It needs the runtime.
class RedisServer {
 public:
  // Waits until it serves. With `tls`, its port speaks only that and wants a client's certificate.
  explicit RedisServer(std::vector<std::string> settings = {}, bool tls = false);
  ~RedisServer();

  // With "user:password@" and "/database?query" as they are given.
  std::string Uri(std::string_view credentials = "", std::string_view rest = "") const;
  // For Uri: what a client needs with `tls`.
  std::string TlsQuery() const;
  std::string Path(const std::string& file) const { return folder_ + "/" + file; }

  void Kill() { process_.reset(); }
  void Start();
  ChildProcess& process() { return *process_; }

  // Runs a command as an operator, who has a connection of its own. It must succeed.
  redis::Reply Admin(const redis::Command& command);
  // A number from INFO.
  int64_t Info(std::string_view name);

 private:
  void IssueCertificates() const;

  const std::string port_;
  const std::string folder_;
  const bool tls_;
  std::vector<std::string> command_;
  std::optional<ChildProcess> process_;
  std::optional<redis::Client> admin_;
};

// What a shell's `command` prints. It must succeed.
std::string OutputOf(const std::string& command);

}  // namespace flare::test
