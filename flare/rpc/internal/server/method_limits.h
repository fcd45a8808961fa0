// The limits of single methods, from wherever they are given.
#pragma once

#include <cstddef>
#include <map>
#include <span>
#include <string>
#include <string_view>

#include "flare/base/expected.h"
#include "flare/base/status.h"
#include "flare/rpc/server.h"

namespace flare::internal {

class Method;
struct MethodLimits;

using LimitsByMethod = std::map<std::string, Server::MethodLimits>;

// Reads text like "pkg.Service.Get:max_ongoing_requests=9,automatic_limit=off;/upload:...".
Expected<LimitsByMethod> ParseMethodLimits(std::string_view text);

// The method's own limits, but for what `given` sets for it.
MethodLimits LimitsOf(const Method& method, const LimitsByMethod& given);

// Fails if `limits` names a method that is not there.
Status CheckMethodNames(const LimitsByMethod& limits, std::span<Method* const> methods);

}  // namespace flare::internal
