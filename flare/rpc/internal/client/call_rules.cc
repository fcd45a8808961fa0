#include "flare/rpc/internal/client/call_rules.h"

#include <fmt/core.h>

#include <cerrno>
#include <chrono>

namespace flare::internal {
namespace {

template <class Time>
Duration Saturated(Time time) {
  return TimeAfter(time, SteadyTime()).time_since_epoch();
}

std::string_view ServiceOf(std::string_view method) {
  const size_t dot = method.rfind('.');
  return dot == std::string_view::npos ? std::string_view() : method.substr(0, dot);
}

Status Check(const RpcChannel::CallDefaults& given, std::string_view whose) {
  if (given.timeout && given.timeout->count() <= 0) {
    return Status(EINVAL, fmt::format("the timeout of {} is not above zero", whose));
  }
  return {};
}

CallRules Overlay(CallRules rules, const RpcChannel::CallDefaults& given) {
  if (given.timeout) rules.unary_timeout = Saturated(*given.timeout);
  if (given.hedging_delay) rules.hedging_delay = Saturated(*given.hedging_delay);
  rules.max_retries = given.max_retries.value_or(rules.max_retries);
  rules.wait_for_ready = given.wait_for_ready.value_or(rules.wait_for_ready);
  return rules;
}

}  // namespace

Expected<RuleBook> RuleBook::From(const RpcChannel::Options& options, Duration usual_timeout) {
  if (Status fault = Check(options.call_defaults, "call_defaults"); !fault.ok()) return fault;
  RuleBook book;
  book.usual_.unary_timeout = usual_timeout;
  book.usual_ = Overlay(book.usual_, options.call_defaults);
  // A service sorts before its methods, so they find it here.
  for (const auto& [name, given] : options.method_defaults) {
    if (name.empty() || name.find_first_of("/* ") != std::string::npos) {
      return Status(EINVAL, fmt::format("method_defaults has \"{}\", which is not like "
                                        "\"pkg.Service.Method\" or \"pkg.Service\"",
                                        name));
    }
    if (Status fault = Check(given, name); !fault.ok()) return fault;
    const CallRules rules = Overlay(book.Find(name), given);
    Entry& entry = book.by_name_[name] = {rules, rules};
    if (given.timeout) entry.as_method.method_timeout = rules.unary_timeout;
  }
  return book;
}

const CallRules& RuleBook::Find(std::string_view method) const {
  if (const auto own = by_name_.find(method); own != by_name_.end()) return own->second.as_method;
  const auto service = by_name_.find(ServiceOf(method));
  return service != by_name_.end() ? service->second.as_service : usual_;
}

}  // namespace flare::internal
