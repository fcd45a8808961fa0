// Turns the heads and chunks of HTTP/1.1 messages into bytes.
#pragma once

#include <fmt/format.h>

#include <array>
#include <cstdint>
#include <ctime>
#include <optional>
#include <string>
#include <string_view>

#include "flare/base/buffer.h"
#include "flare/http/internal/heads.h"

namespace flare::internal {

// Builds a head: one start line, any fields, then End. One of ordinary size needs no allocation.
class HttpHeadWriter {
 public:
  // The target is `prefix`, which is trusted, and then `target`, which is escaped as need be.
  void RequestLine(HttpMethod method, std::string_view prefix, std::string_view target);
  void StatusLine(HttpStatus status);

  // For values that are known to be valid: constants, and those from an HttpHeaders.
  void Field(std::string_view name, std::string_view value) {
    char* out = Extend(name.size() + value.size() + 4);
    out = Copy(": ", Copy(name, out));
    Copy("\r\n", Copy(value, out));
  }
  void Field(std::string_view name, uint64_t value) {
    const fmt::format_int digits(value);
    Field(name, {digits.data(), digits.size()});
  }
  void DateField();

  // The line in front of a chunk.
  void ChunkSize(size_t bytes) { fmt::format_to(fmt::appender(text_), "{:x}\r\n", bytes); }

  // Both return what has been written, which lasts until more is.
  std::string_view text() const { return {text_.data(), text_.size()}; }
  std::string_view End() {
    Put("\r\n");
    return text();
  }

 private:
  static char* Copy(std::string_view bytes, char* out) {
    return std::char_traits<char>::copy(out, bytes.data(), bytes.size()) + bytes.size();
  }
  // Returns where the new bytes go.
  char* Extend(size_t bytes) {
    const size_t used = text_.size();
    text_.resize(used + bytes);
    return text_.data() + used;
  }
  void Put(std::string_view bytes) { Copy(bytes, Extend(bytes.size())); }

  fmt::basic_memory_buffer<char, 512> text_;
};

// What a response says about its connection.
enum class HttpPersistence : uint8_t {
  kImplied,    // Nothing: HTTP/1.1 stays open.
  kKeepAlive,  // It stays open, which an HTTP/1.0 client must be told.
  kClose,
  kCloseEndsBody,  // For HTTP/1.0, which has no chunks.
};

// Whether the headers have "Connection: close".
bool AsksToClose(const HttpHeaders& headers);

// These write a whole head, and return it. They frame the body themselves, and add Host or Date
// unless the message has one. A response of unknown size is chunked. `hop` has fields that are for
// this connection alone.
std::string_view WriteRequestHead(const HttpRequest& request, std::string_view host,
                                  HttpHeadWriter& writer);
// For a body that follows in pieces, which are chunks unless its `length` is known.
std::string_view WriteUploadHead(const HttpRequest& request, std::string_view host,
                                 std::optional<uint64_t> length, HttpHeadWriter& writer);
std::string_view WriteResponseHead(const HttpResponseHead& head, HttpPersistence persistence,
                                   HttpHeadWriter& writer, const HttpHeaders* hop = nullptr);

// Adds what goes in `front` and at the `back` of a chunk of so many `bytes`, if there are any. With
// `trailers`, the body ends there.
void WriteChunk(size_t bytes, const HttpFields* trailers, HttpHeadWriter& front,
                NoncontiguousBuffer* back);

// "Sun, 06 Nov 1994 08:49:37 GMT", whatever the locale.
std::string FormatHttpDate(time_t time);

// The same for this second, and cheap.
using HttpDate = std::array<char, 29>;
HttpDate CurrentHttpDate();

}  // namespace flare::internal
