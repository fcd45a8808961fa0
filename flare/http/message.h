#pragma once

#include <string>
#include <string_view>
#include <utility>

#include "flare/base/buffer.h"
#include "flare/http/headers.h"

namespace flare {

enum class HttpVersion { V_1_0, V_1_1, V_2 };

// What requests and responses have in common. As thread-safe as a std::string.
//
// The framework frames what it sends, so it ignores Content-Length and Transfer-Encoding among the
// headers of an outgoing message. Only an answer to HEAD that has no body keeps its Content-Length.
// A body that arrived in chunks is presented whole.
class HttpMessage {
 public:
  // The version that the peer spoke. It is ignored in a message that is sent.
  HttpVersion version() const { return version_; }
  void set_version(HttpVersion version) { version_ = version; }

  const HttpHeaders& headers() const { return headers_; }
  HttpHeaders& headers() { return headers_; }

  // A copy of the body.
  std::string body() const { return FlattenSlow(body_); }
  // The body itself, in the blocks that it was read into.
  const NoncontiguousBuffer& noncontiguous_body() const { return body_; }
  size_t body_size() const { return body_.ByteSize(); }

  void set_body(std::string_view body) { body_ = CreateBufferSlow(body); }
  void set_body(NoncontiguousBuffer body) { body_ = std::move(body); }

 protected:
  HttpMessage() = default;

 private:
  HttpVersion version_ = HttpVersion::V_1_1;
  HttpHeaders headers_;
  NoncontiguousBuffer body_;
};

}  // namespace flare
