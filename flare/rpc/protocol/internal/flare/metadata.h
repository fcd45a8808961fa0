// Request metadata on flare://: a message whose repeated field 1 has a name (1) and a value (2).
#pragma once

#include <string>
#include <string_view>

#include "flare/base/status.h"
#include "flare/http/headers.h"

namespace flare::internal {

// Empty if `metadata` is.
std::string WriteFlareMetadata(const HttpHeaders& metadata);

Status ReadFlareMetadata(std::string_view bytes, HttpHeaders* metadata);

}  // namespace flare::internal
