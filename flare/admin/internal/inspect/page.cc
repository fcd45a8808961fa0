#include <memory>
#include <string>

#include "flare/admin/internal/access.h"
#include "flare/admin/internal/builtin_pages.h"
#include "flare/admin/internal/inspect/history.h"
#include "flare/admin/internal/inspect/views.h"
#include "flare/base/logging.h"
#include "flare/rpc/internal/server/server_core.h"

namespace flare::internal {
namespace {

// The build wraps these files in string literals.
constexpr std::string_view kHtml =
#include "flare/admin/internal/inspect/page.html.inc"
    ;
constexpr std::string_view kScript =
#include "flare/admin/internal/inspect/elements.js.inc"
// It needs the first, and the last needs both.
#include "flare/admin/internal/inspect/graphs.js.inc"
// This one starts the page.
#include "flare/admin/internal/inspect/page.js.inc"
    ;

// Even if a peer's text were taken for markup, it could neither run nor fetch anything.
constexpr char kContentPolicy[] =
    "default-src 'none'; script-src 'self'; connect-src 'self'; style-src 'unsafe-inline'; "
    "img-src data:; frame-ancestors 'none'";

template <class Render>
std::unique_ptr<HttpHandler> NewPage(const char* type, Render render) {
  return NewHttpGetHandler([=](const HttpRequest& request, HttpResponse* response, auto*) {
    response->headers().Set("Content-Type", type);
    response->headers().Set("Content-Security-Policy", kContentPolicy);
    response->set_body(render(request));
  });
}

// The token goes only to a reader who has it already.
std::string Html(const ServerCore& host, const HttpRequest& request) {
  constexpr std::string_view kScriptPath = "/inspect/page.js";
  std::string html(kHtml);
  if (const std::string token(TokenIn(request, host)); !token.empty()) {
    html.insert(html.find(kScriptPath) + kScriptPath.size(), "?token=" + token);
  }
  return html;
}

}  // namespace

void AddStatusPage(ServerCore& host) {
  const auto add = [&](const std::string& path, const char* type, auto render) {
    return AddPrivatePage(host, path, NewPage(type, render));
  };
  const bool added = add("/inspect", "text/html; charset=utf-8",
                         [&host](const HttpRequest& request) { return Html(host, request); });
  add("/inspect/page.js", "text/javascript; charset=utf-8",
      [](const HttpRequest&) { return std::string(kScript); });
  for (const StatusView& view : StatusViews()) {
    add("/inspect/" + std::string(view.name), "application/json",
        [&host, &view](const HttpRequest& request) { return view.render(host, request) + '\n'; });
  }
  if (!added) return;
  host.Own(std::make_shared<CallHistory>());
  const std::string& token = host.subjects().back()->inspect_token();
  for (const std::string& origin : host.Origins()) {
    FLARE_LOG_INFO("The status page is at {}/inspect?token={}", origin, token);
  }
}

}  // namespace flare::internal
