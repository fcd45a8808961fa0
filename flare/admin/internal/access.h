// Who may see a server's insides, as Server::InspectAccess says. Every page that shows or changes
// them is added through here.
#pragma once

#include <memory>
#include <string_view>

#include "flare/rpc/http_handler.h"

namespace flare::internal {

class ServerCore;

// A `host` serves pages that tell about its subjects: itself, or the servers of an admin port. A
// peer needs no token if none of them asks for one, and the token of any of them will do.

// False if the inspect_access of a subject rules private pages out here.
bool HasPrivatePages(const ServerCore& host);

// The page's responses are neither cached nor usable by another site, and pass their URL on to
// nobody. Returns false if `host` has no such pages, or if the application has taken the path.
bool AddPrivatePage(ServerCore& host, std::string_view path, std::unique_ptr<HttpHandler> page);

// The token that the request has in its query, or as a bearer token. Empty unless it is right.
std::string_view TokenIn(const HttpRequest& request, const ServerCore& host);

// For a page that programs fetch by the server's name, with no token. On the admin port, a browser
// gets it only as it would get a private page.
std::unique_ptr<HttpHandler> KeepFromForeignPages(const ServerCore& host,
                                                  std::unique_ptr<HttpHandler> page);

// For a page on an admin port that may change something, whatever the inspect_access. A program
// must be on this machine, or have a token. A browser must have a token, and may only GET.
std::unique_ptr<HttpHandler> KeepForOperators(const ServerCore& host,
                                              std::shared_ptr<HttpHandler> page);

}  // namespace flare::internal
