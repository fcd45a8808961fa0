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

// As an image or a frame, say, which comes with no Origin. That site cannot read the response, but
// it could keep a profile running. A link that the reader follows is no such part.
bool IsPartOfAnotherSite(const HttpHeaders& fields) {
  const auto site = fields.TryGet("Sec-Fetch-Site");
  return (site == "cross-site" || site == "same-site") &&
         fields.TryGet("Sec-Fetch-Dest") != "document";
}

bool MayBeForeignPage(const HttpHeaders& fields) {
  if (IsPartOfAnotherSite(fields)) return true;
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

bool IsAdminPort(const ServerCore& host) { return host.subjects().front() != &host; }

template <class F>
bool AllSubjectsAllow(const ServerCore& host, F allows) {
  return std::ranges::all_of(host.subjects(), [&](const ServerCore* server) {
    return allows(server->options().inspect_access);
  });
}

// Stands in front of a page, and is in every other way like it.
class Guard : public HttpHandler {
 public:
  Guard(const ServerCore& host, std::shared_ptr<HttpHandler> page)
      : host_(host), page_(std::move(page)) {}

  bool Accepts(HttpMethod method) const final { return page_->Accepts(method); }
  bool Streams() const final { return page_->Streams(); }

  void HandleRequest(const HttpRequest& request, HttpResponse* response,
                     HttpServerContext* context) final {
    KeepResponsePrivate(response);
    const char* refusal = WhyNot(host_, request, context->remote_peer);
    if (refusal) return SetHttpError(HttpStatus::Forbidden, refusal, response);
    page_->HandleRequest(request, response, context);
  }

 private:
  // Null if the request may pass.
  virtual const char* WhyNot(const ServerCore& host, const HttpRequest& request,
                             const Endpoint& peer) const = 0;

  const ServerCore& host_;
  const std::shared_ptr<HttpHandler> page_;
};

class ReadersGuard final : public Guard {
 public:
  enum class Rule { kPrivate, kOpenToPrograms };

  ReadersGuard(const ServerCore& host, Rule rule, std::unique_ptr<HttpHandler> page)
      : Guard(host, std::move(page)), rule_(rule) {}

 private:
  const char* WhyNot(const ServerCore& host, const HttpRequest& request,
                     const Endpoint& peer) const override {
    const HttpHeaders& fields = request.headers();
    const auto needs_no_token = [&](Access access) {
      if (access == Access::kAnyone) return true;
      if (MayBeForeignPage(fields)) return rule_ == Rule::kOpenToPrograms && !IsFromBrowser(fields);
      if (rule_ == Rule::kOpenToPrograms) return true;
      return access == Access::kLoopback ? SeemsLocal(fields, peer) : IsAdminPort(host);
    };
    if (AllSubjectsAllow(host, needs_no_token) || !TokenIn(request, host).empty()) return nullptr;
    return "this page needs ?token=..., which the server logged as it started. On the admin "
           "port, ask for localhost or a numeric address instead (inspect_access)";
  }

  const Rule rule_;
};

// No script can keep a browser from showing itself. It sends Origin with all but GET and HEAD, even
// to the page's own site, and Sec-Fetch-Site with any request to localhost or over TLS.
class OperatorsGuard final : public Guard {
 public:
  using Guard::Guard;

 private:
  const char* WhyNot(const ServerCore& host, const HttpRequest& request,
                     const Endpoint& peer) const override {
    const HttpHeaders& fields = request.headers();
    const bool browser =
        fields.contains("Origin") || fields.contains("Sec-Fetch-Site") || IsFromBrowser(fields);
    if (browser && request.method() != HttpMethod::Get && request.method() != HttpMethod::Head) {
      return "a browser may change nothing here; use a program such as curl";
    }
    if (!browser && SeemsLocal(fields, peer) && !MayBeForeignPage(fields)) return nullptr;
    if (!TokenIn(request, host).empty()) return nullptr;
    return "this needs ?token=..., which the server logged as it started, unless a program on the "
           "server's own host asks for localhost or a numeric address";
  }
};

}  // namespace

std::string_view TokenIn(const HttpRequest& request, const ServerCore& host) {
  for (const ServerCore* server : host.subjects()) {
    const std::string& token = server->inspect_token();
    if (MatchesSecret(request.TryGetQueryParameter("token").value_or(""), token) ||
        MatchesSecret(request.headers().TryGet("Authorization").value_or(""), "Bearer " + token)) {
      return token;
    }
  }
  return {};
}

bool HasPrivatePages(const ServerCore& host) {
  return AllSubjectsAllow(host, [&](Access access) {
    return access != Access::kNobody && (access != Access::kAdminPort || IsAdminPort(host));
  });
}

bool AddPrivatePage(ServerCore& host, std::string_view path, std::unique_ptr<HttpHandler> page) {
  if (!HasPrivatePages(host)) return false;
  return host.AddBuiltinPage(
      path, std::make_unique<ReadersGuard>(host, ReadersGuard::Rule::kPrivate, std::move(page)));
}

std::unique_ptr<HttpHandler> KeepFromForeignPages(const ServerCore& host,
                                                  std::unique_ptr<HttpHandler> page) {
  if (!IsAdminPort(host)) return page;
  return std::make_unique<ReadersGuard>(host, ReadersGuard::Rule::kOpenToPrograms, std::move(page));
}

std::unique_ptr<HttpHandler> KeepForOperators(const ServerCore& host,
                                              std::shared_ptr<HttpHandler> page) {
  return std::make_unique<OperatorsGuard>(host, std::move(page));
}

}  // namespace flare::internal
