#include "flare/rpc/internal/server/method_limits.h"

#include <fmt/core.h>

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <optional>

#include "flare/base/internal/text.h"
#include "flare/rpc/internal/server/method.h"
#include "flare/rpc/status_code.h"

namespace flare::internal {
namespace {

Status Mistake(std::string_view text, std::string_view expected) {
  return Status(rpc::STATUS_INVALID_ARGUMENT, fmt::format("\"{}\" must be {}", text, expected));
}

Status ParseSetting(std::string_view setting, Server::MethodLimits* limits) {
  std::string_view value = setting;
  const std::string_view key = Trim(TakeUntil(&value, '='));
  if (key == "automatic_limit") {
    if (value != "on" && value != "off") return Mistake(setting, "set to on or off");
    limits->automatic_limit = value == "on";
    return {};
  }
  const std::optional<uint32_t> number = ParseDecimal<uint32_t>(value);
  if (key == "max_ongoing_requests") {
    limits->max_ongoing_requests = number;
  } else if (key == "max_queueing_delay_ms") {
    limits->max_queueing_delay = std::chrono::milliseconds(number.value_or(0));
  } else {
    return Mistake(key, "max_ongoing_requests, max_queueing_delay_ms or automatic_limit");
  }
  return number ? Status() : Mistake(setting, "set to a number from 0 to 4294967295");
}

// A route is known by its path alone.
bool HasName(const Method& method, std::string_view name) {
  if (method.limits().exempt) return false;
  return name.starts_with('/') ? method.name() == fmt::format("HTTP {}", name)
                               : method.name() == name;
}

void Apply(const Server::MethodLimits& given, MethodLimits& limits) {
  limits.max_ongoing_requests = given.max_ongoing_requests.value_or(limits.max_ongoing_requests);
  if (const auto delay = given.max_queueing_delay) {
    limits.max_queueing_delay = *delay > Duration() ? *delay : Duration::max();
  }
  limits.automatic = given.automatic_limit.value_or(limits.automatic);
}

}  // namespace

Expected<LimitsByMethod> ParseMethodLimits(std::string_view text) {
  LimitsByMethod parsed;
  while (!text.empty()) {
    const std::string_view entry = Trim(TakeUntil(&text, ';'));
    const size_t colon = entry.rfind(':');  // A path may have one too.
    if (colon == std::string_view::npos || colon == 0 || colon + 1 == entry.size()) {
      return Mistake(entry, "like pkg.Service.Method:max_ongoing_requests=100");
    }
    Server::MethodLimits& limits = parsed[std::string(entry.substr(0, colon))];
    for (std::string_view settings = entry.substr(colon + 1); !settings.empty();) {
      if (Status status = ParseSetting(Trim(TakeUntil(&settings, ',')), &limits); !status.ok()) {
        return status;
      }
    }
  }
  return parsed;
}

MethodLimits LimitsOf(const Method& method, const LimitsByMethod& given) {
  MethodLimits limits = method.limits();
  for (const auto& [name, some] : given) {
    if (HasName(method, name)) Apply(some, limits);
  }
  return limits;
}

Status CheckMethodNames(const LimitsByMethod& limits, std::span<Method* const> methods) {
  for (const auto& entry : limits) {
    const std::string& name = entry.first;
    if (std::none_of(methods.begin(), methods.end(),
                     [&](const Method* method) { return HasName(*method, name); })) {
      return Mistake(name,
                     "a method that was added to the server, like pkg.Service.Method, or "
                     "the path of one of its HTTP handlers");
    }
  }
  return {};
}

}  // namespace flare::internal
