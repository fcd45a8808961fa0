#include "flare/http/request.h"

#include <algorithm>
#include <array>

#include "flare/base/internal/text.h"

namespace flare {
namespace {

// In the order of HttpMethod.
constexpr std::array<std::string_view, 9> kMethodNames = {
    "GET", "HEAD", "POST", "PUT", "DELETE", "OPTIONS", "PATCH", "TRACE", "CONNECT"};

// As browsers do, it takes '+' for a space.
std::string DecodeFormText(std::string_view text) {
  std::string spaced(text);
  std::replace(spaced.begin(), spaced.end(), '+', ' ');
  return internal::PercentDecode(spaced);
}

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
    if (DecodeFormText(internal::TakeUntil(&parameter, '=')) == name) {
      return DecodeFormText(parameter);
    }
  }
  return std::nullopt;
}

}  // namespace flare
