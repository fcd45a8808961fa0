#include "flare/http/internal/redirect.h"

#include <algorithm>
#include <cerrno>
#include <span>
#include <string_view>
#include <utility>

#include "flare/http/internal/syntax.h"

namespace flare::internal {
namespace {

constexpr std::string_view kBodyFields[] = {"Content-Encoding", "Content-Language",
                                            "Content-Location", "Content-Type"};
constexpr std::string_view kPreferenceFields[] = {"Accept",          "Accept-Encoding",
                                                  "Accept-Language", "Cache-Control",
                                                  "If-Match",        "If-Modified-Since",
                                                  "If-None-Match",   "If-Unmodified-Since",
                                                  "If-Range",        "Range",
                                                  "User-Agent"};

bool IsAmong(std::span<const std::string_view> names, std::string_view name) {
  return std::ranges::any_of(names,
                             [&](std::string_view one) { return EqualsIgnoringCase(one, name); });
}

// As in browsers: only 307 and 308 have a POST repeated.
bool TurnsIntoGet(HttpStatus status, HttpMethod method) {
  if (status == HttpStatus::SeeOther) return method != HttpMethod::Head;
  return status < HttpStatus::SeeOther && method == HttpMethod::Post;
}

void DropCredentials(HttpHeaders* fields) {
  HttpHeaders kept;
  for (const auto& [name, value] : *fields) {
    if (IsAmong(kBodyFields, name) || IsAmong(kPreferenceFields, name)) kept.Append(name, value);
  }
  *fields = std::move(kept);
}

}  // namespace

bool IsRedirect(const HttpResponse& response) {
  using enum HttpStatus;
  const HttpStatus status = response.status();
  return (status == MovedPermanently || status == Found || status == SeeOther ||
          status == TemporaryRedirect || status == PermanentRedirect) &&
         response.headers().contains("Location");
}

Status FollowRedirect(const HttpResponse& redirect, Url* url, HttpRequest* request) {
  auto next = url->Resolve(redirect.headers().TryGet("Location").value_or(""));
  if (!next) return next.error();
  if (url->tls && !next->tls) return Status(EINVAL, "it leads from https:// to http://");

  if (TurnsIntoGet(redirect.status(), request->method())) {
    request->set_method(HttpMethod::Get);
    request->set_body(NoncontiguousBuffer());
    for (const std::string_view name : kBodyFields) request->headers().Remove(name);
  }
  if (next->Origin() != url->Origin()) DropCredentials(&request->headers());
  *url = std::move(*next);
  return {};
}

}  // namespace flare::internal
