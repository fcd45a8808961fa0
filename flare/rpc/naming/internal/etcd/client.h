#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "flare/rpc/internal/client/plain_http.h"
#include "flare/rpc/naming/etcd_options.h"
#include "flare/rpc/naming/internal/etcd/etcd.pb.h"
#include "flare/rpc/naming/internal/host_list.h"
#include "flare/rpc/naming/internal/resolvers.h"

namespace flare::internal {

// Talks to an etcd cluster through its JSON gateway, one request at a time. It stays with a member
// until that fails. It signs in at first, and again when etcd refuses its token. No failure quotes
// the password. Only Cancel is thread-safe.
class EtcdClient {
 public:
  // The target is like "10.0.0.1:2379,10.0.0.2:2379/services/echo".
  static Expected<std::unique_ptr<EtcdClient>> New(NamingTarget target);

  EtcdClient(std::vector<Host> hosts, std::string prefix, std::string_view dns_servers,
             EtcdOptions options)
      : hosts_(std::move(hosts), dns_servers),
        prefix_(std::move(prefix)),
        options_(std::move(options)) {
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
  void Choose(const NameResolver::Server& member);
  Expected<etcd::Response> AskSignedIn(std::string_view method, const etcd::Request& request);
  Status SignIn();
  Expected<etcd::Response> Ask(std::string_view method, const etcd::Request& request);
  void EndRequest();
  bool refused() const;
  Expected<std::optional<etcd::Response>> ReadResponse(SteadyTime deadline);
  Expected<std::optional<std::string>> ReadLine(SteadyTime deadline);
  Status Blame(std::string_view why) const;

  HostList hosts_;
  const std::string prefix_;
  const EtcdOptions options_;
  std::vector<NameResolver::Server> members_;  // The last that `hosts_` had.
  std::optional<std::string> token_;  // Empty if etcd wants none; unset until it has signed in.
  size_t turn_ = 0;
  NameResolver::Server member_;
  std::shared_ptr<Channel> channel_;  // To `member_`.
  RpcClientController controller_;
  std::optional<HttpResponseReader> stream_;
  std::string unread_;     // Of the stream's body.
  size_t line_start_ = 0;  // In `unread_`.
};

}  // namespace flare::internal
