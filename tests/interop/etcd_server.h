#pragma once

#include <optional>
#include <string>

#include "tests/support/child_process.h"

namespace flare::test {

// A real etcd, with one member, on loopback. It needs the runtime.
class EtcdServer {
 public:
  // Waits until it serves.
  EtcdServer();
  ~EtcdServer();

  const std::string& address() const { return address_; }

  // Kills it, and deletes its data. Start brings it back at the same address, empty.
  void Destroy();
  void Start();

  // As an operator would, with no lease.
  void Put(const std::string& key, const std::string& value);

 private:
  const std::string address_;
  const std::string folder_;
  std::optional<ChildProcess> process_;
};

}  // namespace flare::test
