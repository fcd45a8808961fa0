// Turns the heads of HTTP/1.1 messages into bytes.
#pragma once

#include <array>
#include <cstdint>
#include <cstring>
#include <ctime>
#include <string>
#include <string_view>

#include "flare/http/request.h"
#include "flare/http/response.h"

namespace flare::internal {

// Builds a head: one start line, any fields, then End. One of ordinary size needs no allocation.
class HttpHeadWriter {
 public:
  HttpHeadWriter() = default;
  HttpHeadWriter(const HttpHeadWriter&) = delete;
  HttpHeadWriter& operator=(const HttpHeadWriter&) = delete;

  // The target is `prefix`, which is trusted, and then `target`, which is escaped as need be.
  void RequestLine(HttpMethod method, std::string_view prefix, std::string_view target);
  void StatusLine(HttpStatus status);

  // For values that are known to be valid: constants, and those from an HttpHeaders.
  void Field(std::string_view name, std::string_view value) {
    Put(name);
    Put(": ");
    Put(value);
    Put("\r\n");
  }
  void Field(std::string_view name, uint64_t value) {
    Put(name);
    Put(": ");
    PutNumber(value);
    Put("\r\n");
  }
  void DateField();

  // Returns the head, which lasts as long as this object.
  std::string_view End() {
    Put("\r\n");
    return {start_, next_};
  }

 private:
  void Put(std::string_view bytes) {
    if (bytes.size() > static_cast<size_t>(end_ - next_)) Grow(bytes.size());
    memcpy(next_, bytes.data(), bytes.size());
    next_ += bytes.size();
  }
  void PutNumber(uint64_t number);
  void Grow(size_t more);

  std::array<char, 512> local_;
  std::string spilled_;
  char* start_ = local_.data();
  char* next_ = start_;
  char* end_ = start_ + local_.size();
};

// What a response says about its connection.
enum class HttpPersistence : uint8_t {
  kImplied,    // Nothing: HTTP/1.1 stays open.
  kKeepAlive,  // It stays open, which an HTTP/1.0 client must be told.
  kClose,
};

void WriteConnectionField(HttpPersistence persistence, HttpHeadWriter& writer);

// Whether the headers have "Connection: close".
bool AsksToClose(const HttpHeaders& headers);

// Whether a response with this status has a body, if only an empty one.
inline bool HasContent(HttpStatus status) {
  return status != HttpStatus::NoContent && status != HttpStatus::NotModified;
}

// These write a whole head, and return it. They frame the body themselves, and add Host or Date
// unless the message has one. The status must be a final one.
std::string_view WriteRequestHead(const HttpRequest& request, std::string_view host,
                                  HttpHeadWriter& writer);
std::string_view WriteResponseHead(const HttpResponse& response, HttpPersistence persistence,
                                   HttpHeadWriter& writer);

// "Sun, 06 Nov 1994 08:49:37 GMT", whatever the locale.
std::string FormatHttpDate(time_t time);

// The same for this second, and cheap.
using HttpDate = std::array<char, 29>;
HttpDate CurrentHttpDate();

}  // namespace flare::internal
