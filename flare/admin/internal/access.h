// Who may see a server's insides, as Server::InspectAccess says. Every page that shows or changes
// them is added through here.
#pragma once

#include <memory>
#include <string_view>
#include <vector>

#include "flare/rpc/http_handler.h"

namespace flare::internal {

class ServerCore;

// Has `host` serve `page`, which tells about `served`, to those whom `served` allows. Its responses
// are neither cached nor usable by another site, and pass their URL on to nobody. Returns false if
// `host` does not serve such pages, or if the application has taken the path.
bool AddPrivatePage(ServerCore& served, ServerCore& host, std::string_view path,
                    std::unique_ptr<HttpHandler> page);

// Whether the request has the token of `served`, in its query or as a bearer token.
bool HasToken(const ServerCore& served, const HttpRequest& request);

// For a page that programs fetch by the server's name, with no token. On the admin port, a browser
// gets it only as it would get a private page.
std::unique_ptr<HttpHandler> KeepFromForeignPages(ServerCore& served, ServerCore& host,
                                                  std::unique_ptr<HttpHandler> page);

// For a page on the admin port of `servers` that may change something, whatever their
// inspect_access. A program must be on this host, or have the token of one of them. A browser must
// have a token, and may only GET.
std::unique_ptr<HttpHandler> KeepForOperators(std::vector<ServerCore*> servers,
                                              std::shared_ptr<HttpHandler> page);

}  // namespace flare::internal
