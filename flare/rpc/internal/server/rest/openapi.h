#pragma once

#include <span>
#include <string>
#include <string_view>

#include "flare/rpc/internal/server/rest/binding.h"

namespace flare::internal {

// An OpenAPI 3.0 document in JSON. The same bindings in the same order give the same bytes.
std::string DescribeInOpenApi(std::string_view title, std::span<const RestBinding* const> bindings);

}  // namespace flare::internal
