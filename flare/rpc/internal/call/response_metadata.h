#pragma once

#include "flare/http/headers.h"

namespace flare::internal {

// What a server sends beside its messages, as it travels: binary values are in base64. Few calls
// have any, so they hold it by pointer.
struct ResponseMetadata {
  HttpHeaders headers;
  HttpHeaders trailers;
};

}  // namespace flare::internal
