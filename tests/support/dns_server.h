#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <map>
#include <mutex>
#include <string>
#include <thread>
#include <vector>

#include "flare/base/endpoint.h"
#include "flare/base/internal/unique_fd.h"

namespace flare::test {

// Answers A and AAAA queries over UDP, on a loopback port of its own.
class DnsServer {
 public:
  enum class Type : uint8_t { kA = 1, kAaaa = 28 };
  enum class Fault : uint8_t { kNone, kDrop, kServfail };
  using Faults = std::function<Fault(const std::string& name, Type type)>;

  DnsServer();
  ~DnsServer();

  std::string address() const { return address_.ToString(); }

  // A name without addresses does not exist.
  void Set(const std::string& name, std::vector<std::string> ips, uint32_t ttl_s);
  // `faults` judges each query, on the server's thread.
  void SetFaults(Faults faults);
  void FallSilent() {
    SetFaults([](auto&&...) { return Fault::kDrop; });
  }
  int queries() const { return queries_; }

 private:
  struct Records {
    std::vector<std::string> ips;
    uint32_t ttl_s = 0;
  };

  void Serve();
  // Empty if there is to be none.
  std::string Answer(const std::string& query);

  internal::UniqueFd socket_;
  Endpoint address_;
  std::atomic<int> queries_{0};
  std::mutex mutex_;
  std::map<std::string, Records> names_;
  Faults faults_;
  std::thread thread_;
};

}  // namespace flare::test
