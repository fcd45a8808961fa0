// The heads of a request and of its response on a server, whichever version of HTTP carries them.
// Both are made of views, so that an ordinary exchange allocates nothing for them.
#pragma once

#include <cstddef>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "flare/http/internal/syntax.h"
#include "flare/http/request.h"
#include "flare/http/response.h"

namespace flare::internal {

struct HttpRequestHead {
  // Why no dialect can serve the request.
  struct Fault {
    HttpStatus status;
    std::string cause;
  };

  void SetMethod(std::string_view name) {
    method = HttpMethodFromString(name).value_or(HttpMethod::Connect);
    if (method != HttpMethod::Connect) return;
    fault = {HttpStatus::NotImplemented, "the method " + std::string(name) + " is not supported"};
  }

  void Expect(std::string_view expectation) {
    if (EqualsIgnoringCase(expectation, "100-continue")) {
      expects_continue = true;
    } else if (!expectation.empty()) {
      fault = {HttpStatus::ExpectationFailed, "the only supported Expect is 100-continue"};
    }
  }

  // Keeps its memory for the next head, unless that is a lot.
  void Clear() {
    constexpr size_t kMaxKeptFields = 64;
    expects_continue = false;
    target = authority = content_type = {};
    fields.clear();
    if (fields.capacity() > kMaxKeptFields) fields.shrink_to_fit();
    fault.reset();
  }

  HttpVersion version = HttpVersion::V_1_1;
  HttpMethod method = HttpMethod::Get;
  bool expects_continue = false;
  std::string_view target;     // The path and the query.
  std::string_view authority;  // If it is set, it overrides Host.
  std::string_view content_type;
  std::vector<HttpHeaders::Field> fields;  // The others. HTTP's own, such as Host, may be left out.
  std::optional<Fault> fault;
};

// Fields to send: those of the list, whose values must be valid, and then any others.
struct HttpFields {
  std::span<const HttpHeaders::Field> list = {};
  // The list lasts for ever and its names are in lower case, so HTTP/2 need not copy it.
  bool constant = false;
  const HttpHeaders* others = nullptr;
};

struct HttpResponseHead {
  HttpStatus status = HttpStatus::OK;  // A final one.
  HttpFields fields = {};
  std::optional<size_t> body_bytes = {};  // If they are known. Such a body has no trailers.
  bool dated = true;                      // Whether Date is added, unless `fields.others` has one.
};

// It points into `response`.
inline HttpResponseHead HeadOf(const HttpResponse& response) {
  return {response.status(), {.others = &response.headers()}, response.body_size()};
}

// Whether a request with this method is meant to change nothing.
inline bool IsSafe(HttpMethod method) {
  return method == HttpMethod::Get || method == HttpMethod::Head || method == HttpMethod::Options ||
         method == HttpMethod::Trace;
}

inline bool IsFinal(HttpStatus status) {
  return status >= HttpStatus::OK && status < HttpStatus{1000};
}

// Whether a response with this status has a body, if only an empty one.
inline bool HasContent(HttpStatus status) {
  return status != HttpStatus::NoContent && status != HttpStatus::NotModified;
}

}  // namespace flare::internal
