// The rules for metadata. They are the same on every protocol, so that a service which
// works over one works over the others.
#pragma once

#include <cstddef>
#include <string_view>

#include "flare/base/status.h"
#include "flare/http/headers.h"
#include "flare/http/internal/syntax.h"

namespace flare::internal {

// Well within the limits on an HTTP head and on the meta of a flare:// frame.
inline constexpr size_t kMaxMetadataBytes = size_t{32} * 1024;
inline constexpr size_t kFieldOverheadBytes = 32;  // As HTTP/2 counts.

// Whether its values are bytes, which travel in base64.
inline bool IsBinaryMetadataName(std::string_view name) {
  return name.size() >= 4 && name[name.size() - 4] == '-' &&
         EqualsIgnoringCase(name.substr(name.size() - 3), "bin");
}

// Whether some protocol needs a field of that name for itself.
bool IsReservedMetadataName(std::string_view name);

// Why a client cannot send `metadata`; ok if it can.
Status CheckMetadata(const HttpHeaders& metadata);

}  // namespace flare::internal
