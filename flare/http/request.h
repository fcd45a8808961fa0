#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "flare/http/message.h"

namespace flare {

enum class HttpMethod { Get, Head, Post, Put, Delete, Options, Patch, Trace, Connect };

// "GET" and so on.
std::string_view ToStringView(HttpMethod method);
// The reverse. Methods are case-sensitive.
std::optional<HttpMethod> HttpMethodFromString(std::string_view name);

// An HTTP request; "GET /" until it is changed.
class HttpRequest : public HttpMessage {
 public:
  HttpMethod method() const { return method_; }
  void set_method(HttpMethod method) { method_ = method; }

  // The path and the query, still percent-encoded: "/items?color=dark%20red". Where a client sent
  // an absolute target, its authority has moved to the Host header. On sending, bytes that no
  // target can hold (spaces, controls, all beyond ASCII) are percent-encoded.
  const std::string& uri() const { return uri_; }
  void set_uri(std::string uri) { uri_ = std::move(uri); }

  // The parts of uri() before and after its first '?'.
  std::string_view path() const;
  std::string_view query() const;

  // The decoded value of the first parameter called `name` in the query; empty if it has no '='.
  std::optional<std::string> TryGetQueryParameter(std::string_view name) const;

 private:
  HttpMethod method_ = HttpMethod::Get;
  std::string uri_ = "/";
};

}  // namespace flare
