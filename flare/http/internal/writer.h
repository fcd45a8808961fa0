// Turns HTTP/1.1 messages into bytes.
#pragma once

#include <cstdint>
#include <cstring>
#include <ctime>
#include <string>
#include <string_view>

#include "flare/base/buffer.h"
#include "flare/http/request.h"
#include "flare/http/response.h"

namespace flare::internal {

// Writes a head straight into the blocks of a buffer: one start line, any fields, then End. Nobody
// else may touch the buffer until then.
class HttpHeadWriter {
 public:
  explicit HttpHeadWriter(NoncontiguousBuffer* out) : out_(out) { Reserve(); }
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
  // For any text at all. Control characters become spaces.
  void TextField(std::string_view name, std::string_view text);
  void DateField();

  void End() {
    Put("\r\n");
    out_->Commit(next_ - start_);
  }

 private:
  void Put(std::string_view bytes) {
    if (bytes.size() > static_cast<size_t>(end_ - next_)) return PutAcrossBlocks(bytes);
    memcpy(next_, bytes.data(), bytes.size());
    next_ += bytes.size();
  }
  void PutNumber(uint64_t number);
  void PutAcrossBlocks(std::string_view bytes);
  void Reserve();

  NoncontiguousBuffer* const out_;
  char* start_ = nullptr;  // Of the reserved space.
  char* next_ = nullptr;
  char* end_ = nullptr;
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

// Appends the message to `out`, sharing the blocks of a large body. Both write the framing fields
// themselves, and add Host or Date unless the message has one. The status must be a final one.
void WriteHttpRequest(const HttpRequest& request, std::string_view host, NoncontiguousBuffer* out);
void WriteHttpResponse(const HttpResponse& response, bool answers_head, HttpPersistence persistence,
                       NoncontiguousBuffer* out);

// Appends a body behind its head. A small one is copied, so that the message is a single slice.
void WriteHttpBody(const NoncontiguousBuffer& body, NoncontiguousBuffer* out);

// "Sun, 06 Nov 1994 08:49:37 GMT", whatever the locale.
std::string FormatHttpDate(time_t time);

}  // namespace flare::internal
