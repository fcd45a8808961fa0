#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "flare/rpc/internal/client/plain_http.h"
#include "flare/rpc/naming/internal/etcd/etcd.pb.h"
#include "flare/rpc/naming/internal/host_list.h"
#include "flare/rpc/naming/internal/resolvers.h"

namespace flare::internal {

// Talks to an etcd cluster through its JSON gateway, one request at a time. It stays with a member
// until that fails. Only Cancel is thread-safe.
class EtcdClient {
 public:
  // The target is like "10.0.0.1:2379,10.0.0.2:2379/services/echo".
  static Expected<std::unique_ptr<EtcdClient>> New(NamingTarget target);

  EtcdClient(std::vector<Host> members, std::string prefix, std::string_view dns_servers)
      : members_(std::move(members), dns_servers), prefix_(std::move(prefix)) {
    controller_.DetachFromCaller();
    controller_.SetMaxRetries(0);  // The next member is the retry.
  }

  // What the service's keys begin with: "/services/echo/".
  const std::string& prefix() const { return prefix_; }

  // `method` is like "kv/range". Tries each member once, and returns the first response.
  Expected<etcd::Response> Call(std::string_view method, const etcd::Request& request);

  // The same, but Next returns the responses that follow, until another request is made. Next
  // returns nothing if `deadline` comes first.
  Expected<etcd::Response> Subscribe(std::string_view method, const etcd::Request& request);
  Expected<std::optional<etcd::Response>> Next(SteadyTime deadline);

  // Fails the request under way, and all later ones.
  void Cancel();

 private:
  Expected<etcd::Response> Ask(const Endpoint& member, const HttpRequest& request);
  Expected<std::optional<std::string>> ReadLine(SteadyTime deadline);
  Status Blame(std::string_view why);

  HostList members_;
  const std::string prefix_;
  size_t turn_ = 0;
  Endpoint member_;
  std::shared_ptr<Channel> channel_;  // To `member_`.
  RpcClientController controller_;
  std::optional<HttpResponseReader> stream_;
  std::string unread_;     // Of the stream's body.
  size_t line_start_ = 0;  // In `unread_`.
};

}  // namespace flare::internal
