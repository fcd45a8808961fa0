#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "flare/base/buffer.h"
#include "flare/http/headers.h"
#include "flare/http/response.h"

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

// The most that a head may take, and the trailers too. Room for large cookies and tokens.
inline constexpr size_t kMaxHttpHeadBytes = 64 * 1024;

// Cuts HTTP/1 messages (RFC 9112) from a stream of bytes, however the stream is split. It looks at
// each byte at most three times, holds only what has arrived, and holds nothing between messages.
// Whatever two readers could frame differently is refused.
//
// A subclass may pick out the fields that it needs while they are parsed.
class HttpParser : private HttpFieldVisitor {
 public:
  enum class Result : uint8_t {
    kNeedMore,  // Call again when more has arrived.
    kMessage,   // Take its parts, then call Reset.
    kError,     // The stream cannot go on. Every later call says the same.
  };

  HttpParser(HttpMessageKind kind, size_t max_body_bytes)
      : max_body_bytes_(max_body_bytes), kind_(kind) {}
  HttpParser(const HttpParser&) = delete;
  HttpParser& operator=(const HttpParser&) = delete;
  virtual ~HttpParser() = default;

  // Removes bytes of one message from the front of `input`. A body of known length stays there
  // until it is complete, unless it is taken in pieces.
  Result Parse(NoncontiguousBuffer& input);
  // The peer has closed, and Parse has seen all input. That completes a response which has no other
  // end. kNeedMore means that no message had begun.
  Result Finish();
  // Drops the message, to be ready for the next.
  void Reset();

  // Whether the responses to come answer HEAD requests, and so have no body.
  void set_answers_head(bool answers_head) { answers_head_ = answers_head; }

  // Whether no byte of the next message has been taken.
  bool idle() const { return state_ == State::kHead && split_head_.empty(); }
  // The bytes of the current message that it has taken, and not handed on.
  size_t held_bytes() const {
    return head_size_ + split_head_.size() + line_.size() + body_.ByteSize();
  }
  // Whether the head is there and acceptable, and the body is awaited.
  bool awaits_body() const { return state_ != State::kHead && state_ < State::kDone; }

  // These are empty until the head is there.
  const HttpHead& head() const { return head_; }
  HttpHeaders CopyHeaders() const;
  NoncontiguousBuffer& body() { return body_; }
  const HttpHeaders& trailers() const { return trailers_; }

  // After kError: the status that a server answers with, and the cause.
  HttpStatus error_status() const { return error_status_; }
  const std::string& error() const { return line_; }

 protected:
  // From now on, all views of a head last only until OnHead returns, which saves keeping its bytes.
  void KeepNoHeads() { keeps_head_ = false; }

  // The views last until ForgetHeaders, which comes with Reset, and also when the head turns out to
  // be incomplete or malformed.
  virtual void OnHeader(std::string_view /*name*/, std::string_view /*value*/) {}
  virtual void ForgetHeaders() {}
  // The head is there, though its framing may yet be refused. Returns whether the body is taken in
  // pieces: body() then grows as bytes arrive, without a limit, and must be emptied after each
  // Parse.
  virtual bool OnHead() { return false; }
  // A chunk is complete, at the end of body(). What is taken from there is free of the size limit.
  virtual void OnChunk() {}

 private:
  enum class State : uint8_t {
    kHead,
    kSizedBody,
    kBodyUntilClose,
    kChunkSize,
    kPieces,  // Of a chunk, or of a sized body.
    kChunkEnd,
    kTrailers,
    kDone,
    kFailed,
  };
  enum class Coding : uint8_t { kNone, kChunked, kOtherThenChunked, kUnframed };

  void OnField(std::string_view name, std::string_view value) final;

  // Each returns whether it has moved on, to another state or line.
  bool ReadHead(NoncontiguousBuffer& input);
  bool ReadSplitHead(NoncontiguousBuffer& input);
  bool ReadSizedBody(NoncontiguousBuffer& input);
  bool ReadBodyUntilClose(NoncontiguousBuffer& input);
  bool ReadChunkSize(NoncontiguousBuffer& input);
  bool ReadPieces(NoncontiguousBuffer& input);
  bool ReadChunkEnd(NoncontiguousBuffer& input);
  bool ReadTrailer(NoncontiguousBuffer& input);

  void AddCodings(std::string_view value);
  void ForgetHead();
  bool ChooseFraming();
  bool ReadLine(NoncontiguousBuffer& input, size_t max_bytes);
  bool Fail(HttpStatus status, std::string cause);
  bool FailBodyTooLarge(uint64_t at_least);

  const size_t max_body_bytes_;
  const HttpMessageKind kind_;
  State state_ = State::kHead;
  Coding coding_ = Coding::kNone;
  bool answers_head_ = false;
  bool keeps_head_ = true;
  bool in_pieces_ = false;
  uint8_t blank_bytes_ = 0;  // Skipped in front of this message.
  HttpStatus error_status_ = HttpStatus::OK;
  size_t head_size_ = 0;  // Of one that arrived in one piece.
  size_t remaining_ = 0;  // Bytes of the body or chunk; or the room left for trailers.

  HttpHead head_;                   // Points into one of the next two.
  NoncontiguousBuffer head_bytes_;  // A head that arrived in one piece.
  std::string split_head_;          // One that did not.
  std::string line_;                // The part of a chunk's line that has arrived; or the error.
  NoncontiguousBuffer body_;
  HttpHeaders trailers_;
};

}  // namespace flare::internal
