#include "flare/rpc/protocol/internal/http/client_codec.h"

#include <fmt/format.h>

#include <algorithm>
#include <chrono>
#include <optional>
#include <utility>

#include "flare/http/internal/syntax.h"
#include "flare/rpc/protocol/internal/http/codec.h"
#include "flare/rpc/status_code.h"

namespace flare::internal {
namespace {

// How much of somebody's error page goes into a status.
constexpr size_t kMaxQuotedBytes = 200;

// From a value like "timeout=5, max=100".
std::optional<Duration> ReadKeepAliveTimeout(std::string_view parameters) {
  while (!parameters.empty()) {
    std::string_view parameter = TakeUntil(&parameters, ',');
    if (!EqualsIgnoringCase(TrimBlanks(TakeUntil(&parameter, '=')), "timeout")) continue;
    if (const auto seconds = ParseDecimal<uint32_t>(TrimBlanks(parameter))) {
      return std::chrono::seconds(*seconds);
    }
  }
  return std::nullopt;
}

}  // namespace

HttpClientCodec::HttpClientCodec(ClientConnection& connection)
    : HttpParser(HttpMessageKind::kResponse, connection.options().max_reply_bytes),
      connection_(connection) {}

Status HttpClientCodec::Decode(NoncontiguousBuffer& input) {
  Result result = Result::kNeedMore;
  while ((result = Parse(input)) == Result::kMessage) {
    if (!IsInterim()) {
      if (Status status = Complete(/*more_follows=*/!input.Empty()); !status.ok()) return status;
    }
    Reset();
  }
  if (result == Result::kError) {
    return Status(rpc::STATUS_MALFORMED_DATA, "its HTTP response is refused: " + error());
  }
  if (in_pieces_ && awaits_body()) TakePieces();
  return {};
}

void HttpClientCodec::OnEndOfInput() {
  if (Finish() != Result::kMessage) return;
  if (Status status = Complete(false); !status.ok()) connection_.Close(std::move(status));
}

void HttpClientCodec::OnHeader(std::string_view name, std::string_view value) {
  if (!EqualsIgnoringCase(name, "Keep-Alive")) return;
  if (const auto timeout = ReadKeepAliveTimeout(value))
    connection_.NoteServersIdleTimeout(*timeout);
}

// The parser's own limit would end the connection, so it is left only bodies that are known to fit.
bool HttpClientCodec::OnHead() {
  const std::optional<uint64_t>& length = head().content_length;
  refused_ = false;
  return in_pieces_ = !length || *length > connection_.options().max_reply_bytes || streaming();
}

void HttpClientCodec::TakePieces() {
  if (!refused_ && streaming()) PassOn();
  const bool more_is_due = awaits_body() && !streaming();
  RefuseIfTooLarge(
      std::max<uint64_t>(body().ByteSize(), more_is_due ? head().content_length.value_or(0) : 0));
  if (refused_) body().Clear();
}

// It retires the connection before the caller can offer that to another, whose answer would seem to
// be whatever follows this response.
Status HttpClientCodec::Complete(bool more_follows) {
  if (in_pieces_) TakePieces();
  if (!head().keep_alive || head().status == 101 || (more_follows && !connection_.shared())) {
    connection_.Retire();
  }
  return refused_ ? Status() : Deliver();
}

void HttpClientCodec::Refuse(Status why) {
  if (std::exchange(refused_, true)) return;
  connection_.Retire();
  connection_.Fail(AnsweredId(), std::move(why));
}

bool HttpClientCodec::RefuseIfTooLarge(uint64_t bytes) {
  const size_t limit = connection_.options().max_reply_bytes;
  if (bytes <= limit) return false;
  Refuse(Status(rpc::STATUS_RESOURCE_EXHAUSTED,
                fmt::format("a reply of at least {} bytes from {} exceeds the limit of {} "
                            "(RpcChannel::Options::max_reply_bytes)",
                            bytes, connection_.peer().ToString(), limit)));
  return true;
}

std::string HttpClientCodec::DescribeResponse() {
  std::string text = fmt::format("HTTP {} {}", head().status,
                                 ToStringView(static_cast<HttpStatus>(head().status)));
  return body().Empty() ? text : text + ": " + FlattenSlow(body(), kMaxQuotedBytes);
}

Status HttpClientCodec::CheckCompression(CompressionAlgorithm algorithm) {
  if (algorithm == kUncompressed || algorithm == rpc::COMPRESSION_ALGORITHM_GZIP) return {};
  return Status(rpc::STATUS_NOT_SUPPORTED,
                fmt::format("HTTP has gzip, and not {}", NameOf(algorithm)));
}

}  // namespace flare::internal
