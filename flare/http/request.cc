#include "flare/http/request.h"

#include <array>

#include "flare/base/internal/text.h"
#include "flare/http/internal/query.h"

namespace flare {
namespace {

// In the order of HttpMethod.
constexpr std::array<std::string_view, 9> kMethodNames = {
    "GET", "HEAD", "POST", "PUT", "DELETE", "OPTIONS", "PATCH", "TRACE", "CONNECT"};

}  // namespace

std::string_view ToStringView(HttpMethod method) {
  return kMethodNames.at(static_cast<size_t>(method));
}

std::optional<HttpMethod> HttpMethodFromString(std::string_view name) {
#pragma GCC unroll 9  // Each comparison is then one with a constant.
  for (size_t i = 0; i != kMethodNames.size(); ++i) {
    if (name == kMethodNames[i]) return static_cast<HttpMethod>(i);
  }
  return std::nullopt;
}

std::string_view HttpRequest::path() const {
  std::string_view uri = uri_;
  return internal::TakeUntil(&uri, '?');
}

std::string_view HttpRequest::query() const {
  std::string_view uri = uri_;
  internal::TakeUntil(&uri, '?');
  return uri;
}

std::optional<std::string> HttpRequest::TryGetQueryParameter(std::string_view name) const {
  for (std::string_view rest = query(); !rest.empty();) {
    std::string_view parameter = internal::TakeUntil(&rest, '&');
    if (internal::DecodeFormText(internal::TakeUntil(&parameter, '=')) == name) {
      return internal::DecodeFormText(parameter);
    }
  }
  return std::nullopt;
}

}  // namespace flare
