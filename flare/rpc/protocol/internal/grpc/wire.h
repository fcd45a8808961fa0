// What gRPC's two sides agree on, after its document "gRPC over HTTP2".
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "flare/base/buffer.h"
#include "flare/base/chrono.h"
#include "flare/base/status.h"
#include "flare/http/internal/h2/session.h"
#include "flare/rpc/internal/call/compression.h"
#include "flare/rpc/internal/call/message_encoding.h"

namespace flare::internal {

inline constexpr std::string_view kGrpcMediaType = "application/grpc";
inline constexpr std::string_view kGrpcTimeout = "grpc-timeout";
inline constexpr std::string_view kGrpcEncoding = "grpc-encoding";
inline constexpr std::string_view kGrpcAcceptEncoding = "grpc-accept-encoding";
inline constexpr std::string_view kGrpcReadableEncodings = "identity,gzip,deflate";

// Whether a Content-Type is gRPC's, with protobuf messages.
bool IsGrpcMediaType(std::string_view value);

// Nothing if it is unknown.
std::optional<CompressionAlgorithm> ParseGrpcEncoding(std::string_view value);

// Both round up. Parsing gives at least 1 ms, or nothing if the value is malformed.
std::string FormatGrpcTimeout(Duration timeout);
std::optional<uint64_t> ParseGrpcTimeoutMs(std::string_view value);

// Messages. A *record* is a message behind its prefix: a flag for compression, and a length.

inline constexpr size_t kGrpcPrefixBytes = 5;

void WriteGrpcPrefix(size_t message_bytes, bool compressed, char* out);

// `message` is compressed already, if it is to be. An empty one never is.
NoncontiguousBuffer MakeGrpcRecord(const Payload& message, bool compressed);
// The same, for one that is not compressed yet.
NoncontiguousBuffer PackGrpcRecord(const Payload& message, bool gzip);

// Whether the message of a whole record is compressed.
inline bool IsCompressedGrpcRecord(const NoncontiguousBuffer& record) {
  return record.FirstContiguous()[0] != 0;
}

// The size of the record that `bytes` begin with, or 0 until all of it is there. Fails as soon as
// its prefix is wrong, or announces a message of over `max_bytes`.
Status MeasureGrpcRecord(const NoncontiguousBuffer& bytes, size_t max_bytes, size_t* size);

// Leaves only the message of a record that was measured. `packing` then says how to decompress it,
// given the `encoding` that its sender declared.
Status OpenGrpcRecord(CompressionAlgorithm encoding, NoncontiguousBuffer* record, Packing* packing);

// The same, and decompresses it.
Status UnwrapGrpcRecord(CompressionAlgorithm encoding, size_t max_bytes,
                        NoncontiguousBuffer* record);

// Statuses.

// Adds the fields that report `failure` and its details: gRPC's, and two that give our own clients
// the exact code.
void AddGrpcFailure(const Status& failure, bool never_started, HttpHeaders* fields);

// The end of a response whose deadline has passed while its handler goes on.
Http2Output EndAtGrpcDeadline(bool with_head);

// Collects what a server says about how a call went.
class GrpcVerdict {
 public:
  // Returns whether the field was one of those.
  bool Note(std::string_view name, std::string_view value);

  // Whether the response's body holds records, unlike a proxy's error page.
  bool is_grpc() const { return http_status_ == 200 && has_media_type_; }
  bool is_interim() const { return http_status_ / 100 == 1; }
  bool never_started() const { return never_started_; }
  // For a response that is complete.
  Status ToStatus() const;

 private:
  int http_status_ = 0;
  bool has_media_type_ = false;
  bool never_started_ = false;
  std::optional<int> grpc_code_;
  int exact_code_ = 0;
  std::string text_;
  std::string details_;
};

// For a stream that closed before its response was complete.
Status StatusOfReset(Http2Error error);

}  // namespace flare::internal
