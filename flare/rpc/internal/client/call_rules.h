#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>

#include "flare/base/chrono.h"
#include "flare/rpc/rpc_channel.h"

namespace flare::internal {

// What holds for the calls of one method, where their controllers do not say otherwise.
struct CallRules {
  Duration unary_timeout{};
  std::optional<Duration> method_timeout;  // Set for this very method, and so also for a stream.
  std::optional<Duration> hedging_delay;
  int max_retries = 2;
  bool wait_for_ready = false;
};

// A channel's rules for all methods. It does not change once it is made.
class RuleBook {
 public:
  RuleBook() = default;
  // Fails for a name or a value that cannot be meant.
  static Expected<RuleBook> From(const RpcChannel::Options& options, Duration usual_timeout);

  const CallRules& For(std::string_view method) const {
    return by_name_.empty() ? usual_ : Find(method);
  }

 private:
  struct Entry {
    CallRules as_method;
    CallRules as_service;
  };

  const CallRules& Find(std::string_view method) const;

  CallRules usual_;
  std::map<std::string, Entry, std::less<>> by_name_;
};

}  // namespace flare::internal
