#include "flare/http/internal/h1/parser.h"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <utility>

#include "flare/base/internal/compact.h"
#include "flare/http/internal/syntax.h"

namespace flare::internal {
namespace {

// A chunk's size line, with its extensions. Nobody sends more than a signature there.
constexpr size_t kMaxChunkLineBytes = 1024;

// RFC 9112 asks us to skip a blank line before a request; some clients end a body with a few.
constexpr int kMaxBlankBytes = 16;

// The first slice of `input`, or as much of it as reaches the end of a line.
std::string_view FirstPieceOfLine(const NoncontiguousBuffer& input) {
  const std::string_view slice = input.FirstContiguous();
  const size_t end = slice.find('\n');
  return end == std::string_view::npos ? slice : slice.substr(0, end + 1);
}

[[gnu::always_inline]] inline void Free(std::string& text) {
  if (text.capacity() > std::string().capacity()) std::string().swap(text);
  text.clear();
}

}  // namespace

HttpParser::Result HttpParser::Parse(NoncontiguousBuffer& input) {
  for (bool moved = true; moved;) {
    // clang-format off
    switch (state_) {
      case State::kHead: moved = ReadHead(input); break;
      case State::kSizedBody: moved = ReadSizedBody(input); break;
      case State::kBodyUntilClose: moved = ReadBodyUntilClose(input); break;
      case State::kChunkSize: moved = ReadChunkSize(input); break;
      case State::kPieces: moved = ReadPieces(input); break;
      case State::kChunkEnd: moved = ReadChunkEnd(input); break;
      case State::kTrailers: moved = ReadTrailer(input); break;
      case State::kDone: return Result::kMessage;
      case State::kFailed: return Result::kError;
    }
    // clang-format on
  }
  return state_ == State::kFailed ? Result::kError : Result::kNeedMore;
}

HttpParser::Result HttpParser::Finish() {
  if (idle()) return Result::kNeedMore;
  if (state_ == State::kBodyUntilClose) state_ = State::kDone;
  if (state_ == State::kDone) return Result::kMessage;
  if (state_ != State::kFailed) {
    Fail(HttpStatus::BadRequest, "the connection was closed in the middle of a message");
  }
  return Result::kError;
}

void HttpParser::Reset() {
  state_ = State::kHead;
  blank_bytes_ = 0;
  head_size_ = 0;
  ForgetHead();
  head_bytes_.Clear();
  body_.Clear();
  Free(split_head_);
  Free(line_);
  Free(trailers_.lines_);
}

HttpHeaders HttpParser::CopyHeaders() const {
  HttpHeaders headers;
  headers.lines_ = head_.field_lines;
  return headers;
}

void HttpParser::OnField(std::string_view name, std::string_view value) {
  EqualsIgnoringCase(name, "Transfer-Encoding") ? AddCodings(value) : OnHeader(name, value);
}

[[gnu::noinline]] void HttpParser::AddCodings(std::string_view value) {
  const std::string_view last = TrimBlanks(value.substr(value.rfind(',') + 1));
  if (!EqualsIgnoringCase(last, "chunked")) {
    coding_ = Coding::kUnframed;
  } else {
    const bool alone = coding_ == Coding::kNone && last.size() == value.size();
    coding_ = alone ? Coding::kChunked : Coding::kOtherThenChunked;
  }
}

void HttpParser::ForgetHead() {
  head_ = {};
  coding_ = Coding::kNone;
  ForgetHeaders();
}

// Nearly every head lies whole in the first slice, and is parsed where it is.
bool HttpParser::ReadHead(NoncontiguousBuffer& input) {
  if (input.Empty()) return false;
  if (!split_head_.empty()) return ReadSplitHead(input);
  const std::string_view bytes = input.FirstContiguous();
  if ((bytes[0] == '\r' || bytes[0] == '\n') && blank_bytes_ < kMaxBlankBytes) {
    ++blank_bytes_;
    input.Skip(1);
    return true;
  }
  HttpHeadResult result = ParseHttpHead(kind_, bytes.substr(0, kMaxHttpHeadBytes), &head_, this);
  if (result.size == 0) {
    ForgetHead();
    return result.error.empty() ? ReadSplitHead(input)
                                : Fail(HttpStatus::BadRequest, std::move(result.error));
  }
  head_size_ = result.size;
  const bool moved = ChooseFraming();
  keeps_head_ ? void(head_bytes_ = input.Cut(result.size)) : input.Skip(result.size);
  return moved;
}

// Collects lines up to a blank one, and only then parses them.
bool HttpParser::ReadSplitHead(NoncontiguousBuffer& input) {
  while (!split_head_.ends_with("\n\r\n") && !split_head_.ends_with("\n\n")) {
    if (input.Empty()) return false;
    const std::string_view piece = FirstPieceOfLine(input);
    if (split_head_.size() + piece.size() > kMaxHttpHeadBytes) {
      const bool in_target = split_head_.find('\n') == std::string::npos;
      return Fail(in_target ? HttpStatus::URITooLong : HttpStatus::RequestHeaderFieldsTooLarge,
                  fmt::format("the start line and headers exceed the limit of {} KiB",
                              kMaxHttpHeadBytes / 1024));
    }
    split_head_ += piece;
    input.Skip(piece.size());
  }
  HttpHeadResult result = ParseHttpHead(kind_, split_head_, &head_, this);
  if (result.size != 0) return ChooseFraming();
  ForgetHead();
  return Fail(HttpStatus::BadRequest,
              result.error.empty() ? "the head is malformed" : std::move(result.error));
}

// RFC 9112, section 6.3.
bool HttpParser::ChooseFraming() {
  in_pieces_ = OnHead();
  const bool is_response = kind_ == HttpMessageKind::kResponse;
  if (is_response &&
      (answers_head_ || head_.status / 100 == 1 || head_.status == 204 || head_.status == 304)) {
    state_ = State::kDone;
    return true;
  }
  if (coding_ != Coding::kNone) {
    if (head_.content_length) {
      return Fail(HttpStatus::BadRequest, "both Content-Length and Transfer-Encoding are given");
    }
    if (head_.version == HttpVersion::V_1_0) {
      return Fail(HttpStatus::BadRequest, "HTTP/1.0 has no Transfer-Encoding");
    }
    if (coding_ != Coding::kChunked) {
      return Fail(
          coding_ == Coding::kUnframed ? HttpStatus::BadRequest : HttpStatus::NotImplemented,
          "the only supported Transfer-Encoding is chunked");
    }
    state_ = State::kChunkSize;
  } else if (head_.content_length) {
    remaining_ = *head_.content_length;
    if (remaining_ > max_body_bytes_ && !in_pieces_) return FailBodyTooLarge(remaining_);
    state_ = in_pieces_ ? State::kPieces : State::kSizedBody;
  } else if (is_response) {
    head_.keep_alive = false;
    state_ = State::kBodyUntilClose;
  } else {
    state_ = State::kDone;
  }
  return true;
}

bool HttpParser::ReadSizedBody(NoncontiguousBuffer& input) {
  if (input.ByteSize() < remaining_) return false;
  body_ = input.Cut(remaining_);
  state_ = State::kDone;
  return true;
}

bool HttpParser::ReadBodyUntilClose(NoncontiguousBuffer& input) {
  const size_t size = body_.ByteSize() + input.ByteSize();
  if (size > max_body_bytes_ && !in_pieces_) return FailBodyTooLarge(size);
  MoveCompactly(input, input.ByteSize(), &body_);
  return false;
}

bool HttpParser::ReadChunkSize(NoncontiguousBuffer& input) {
  if (!ReadLine(input, kMaxChunkLineBytes)) return false;
  const char* const end = line_.c_str() + line_.size();
  uint64_t size = 0;
  const auto [digits_end, error] = std::from_chars(line_.c_str(), end, size, 16);
  const std::string_view extensions = TrimBlanks({digits_end, end});
  if (error != std::errc() || !(extensions.empty() || extensions[0] == ';')) {
    return Fail(HttpStatus::BadRequest, "a chunk's size is not a hexadecimal number");
  }
  if (!in_pieces_ && size > max_body_bytes_ - body_.ByteSize()) {
    return FailBodyTooLarge(std::max<uint64_t>(size, size + body_.ByteSize()));
  }
  line_.clear();
  remaining_ = size != 0 ? size : kMaxHttpHeadBytes;
  state_ = size != 0 ? State::kPieces : State::kTrailers;
  return true;
}

bool HttpParser::ReadPieces(NoncontiguousBuffer& input) {
  const size_t bytes = std::min(remaining_, input.ByteSize());
  MoveCompactly(input, bytes, &body_);
  remaining_ -= bytes;
  if (remaining_ != 0) return false;
  state_ = coding_ == Coding::kChunked ? State::kChunkEnd : State::kDone;
  return true;
}

bool HttpParser::ReadChunkEnd(NoncontiguousBuffer& input) {
  if (input.ByteSize() < 2) return false;
  if (FlattenSlow(input, 2) != "\r\n") {
    return Fail(HttpStatus::BadRequest, "a chunk does not end where its size says");
  }
  input.Skip(2);
  state_ = State::kChunkSize;
  OnChunk();
  return true;
}

bool HttpParser::ReadTrailer(NoncontiguousBuffer& input) {
  if (!ReadLine(input, remaining_)) return false;
  if (line_.empty()) {
    state_ = State::kDone;
    return true;
  }
  const std::string_view name = std::string_view(line_).substr(0, line_.find(':'));
  if (name.empty() || name.size() == line_.size() ||
      !std::all_of(name.begin(), name.end(), IsTokenChar)) {
    return Fail(HttpStatus::BadRequest, "a trailer field has a malformed name");
  }
  trailers_.lines_.append(line_).append("\r\n");
  remaining_ -= line_.size() + 2;
  line_.clear();
  return true;
}

// True when `line_` holds a whole line of a chunked body, without its CRLF.
bool HttpParser::ReadLine(NoncontiguousBuffer& input, size_t max_bytes) {
  while (!line_.ends_with('\n')) {
    if (input.Empty()) return false;
    const std::string_view piece = FirstPieceOfLine(input);
    if (line_.size() + piece.size() > max_bytes) {
      return state_ == State::kTrailers
                 ? Fail(HttpStatus::RequestHeaderFieldsTooLarge,
                        fmt::format("the trailers exceed the limit of {} KiB",
                                    kMaxHttpHeadBytes / 1024))
                 : Fail(HttpStatus::BadRequest,
                        fmt::format("a chunk's size line exceeds {} bytes", kMaxChunkLineBytes));
    }
    line_ += piece;
    input.Skip(piece.size());
  }
  if (!line_.ends_with("\r\n") || !std::all_of(line_.begin(), line_.end() - 2, IsValueChar)) {
    return Fail(HttpStatus::BadRequest,
                "a line of a chunked body has a control character, or does not end in CRLF");
  }
  line_.resize(line_.size() - 2);
  return true;
}

bool HttpParser::Fail(HttpStatus status, std::string cause) {
  state_ = State::kFailed;
  error_status_ = status;
  line_ = std::move(cause);
  body_.Clear();
  return false;
}

bool HttpParser::FailBodyTooLarge(uint64_t at_least) {
  return Fail(HttpStatus::ContentTooLarge,
              fmt::format("a body of {} bytes{} exceeds the limit of {} (maximum_packet_size)",
                          at_least, head_.content_length ? "" : " or more", max_body_bytes_));
}

}  // namespace flare::internal
