// The rules for the details of a failure. They are the same on every protocol.
#pragma once

#include <cstddef>

#include "flare/base/status.h"

namespace flare::internal {

// In base64, and beside the most metadata, that still fits the meta of a binary frame.
inline constexpr size_t kMaxDetailBytes = size_t{16} * 1024;
// Where they travel in a header field. nginx refuses a head of over 4 KiB, and gRPC's clients one
// of over 8 KiB, and the caller then gets not even the failure's code.
inline constexpr size_t kMaxDetailBytesInAField = 2048;

// `failure` with at most `limit` bytes of details. One that does not fit beside the others keeps
// the first items of the list that it ends with, such as a BadRequest's violations, or else is left
// out. The message then says so.
Status BoundDetails(const Status& failure, size_t limit);

}  // namespace flare::internal
