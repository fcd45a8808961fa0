// What a server does about a request from a web page, in whichever dialect it comes.
//
// A browser asks before it sends most requests to another origin. That *preflight* is granted here
// if the origin is named. Any other goes its way as an OPTIONS request, and is not granted unless a
// filter or a handler does so. So a request that needs a preflight needs no check: it has been
// allowed, here or by a proxy, or it comes from the server's own origin.
//
// That leaves the *simple* requests, which a browser sends unasked. One from a page of another
// origin that is not named is refused, unless it only GETs from a plain handler, as a link does.
#pragma once

#include <memory>
#include <string>

#include "flare/http/internal/heads.h"
#include "flare/rpc/internal/server/cors_policy.h"

namespace flare::internal {

class HttpExchange;

class CorsPass {
 public:
  static constexpr std::string_view kOrigin = "Origin";
  static constexpr std::string_view kFetchSite = "Sec-Fetch-Site";

  // False for the requests of programs. But a cache may keep the answer to any GET for a page.
  [[gnu::always_inline]] static bool IsNeeded(const HttpRequestHead& head, bool names_origins) {
    for (const HttpHeaders::Field& field : head.fields) {
      if (EqualsIgnoringCase(field.name, kOrigin) || EqualsIgnoringCase(field.name, kFetchSite)) {
        return true;
      }
    }
    return names_origins && (head.method == HttpMethod::Get || head.method == HttpMethod::Head);
  }

  // These three are for the strand, while `exchange` opens.
  explicit CorsPass(HttpExchange& exchange);
  // Null unless the request is a preflight that is granted.
  std::unique_ptr<ServerCall> GrantPreflight(HttpExchange& exchange);
  // Refuses the call that a dialect has made, if the page may not cause it.
  void Judge(HttpExchange& exchange, ServerCall& call) const;

  // What the response's head should have in place of `fields.others`.
  HttpHeaders Complete(const HttpFields& fields) const;

 private:
  bool varies_ = false;  // The answer may be another for another origin.
  CorsPolicy::Grant grant_ = CorsPolicy::Grant::kNone;
  std::string origin_;
};

}  // namespace flare::internal
