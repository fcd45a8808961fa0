#pragma once

#include <chrono>
#include <cstdint>
#include <list>
#include <memory>
#include <string>
#include <vector>

#include "flare/base/endpoint.h"
#include "flare/base/expected.h"
#include "flare/fiber/internal/context/wait_limit.h"

namespace flare::internal {

// Sends single questions to single name servers, through c-ares. It neither searches nor tries
// again, as the releases of c-ares differ in both. One fiber or thread uses it.
class DnsClient {
 public:
  struct Question {
    std::string name;
    int family;  // AF_INET or AF_INET6.
    size_t server;
  };

  struct Reply {
    enum class Kind : uint8_t {
      kRecords,     // There may be none.
      kNoSuchName,  // In any family.
      kRefusal,     // SERVFAIL and its like.
      kUnreachable,
    };

    Question question;
    Kind kind = Kind::kUnreachable;
    const char* text = "";  // Says what is wrong, if there are no addresses.
    std::vector<Endpoint> addresses = {};
    std::chrono::seconds ttl = std::chrono::seconds::max();
  };

  // What /etc/hosts has for `name`, in both families.
  static std::vector<Endpoint> ReadHostsFile(const std::string& name, uint16_t port);

  // Addresses get `port`.
  DnsClient(std::vector<std::string> servers, uint16_t port);
  ~DnsClient();

  size_t server_count() const { return servers_.size(); }

  // Earlier questions stay open.
  void Send(Question question);

  // Returns the replies that have come. If there is none it waits, but may return early.
  // Fails only if it cannot wait at all, as when the runtime ends.
  Expected<std::vector<Reply>> Wait(const WaitLimit& limit);

 private:
  class Channel;
  struct Asked {
    DnsClient* client;
    Question question;
  };

  static void OnReply(void* asked, int status, int timeouts, unsigned char* bytes, int size);
  Status ServeSocket(const WaitLimit& limit);

  const std::vector<std::string> servers_;
  const uint16_t port_;
  std::list<Asked> asked_;
  std::vector<Reply> replies_;
  std::vector<std::unique_ptr<Channel>> channels_;  // By server; null until it is asked.
};

}  // namespace flare::internal
