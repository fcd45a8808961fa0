#include <string>

#include "flare/admin/internal/builtin_pages.h"
#include "flare/admin/internal/status_views.h"
#include "flare/http/internal/syntax.h"
#include "flare/rpc/internal/server/http_call.h"
#include "flare/rpc/internal/server/server_core.h"

namespace flare::internal {
namespace {

using Access = Server::InspectAccess;

// The build wraps these files in string literals.
constexpr std::string_view kHtml =
#include "flare/admin/internal/status_page.html.inc"
    ;
constexpr std::string_view kScript =
#include "flare/admin/internal/status_page.js.inc"
    ;

// Even if a peer's text were taken for markup, it could neither run nor fetch anything.
constexpr char kContentPolicy[] =
    "default-src 'none'; script-src 'self'; connect-src 'self'; style-src 'unsafe-inline'; "
    "frame-ancestors 'none'";

// A web site can point a name of its own at 127.0.0.1, and so have a local browser read the page.
bool NamesNoSite(std::string_view host) {
  if (host.starts_with('[')) return true;
  const std::string_view name = TakeUntil(&host, ':');
  return EqualsIgnoringCase(name, "localhost") ||
         name.find_first_not_of("0123456789.") == std::string_view::npos;
}

// A proxy on this host makes every peer look local, but it usually says that it is one.
bool IsLocal(const HttpRequest& request, const HttpServerContext& context) {
  return context.remote_peer.IsLoopback() && !request.headers().TryGet("Forwarded") &&
         !request.headers().TryGet("X-Forwarded-For") &&
         NamesNoSite(request.headers().TryGet("Host").value_or(""));
}

template <class Render>
std::unique_ptr<HttpHandler> NewPage(bool local_only, const char* type, Render render) {
  return NewHttpGetHandler(
      [=](const HttpRequest& request, HttpResponse* response, HttpServerContext* context) {
        if (local_only && !IsLocal(request, *context)) {
          return SetHttpError(HttpStatus::Forbidden,
                              "/inspect answers only loopback peers that ask for localhost or a "
                              "numeric address (inspect_access)",
                              response);
        }
        response->headers().Set("Content-Type", type);
        response->headers().Set("Cache-Control", "no-store");
        response->headers().Set("X-Content-Type-Options", "nosniff");
        response->headers().Set("Content-Security-Policy", kContentPolicy);
        response->set_body(render());
      });
}

}  // namespace

void AddStatusPage(ServerCore& served, ServerCore& host) {
  const Access access = served.options().inspect_access;
  if (access == Access::kNobody || (access == Access::kAdminPort && &host == &served)) return;
  const bool local_only = access == Access::kLoopback;
  host.AddBuiltinPage("/inspect", NewPage(local_only, "text/html; charset=utf-8",
                                          [] { return std::string(kHtml); }));
  host.AddBuiltinPage("/inspect/page.js", NewPage(local_only, "text/javascript; charset=utf-8",
                                                  [] { return std::string(kScript); }));
  for (const StatusView& view : StatusViews()) {
    host.AddBuiltinPage("/inspect/" + std::string(view.name),
                        NewPage(local_only, "application/json",
                                [&served, &view] { return view.render(served) + '\n'; }));
  }
}

}  // namespace flare::internal
