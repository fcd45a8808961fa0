#pragma once

#include <atomic>
#include <cstdint>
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
  DnsServer();
  ~DnsServer();

  std::string address() const { return address_.ToString(); }

  // A name without addresses does not exist.
  void Set(const std::string& name, std::vector<std::string> ips, uint32_t ttl_s);
  void set_silent(bool silent) { silent_ = silent; }
  int queries() const { return queries_; }

 private:
  struct Records {
    std::vector<std::string> ips;
    uint32_t ttl_s = 0;
  };

  void Serve();
  std::string Answer(const std::string& query);

  internal::UniqueFd socket_;
  Endpoint address_;
  std::atomic<bool> silent_{false};
  std::atomic<int> queries_{0};
  std::mutex mutex_;
  std::map<std::string, Records> names_;
  std::thread thread_;
};

}  // namespace flare::test
