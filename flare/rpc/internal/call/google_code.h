// The status codes of gRPC and of Google's APIs, beside ours.
#pragma once

#include <string_view>

namespace flare::internal {

// The google.rpc.Code, from 0 to 16, that says most nearly the same as one of our codes.
int GoogleCodeOf(int code);
// Ours for one of those. STATUS_FAILED for any other number.
int CodeOfGoogle(int google_code);

// The name of GoogleCodeOf(code), like "DEADLINE_EXCEEDED".
std::string_view GoogleNameOf(int code);

}  // namespace flare::internal
