#include "flare/rpc/protocol/internal/grpc/wire.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <cstring>

#include "flare/base/internal/base64.h"
#include "flare/base/internal/text.h"
#include "flare/http/internal/syntax.h"
#include "flare/rpc/internal/call/error_details.h"
#include "flare/rpc/protocol/internal/google_status.h"
#include "flare/rpc/protocol/internal/http/codec.h"
#include "flare/rpc/status_code.h"

namespace flare::internal {
namespace {

constexpr std::string_view kGrpcStatus = "grpc-status";
constexpr std::string_view kGrpcMessage = "grpc-message";
constexpr std::string_view kGrpcDetails = "grpc-status-details-bin";

// Clients commonly refuse trailers of over 8 KiB, and escaping may triple the text.
constexpr size_t kMaxStatusTextBytes = 2048;
// Details take up to half of that room, and repeat the text.
constexpr size_t kMaxTextBytesBesideDetails = 512;

constexpr size_t kMaxTimeoutDigits = 8;
constexpr int64_t kMaxTimeoutValue = 99'999'999;
struct TimeoutUnit {
  char letter;
  int64_t nanoseconds;
};
constexpr TimeoutUnit kTimeoutUnits[] = {{'n', 1},
                                         {'u', 1'000},
                                         {'m', 1'000'000},
                                         {'S', 1'000'000'000},
                                         {'M', 60'000'000'000},
                                         {'H', 3'600'000'000'000}};

// For a response that came from something other than a gRPC server.
int CodeOfHttpStatus(int status) {
  switch (status) {
    case 400:
      return rpc::STATUS_INTERNAL;
    case 401:
      return rpc::STATUS_UNAUTHENTICATED;
    case 403:
      return rpc::STATUS_PERMISSION_DENIED;
    case 404:
      return rpc::STATUS_METHOD_NOT_FOUND;
    case 429:
    case 502:
    case 503:
    case 504:
      return rpc::STATUS_OUT_OF_SERVICE;
    default:
      return rpc::STATUS_FAILED;
  }
}

// With details and a text that fit. Clients expect the details to repeat that text exactly.
Status AsSent(const Status& whole) {
  const Status failure = BoundDetails(whole, kMaxDetailBytesInAField);
  if (failure.details().empty()) {
    return Status(failure.code(), std::string(Truncate(failure.message(), kMaxStatusTextBytes)));
  }
  Status sent(failure.code(),
              std::string(Truncate(Utf8MessageOf(failure), kMaxTextBytesBesideDetails)));
  for (const Status::Detail& detail : failure.details()) sent.AddDetail(detail);
  return sent;
}

}  // namespace

bool IsGrpcMediaType(std::string_view value) {
  if (!value.starts_with(kGrpcMediaType)) return false;
  value.remove_prefix(kGrpcMediaType.size());
  if (value.empty()) return true;
  const std::string_view suffix = TrimBlanks(TakeUntil(&value, ';'));
  return suffix.empty() || suffix == "+proto";
}

std::optional<CompressionAlgorithm> ParseGrpcEncoding(std::string_view value) {
  if (value == "identity") return kUncompressed;
  if (value == "gzip") return rpc::COMPRESSION_ALGORITHM_GZIP;
  if (value == "deflate") return kZlibCompression;
  return std::nullopt;
}

std::string FormatGrpcTimeout(Duration timeout) {
  const int64_t nanoseconds = std::max<int64_t>(std::chrono::nanoseconds(timeout).count(), 1);
  const auto count_in = [&](const TimeoutUnit& unit) {
    return (nanoseconds - 1) / unit.nanoseconds + 1;
  };
  // Whole milliseconds repeat from call to call, so header compression sends them as one byte.
  const TimeoutUnit* unit = &kTimeoutUnits[2];
  while (count_in(*unit) > kMaxTimeoutValue) ++unit;  // Any duration fits in hours.
  return fmt::format_int(count_in(*unit)).str() + unit->letter;
}

std::optional<uint64_t> ParseGrpcTimeoutMs(std::string_view value) {
  if (value.empty() || value.size() > kMaxTimeoutDigits + 1) return std::nullopt;
  const auto count = ParseDecimal<uint64_t>(value.substr(0, value.size() - 1));
  const auto* unit = std::ranges::find(kTimeoutUnits, value.back(), &TimeoutUnit::letter);
  if (!count || unit == std::end(kTimeoutUnits)) return std::nullopt;
  constexpr int64_t kMillisecond = 1'000'000;
  const uint64_t milliseconds =
      unit->nanoseconds >= kMillisecond
          ? *count * (unit->nanoseconds / kMillisecond)
          : (*count * unit->nanoseconds + kMillisecond - 1) / kMillisecond;
  return std::max<uint64_t>(milliseconds, 1);
}

void WriteGrpcPrefix(size_t message_bytes, bool compressed, char* out) {
  out[0] = compressed && message_bytes != 0 ? 1 : 0;
  for (size_t i = 1; i != kGrpcPrefixBytes; ++i) {
    out[i] = static_cast<char>(message_bytes >> (32 - 8 * i));
  }
}

NoncontiguousBuffer MakeGrpcRecord(const Payload& message, bool compressed) {
  constexpr size_t kMaxContiguousBytes = 2048;
  const size_t size = message.size();
  const bool contiguous = size <= kMaxContiguousBytes;
  const size_t front_bytes = kGrpcPrefixBytes + (contiguous ? size : 0);
  NoncontiguousBuffer record;
  char* const front = record.Reserve(front_bytes).data();
  WriteGrpcPrefix(size, compressed, front);
  if (contiguous) message.CopyTo(front + kGrpcPrefixBytes);
  record.Commit(front_bytes);
  if (!contiguous) message.AppendTo(&record);
  return record;
}

NoncontiguousBuffer PackGrpcRecord(const Payload& message, bool gzip) {
  if (!gzip || !message.compressible()) return MakeGrpcRecord(message, /*compressed=*/false);
  Payload packed = message;
  packed.Compress(rpc::COMPRESSION_ALGORITHM_GZIP);
  return MakeGrpcRecord(packed, /*compressed=*/true);
}

Status MeasureGrpcRecord(const NoncontiguousBuffer& bytes, size_t max_bytes, size_t* size) {
  *size = 0;
  if (bytes.ByteSize() < kGrpcPrefixBytes) return {};
  std::array<uint8_t, kGrpcPrefixBytes> prefix;
  if (const std::string_view first = bytes.FirstContiguous(); first.size() >= prefix.size()) {
    std::memcpy(prefix.data(), first.data(), prefix.size());
  } else {
    FlattenToSlow(bytes, prefix.data(), prefix.size());
  }
  if (prefix[0] > 1) {
    return Status(rpc::STATUS_MALFORMED_DATA,
                  fmt::format("a message's compressed-flag is {}, and must be 0 or 1", prefix[0]));
  }
  size_t length = 0;
  for (size_t i = 1; i != prefix.size(); ++i) length = length << 8 | prefix[i];
  if (length > max_bytes) {
    return Status(rpc::STATUS_RESOURCE_EXHAUSTED,
                  fmt::format("a message of {} bytes exceeds the limit of {}", length, max_bytes));
  }
  if (bytes.ByteSize() - kGrpcPrefixBytes >= length) *size = kGrpcPrefixBytes + length;
  return {};
}

Status OpenGrpcRecord(CompressionAlgorithm encoding, NoncontiguousBuffer* record,
                      Packing* packing) {
  const bool compressed = IsCompressedGrpcRecord(*record);
  record->Skip(kGrpcPrefixBytes);
  if (!compressed) return {};
  packing->algorithm = encoding;
  if (encoding != kUncompressed) return {};
  return Status(rpc::STATUS_MALFORMED_DATA,
                "a message is compressed, and the head does not say how");
}

Status UnwrapGrpcRecord(CompressionAlgorithm encoding, size_t max_bytes,
                        NoncontiguousBuffer* record) {
  Packing packing;
  Status status = OpenGrpcRecord(encoding, record, &packing);
  if (!status.ok() || packing.algorithm == kUncompressed) return status;
  return Decompress(packing, max_bytes, record);
}

void AddGrpcFailure(const Status& failure, bool never_started, HttpHeaders* fields) {
  const Status sent = AsSent(failure);
  const int grpc_code = GoogleCodeOf(sent.code());
  fields->Append(kGrpcStatus, std::to_string(grpc_code));
  if (!sent.message().empty()) fields->Append(kGrpcMessage, PercentEncode(sent.message()));
  if (!sent.details().empty()) {
    fields->Append(kGrpcDetails, EncodeBase64(SerializeGoogleStatus(sent)));
  }
  if (CodeOfGoogle(grpc_code) != sent.code()) {
    fields->Append(kRpcErrorCode, std::to_string(sent.code()));
  }
  if (never_started) fields->Append(kRpcNeverStarted, "1");
}

Http2Output EndAtGrpcDeadline(bool with_head) {
  static constexpr HttpHeaders::Field kHead[] = {{":status", "200"},
                                                 {"content-type", kGrpcMediaType}};
  HttpHeaders failure;
  AddGrpcFailure(Status(rpc::STATUS_TIMEOUT, "the deadline passed before the call ended"),
                 /*never_started=*/false, &failure);
  Http2Output output;
  if (with_head) output.head = Http2Fields(kHead);
  (with_head ? output.head : output.trailers).Add(failure);
  output.last = true;
  return output;
}

bool GrpcVerdict::Note(std::string_view name, std::string_view value) {
  if (name == ":status") {
    http_status_ = ParseDecimal<int>(value).value_or(0);
  } else if (name == "content-type") {
    has_media_type_ = IsGrpcMediaType(value);
  } else if (name == kGrpcStatus) {
    grpc_code_ = ParseDecimal<int>(value).value_or(-1);
  } else if (name == kGrpcMessage) {
    text_ = PercentDecode(value);
  } else if (name == kGrpcDetails) {
    details_ = value;
  } else if (EqualsIgnoringCase(name, kRpcErrorCode)) {
    exact_code_ = ParseDecimal<int>(value).value_or(0);
  } else if (EqualsIgnoringCase(name, kRpcNeverStarted)) {
    never_started_ = value == "1";
  } else {
    return false;
  }
  return true;
}

Status GrpcVerdict::ToStatus() const {
  if (grpc_code_ && *grpc_code_ != 0) {
    Status failure(exact_code_ != 0 ? exact_code_ : CodeOfGoogle(*grpc_code_), text_);
    DecodeDetails(details_, &failure);
    return failure;
  }
  if (!is_grpc()) {
    return Status(CodeOfHttpStatus(http_status_),
                  fmt::format("the response is not gRPC's: its HTTP status is {}", http_status_));
  }
  return grpc_code_ ? Status()
                    : Status(rpc::STATUS_MALFORMED_DATA, "the response has no grpc-status");
}

Status StatusOfReset(Http2Error error) {
  const int code = error == Http2Error::kRefusedStream        ? rpc::STATUS_OUT_OF_SERVICE
                   : error == Http2Error::kCancel             ? rpc::STATUS_CANCELLED
                   : error == Http2Error::kEnhanceYourCalm    ? rpc::STATUS_RESOURCE_EXHAUSTED
                   : error == Http2Error::kInadequateSecurity ? rpc::STATUS_PERMISSION_DENIED
                                                              : rpc::STATUS_INTERNAL;
  return Status(code, fmt::format("the call's HTTP/2 stream was reset with {}", NameOf(error)));
}

}  // namespace flare::internal
