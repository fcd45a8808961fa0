// The rules for the details of a failure. They are the same on every protocol.
#pragma once

#include <cstddef>

#include "flare/base/status.h"

namespace flare::internal {

// Details travel in a header field on some protocols, and proxies refuse a head of over 4 KiB.
inline constexpr size_t kMaxDetailBytes = 2048;

// `failure` as a server sends it. A detail that does not fit beside the earlier ones is left out,
// and the message then says so.
Status BoundDetails(const Status& failure);

}  // namespace flare::internal
