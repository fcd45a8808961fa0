#include "flare/http/request.h"

#include <array>
#include <charconv>

#include "flare/http/internal/syntax.h"

namespace flare {
namespace {

// In the order of HttpMethod.
constexpr std::array<std::string_view, 9> kMethodNames = {
    "GET", "HEAD", "POST", "PUT", "DELETE", "OPTIONS", "PATCH", "TRACE", "CONNECT"};

// As browsers do: '+' is a space, and a '%' without two hex digits stands for itself.
std::string DecodeFormText(std::string_view text) {
  std::string decoded;
  for (size_t i = 0; i != text.size(); ++i) {
    unsigned char byte = 0;
    const char* digits = text.data() + i + 1;
    if (text[i] == '%' && text.size() - i > 2 &&
        std::from_chars(digits, digits + 2, byte, 16).ptr == digits + 2) {
      decoded += static_cast<char>(byte);
      i += 2;
    } else {
      decoded += text[i] == '+' ? ' ' : text[i];
    }
  }
  return decoded;
}

}  // namespace

std::string_view ToStringView(HttpMethod method) {
  return kMethodNames.at(static_cast<size_t>(method));
}

std::optional<HttpMethod> HttpMethodFromString(std::string_view name) {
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
