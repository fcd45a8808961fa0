#pragma once

#include <chrono>
#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "flare/base/endpoint.h"
#include "flare/base/expected.h"

namespace flare {

// Finds the servers behind the target of one channel's URI. "list", "dns", "file" and "etcd" are
// built in.
class NameResolver {
 public:
  struct Server {
    Endpoint address;
    // What it is called in HTTP's Host field, such as "echo.example:80". Empty: by its address.
    std::string host = {};
    // Its other addresses, as in the other IP family. A connection goes to these, in order, if
    // `address` refuses it or is silent for 250 ms. Logs and balancers know only `address`.
    std::vector<Endpoint> fallbacks = {};

    friend bool operator==(const Server&, const Server&) = default;
  };

  struct Answer {
    static constexpr std::chrono::milliseconds kForever = std::chrono::milliseconds::max();

    std::vector<Server> servers;
    // When to ask again. A resolver that watches its source says 0, and waits in the next Resolve
    // for a change.
    std::chrono::milliseconds lifetime = std::chrono::seconds(5);
    // For logs and errors, if there are no servers.
    std::string why_empty = {};
  };

  virtual ~NameResolver() = default;

  // Called first by RpcChannel::Open, and then from a fiber of the channel's, never twice at once.
  // It may wait, and must not throw. After a failure it is called again, with back-off. Fail if the
  // source cannot say who the servers are: the channel then keeps those that it had. If an answer
  // lacks most or all of them, it keeps them for RpcChannel::Options::distrust_period at most.
  virtual Expected<Answer> Resolve() = 0;

  // The channel is closing, and waits for Resolve: have it return soon, whether it has begun or is
  // about to. Called at most once, from another fiber or thread.
  virtual void Cancel() {}
};

// Gets what follows "://" in the URI. Its failure is that of Open, so it is for a malformed target,
// not for a source that is down. Several threads may call it at once.
using NameResolverFactory =
    std::function<Expected<std::unique_ptr<NameResolver>>(std::string_view target)>;

// Lets the first half of RpcChannel::Options::override_nslb say `name`. False if the name is taken,
// is empty or has a '+'. Thread-safe, and needs no runtime.
bool RegisterNameResolver(std::string_view name, NameResolverFactory factory);

}  // namespace flare
