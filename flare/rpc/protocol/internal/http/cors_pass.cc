#include "flare/rpc/protocol/internal/http/cors_pass.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <optional>
#include <string_view>
#include <utility>
#include <vector>

#include "flare/rpc/internal/server/server_connection.h"
#include "flare/rpc/internal/server/server_core.h"
#include "flare/rpc/protocol/internal/http/exchange.h"

namespace flare::internal {
namespace {

using Grant = CorsPolicy::Grant;

constexpr std::string_view kAllowOrigin = "Access-Control-Allow-Origin";
constexpr std::string_view kRequestMethod = "Access-Control-Request-Method";
constexpr std::string_view kRequestHeaders = "Access-Control-Request-Headers";
constexpr std::string_view kPreflightSeconds = "7200";  // Chromium keeps none for longer.

// What a page can have a browser POST without a preflight: no type, those of forms, that of
// <a ping>, and that of a report on its content policy.
constexpr std::string_view kSimpleTypes[] = {"",
                                             "text/plain",
                                             "application/x-www-form-urlencoded",
                                             "multipart/form-data",
                                             "text/ping",
                                             "application/csp-report"};

std::optional<std::string_view> FindField(const HttpRequestHead& head, std::string_view name) {
  for (const HttpHeaders::Field& field : head.fields) {
    if (EqualsIgnoringCase(field.name, name)) return field.value;
  }
  return std::nullopt;
}

bool IsPreflight(const HttpRequestHead& head) {
  return head.method == HttpMethod::Options && FindField(head, kRequestMethod);
}

// Whether a browser sends it without a preflight. In these two modes it never sends one.
bool IsSimple(const HttpRequestHead& head) {
  const auto mode = FindField(head, "Sec-Fetch-Mode");
  if (mode == "no-cors" || mode == "navigate") return true;
  std::string_view rest = head.content_type;
  const std::string_view type = TrimBlanks(TakeUntil(&rest, ';'));
  const auto is_type = [&](std::string_view simple) { return EqualsIgnoringCase(type, simple); };
  return (head.method == HttpMethod::Post || head.method == HttpMethod::Get ||
          head.method == HttpMethod::Head) &&
         std::ranges::any_of(kSimpleTypes, is_type);
}

// Whether it may have what a browser adds on the user's behalf.
bool HasCredentials(const HttpRequestHead& head) {
  std::string_view authorization = FindField(head, "Authorization").value_or("");
  return FindField(head, "Cookie") ||
         ListHas("Basic, Digest, Negotiate, NTLM", TakeUntil(&authorization, ' '));
}

// An image or a link has no Origin. Its page can leave Referer out, but cannot put another's there.
std::string_view OriginOfReferer(const HttpRequestHead& head) {
  const std::string_view url = FindField(head, "Referer").value_or("");
  const size_t slashes = url.find("//");
  return slashes == std::string_view::npos ? "" : url.substr(0, url.find('/', slashes + 2));
}

bool IsHostOf(std::string_view origin, std::string_view host) {
  const std::string_view scheme = TakeUntil(&origin, ':');
  const std::string_view usual_port = scheme == "https" ? ":443" : ":80";
  if (host.ends_with(usual_port)) host.remove_suffix(usual_port.size());
  return !host.empty() && origin.starts_with("//") && EqualsIgnoringCase(origin.substr(2), host);
}

// The browser's own word holds behind any proxy, but it gives that only over HTTPS and to
// localhost. No page can set these fields in a simple request.
bool IsFromAnotherOrigin(const HttpExchange& exchange) {
  const HttpRequestHead& head = exchange.shared().head;
  if (const auto site = FindField(head, CorsPass::kFetchSite)) {
    return *site != "same-origin" && *site != "none";
  }
  const auto origin = FindField(head, CorsPass::kOrigin);
  if (!origin) return false;
  std::string_view proxies = FindField(head, "X-Forwarded-Host").value_or("");
  const HttpHeaders fields = exchange.CopyFields();
  return !IsHostOf(*origin, TrimBlanks(TakeUntil(&proxies, ','))) &&
         !IsHostOf(*origin,
                   head.authority.empty() ? fields.TryGet("Host").value_or("") : head.authority);
}

// Those tell of the server's insides, which is not what naming an origin is meant to give away.
bool IsOperatorsPage(ServerCore& server, std::string_view target) {
  const std::string_view path = TakeUntil(&target, '?');
  const Method* route = server.http_routes().Find(path);
  return route->limits().exempt && !route->is_probe() && path != "/openapi.json";
}

// It meets no filter or authenticator, as a browser sends no credentials with it.
class PreflightCall final : public ExchangeCall<ServerCall> {
 public:
  PreflightCall(HttpExchange& exchange, const HttpRequestHead& head) : ExchangeCall(exchange) {
    SetMethod(&connection().server().cors()->preflight());
    answer_.set_status(HttpStatus::NoContent);
    HttpHeaders& fields = answer_.headers();
    fields.Append("Access-Control-Allow-Methods", FindField(head, kRequestMethod).value_or(""));
    if (const auto names = FindField(head, kRequestHeaders)) {
      fields.Append("Access-Control-Allow-Headers", *names);
    }
    fields.Append("Access-Control-Max-Age", kPreflightSeconds);
    fields.Append("Vary", fmt::format("{}, {}", kRequestMethod, kRequestHeaders));
  }

 private:
  std::string_view protocol() const override { return "http"; }
  size_t HeadBytes() override { return answer_.headers().ByteSize(); }
  void WriteReply(const Payload& /*unused*/) override {
    status().ok() ? exchange().Respond(answer_) : exchange().Respond(exchange().FailurePage());
  }

  HttpResponse answer_;
};

// A page reads only the fields that are listed, and "*" lists none if it sends credentials.
std::string NamesToExpose(const HttpFields& fields) {
  std::vector<std::string_view> names;
  const auto add = [&](std::string_view name) {
    if (name.starts_with("Access-Control-") || EqualsIgnoringCase(name, "Vary") ||
        EqualsIgnoringCase(name, "Content-Type") || EqualsIgnoringCase(name, "Set-Cookie")) {
      return;
    }
    names.push_back(name);
  };
  for (const HttpHeaders::Field& field : fields.list) add(field.name);
  if (fields.others) {
    for (const HttpHeaders::Field& field : *fields.others) add(field.name);
  }
  return fmt::format("{}", fmt::join(names, ", "));
}

}  // namespace

CorsPass::CorsPass(HttpExchange& exchange) {
  ServerCore& server = exchange.connection().server();
  const HttpRequestHead& head = exchange.shared().head;
  varies_ = server.cors() && !IsOperatorsPage(server, head.target);
  const auto origin = FindField(head, kOrigin);
  if (!varies_ || !origin) return;
  grant_ = server.cors()->GrantTo(*origin);
  if (grant_ != Grant::kNone) origin_ = grant_ == Grant::kFull ? *origin : "*";
}

std::unique_ptr<ServerCall> CorsPass::GrantPreflight(HttpExchange& exchange) {
  const HttpRequestHead& head = exchange.shared().head;
  if (grant_ == Grant::kNone || !IsPreflight(head)) return nullptr;
  return std::make_unique<PreflightCall>(exchange, head);
}

void CorsPass::Judge(HttpExchange& exchange, ServerCall& call) const {
  const HttpRequestHead& head = exchange.shared().head;
  if (!call.status().ok() || !(IsSimple(head) || IsPreflight(head))) return;
  if (head.method != HttpMethod::Post && !call.method()->descriptor()) return;
  const bool is_link = varies_ && head.method != HttpMethod::Post && !FindField(head, kOrigin);
  const Grant grant =
      is_link ? exchange.connection().server().cors()->GrantTo(OriginOfReferer(head)) : grant_;
  if (grant == Grant::kFull || (grant == Grant::kAnonymous && !HasCredentials(head))) return;
  if (!IsFromAnotherOrigin(exchange)) return;
  std::string cause = fmt::format(
      "a page on {} may not send this request. Name its origin in cors_origins; or, if it is this "
      "site's own, have the proxy pass Host on",
      ToPrintable(FindField(head, kOrigin).value_or("another origin")));
  exchange.Refuse(call, HttpStatus::Forbidden, cause);
  call.Fail(Status(rpc::STATUS_PERMISSION_DENIED, std::move(cause)));
}

HttpHeaders CorsPass::Complete(const HttpFields& fields) const {
  HttpHeaders others = fields.others ? *fields.others : HttpHeaders();
  if (!varies_) return others;
  std::vector<std::string_view> vary = others.TryGetMultiple("Vary");
  vary.push_back(kOrigin);
  others.Set("Vary", fmt::format("{}", fmt::join(vary, ", ")));
  // A browser refuses a response that has two, so that of a filter or a handler stands.
  if (grant_ == Grant::kNone || others.contains(kAllowOrigin)) return others;
  others.Append(kAllowOrigin, origin_);
  if (grant_ == Grant::kFull) others.Append("Access-Control-Allow-Credentials", "true");
  if (const std::string names = NamesToExpose(fields); !names.empty()) {
    others.Append("Access-Control-Expose-Headers", names);
  }
  return others;
}

}  // namespace flare::internal
