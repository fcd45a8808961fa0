// The start line and header fields of an HTTP/1 message, and the parser of their syntax.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "flare/http/message.h"

namespace flare::internal {

enum class HttpMessageKind : uint8_t { kRequest, kResponse };

// The views point into the bytes that were parsed.
struct HttpHead {
  std::string_view method;       // Of a request.
  std::string_view target;       // Of a request.
  std::string_view field_lines;  // Each ends in CRLF.
  std::optional<uint64_t> content_length;
  int status = 0;  // Of a response.
  HttpVersion version = HttpVersion::V_1_1;
  bool keep_alive = true;  // What the version and the Connection field ask for.
};

// Sees each field as it is parsed, so that nobody has to search for one afterwards.
class HttpFieldVisitor {
 public:
  virtual void OnField(std::string_view name, std::string_view value) = 0;

 protected:
  ~HttpFieldVisitor() = default;
};

struct HttpHeadResult {
  size_t size = 0;    // Of the head, with its blank line. 0 if it is malformed or not all there.
  std::string error;  // What is malformed.
};

// Parses the head at the front of `bytes` into `head`, which must be as new. It keeps no state, so
// after an incomplete head the next try starts over.
HttpHeadResult ParseHttpHead(HttpMessageKind kind, std::string_view bytes, HttpHead* head,
                             HttpFieldVisitor* visitor);

}  // namespace flare::internal
