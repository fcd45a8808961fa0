// What a client does about a redirect (RFC 9110, section 15.4).
#pragma once

#include "flare/base/status.h"
#include "flare/http/internal/url.h"
#include "flare/http/request.h"
#include "flare/http/response.h"

namespace flare::internal {

// Whether it has a Location, and a status that a client may follow by itself.
bool IsRedirect(const HttpResponse& response);

// Changes `url` and `request` into those that follow `redirect`. It fails, and changes nothing, for
// a Location that is no http:// or https:// URL, or that leads from the latter to the former.
//
// Nobody can tell which fields hold a secret. So another origin gets only those that say what is
// sent and what is wanted, and no Authorization, Cookie or X-Api-Key.
Status FollowRedirect(const HttpResponse& redirect, Url* url, HttpRequest* request);

}  // namespace flare::internal
