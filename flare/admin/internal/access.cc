#include "flare/admin/internal/access.h"

#include <algorithm>
#include <string>
#include <utility>

#include "flare/base/internal/secret.h"
#include "flare/http/internal/syntax.h"
#include "flare/rpc/internal/server/http_call.h"
#include "flare/rpc/internal/server/server_core.h"

namespace flare::internal {
namespace {

using Access = Server::InspectAccess;

// A web site can point a name of its own at any address, and a browser then lets it read from that.
bool NamesNoSite(std::string_view host) {
  if (host.starts_with('[')) return true;
  const std::string_view name = TakeUntil(&host, ':');
  return EqualsIgnoringCase(name, "localhost") ||
         name.find_first_not_of("0123456789.") == std::string_view::npos;
}

bool MayBeForeignPage(const HttpHeaders& fields) {
  const std::string_view host = fields.TryGet("Host").value_or("");
  const auto origin = fields.TryGet("Origin");
  return !NamesNoSite(host) || (origin && !origin->ends_with("://" + std::string(host)));
}

// To a site's own name without TLS, a browser always sends the first of these fields and never the
// second, whatever a script does. Programs send neither, or both, as Node's fetch does.
bool IsFromBrowser(const HttpHeaders& fields) {
  return fields.contains("Accept-Language") && !fields.contains("Sec-Fetch-Mode");
}

bool SeemsLocal(const HttpHeaders& fields, const Endpoint& peer) {
  return peer.IsLoopback() && !fields.contains("Forwarded") && !fields.contains("X-Forwarded-For");
}

void KeepResponsePrivate(HttpResponse* response) {
  response->headers().Set("Cache-Control", "no-store");
  response->headers().Set("Referrer-Policy", "no-referrer");
  response->headers().Set("Cross-Origin-Resource-Policy", "same-origin");
  response->headers().Set("X-Content-Type-Options", "nosniff");
}

class GuardedPage final : public HttpHandler {
 public:
  enum class Rule { kPrivate, kOpenToPrograms };

  GuardedPage(const ServerCore& served, bool on_admin_port, Rule rule,
              std::unique_ptr<HttpHandler> page)
      : served_(served), on_admin_port_(on_admin_port), rule_(rule), page_(std::move(page)) {}

  bool Accepts(HttpMethod method) const override { return page_->Accepts(method); }

  void HandleRequest(const HttpRequest& request, HttpResponse* response,
                     HttpServerContext* context) override {
    KeepResponsePrivate(response);
    if (NeedsNoToken(request.headers(), context->remote_peer) || HasToken(served_, request)) {
      return page_->HandleRequest(request, response, context);
    }
    SetHttpError(HttpStatus::Forbidden,
                 "this page needs ?token=..., which the server logged as it started. On the admin "
                 "port, ask for localhost or a numeric address instead (inspect_access)",
                 response);
  }

 private:
  bool NeedsNoToken(const HttpHeaders& fields, const Endpoint& peer) const {
    const Access access = served_.options().inspect_access;
    if (access == Access::kAnyone) return true;
    if (rule_ == Rule::kOpenToPrograms) return !IsFromBrowser(fields) || !MayBeForeignPage(fields);
    if (MayBeForeignPage(fields)) return false;
    return access == Access::kLoopback ? SeemsLocal(fields, peer) : on_admin_port_;
  }

  const ServerCore& served_;
  const bool on_admin_port_;
  const Rule rule_;
  const std::unique_ptr<HttpHandler> page_;
};

// No script can keep a browser from showing itself. It sends Origin with all but GET and HEAD, even
// to the page's own site, and Sec-Fetch-Site with any request to localhost or over TLS.
class OperatorsPage final : public HttpHandler {
 public:
  OperatorsPage(std::vector<ServerCore*> servers, std::shared_ptr<HttpHandler> page)
      : servers_(std::move(servers)), page_(std::move(page)) {}

  bool Accepts(HttpMethod method) const override { return page_->Accepts(method); }

  void HandleRequest(const HttpRequest& request, HttpResponse* response,
                     HttpServerContext* context) override {
    KeepResponsePrivate(response);
    const char* refusal = WhyNot(request, context->remote_peer);
    if (refusal) return SetHttpError(HttpStatus::Forbidden, refusal, response);
    page_->HandleRequest(request, response, context);
  }

 private:
  const char* WhyNot(const HttpRequest& request, const Endpoint& peer) const {
    const HttpHeaders& fields = request.headers();
    const bool browser =
        fields.contains("Origin") || fields.contains("Sec-Fetch-Site") || IsFromBrowser(fields);
    if (browser && request.method() != HttpMethod::Get && request.method() != HttpMethod::Head) {
      return "a browser may change nothing here; use a program such as curl";
    }
    if (!browser && SeemsLocal(fields, peer) && !MayBeForeignPage(fields)) return nullptr;
    const auto opens = [&](const ServerCore* server) { return HasToken(*server, request); };
    if (std::any_of(servers_.begin(), servers_.end(), opens)) return nullptr;
    return "this needs ?token=..., which the server logged as it started, unless a program on the "
           "server's own host asks for localhost or a numeric address";
  }

  const std::vector<ServerCore*> servers_;
  const std::shared_ptr<HttpHandler> page_;
};

}  // namespace

bool HasToken(const ServerCore& served, const HttpRequest& request) {
  const std::string& token = served.inspect_token();
  return MatchesSecret(request.TryGetQueryParameter("token").value_or(""), token) ||
         MatchesSecret(request.headers().TryGet("Authorization").value_or(""), "Bearer " + token);
}

bool AddPrivatePage(ServerCore& served, ServerCore& host, std::string_view path,
                    std::unique_ptr<HttpHandler> page) {
  const Access access = served.options().inspect_access;
  const bool on_admin_port = &host != &served;
  if (access == Access::kNobody || (access == Access::kAdminPort && !on_admin_port)) return false;
  return host.AddBuiltinPage(
      path, std::make_unique<GuardedPage>(served, on_admin_port, GuardedPage::Rule::kPrivate,
                                          std::move(page)));
}

std::unique_ptr<HttpHandler> KeepFromForeignPages(ServerCore& served, ServerCore& host,
                                                  std::unique_ptr<HttpHandler> page) {
  if (&host == &served) return page;
  return std::make_unique<GuardedPage>(served, /*on_admin_port=*/true,
                                       GuardedPage::Rule::kOpenToPrograms, std::move(page));
}

std::unique_ptr<HttpHandler> KeepForOperators(std::vector<ServerCore*> servers,
                                              std::shared_ptr<HttpHandler> page) {
  return std::make_unique<OperatorsPage>(std::move(servers), std::move(page));
}

}  // namespace flare::internal
