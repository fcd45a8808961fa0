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

using LimitsByMethod = std::map<std::string, Server::MethodLimits>;

// Reads text like "pkg.Service.Get:max_ongoing_requests=9,automatic_limit=off;/upload:...".
Expected<LimitsByMethod> ParseMethodLimits(std::string_view text);

// What is set in `limits` replaces what the methods have. Fails if it names one that is not there.
Status ApplyMethodLimits(const LimitsByMethod& limits, std::span<Method* const> methods);

}  // namespace flare::internal
