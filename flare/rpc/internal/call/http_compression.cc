#include "flare/rpc/internal/call/http_compression.h"

#include <string>
#include <utility>

#include "flare/http/internal/syntax.h"

namespace flare::internal {
namespace {

bool NamesGzip(std::string_view coding) {
  return EqualsIgnoringCase(coding, "gzip") || EqualsIgnoringCase(coding, "x-gzip");
}

// Whether it is "q=0", "q=0.0" or the like.
bool IsZeroWeight(std::string_view parameter) {
  return EqualsIgnoringCase(parameter.substr(0, 2), "q=") &&
         parameter.find_first_not_of("0.", 2) == std::string_view::npos;
}

}  // namespace

std::optional<CompressionAlgorithm> AddContentEncoding(std::optional<CompressionAlgorithm> so_far,
                                                       std::string_view value) {
  while (!value.empty()) {
    const std::string_view coding = TrimBlanks(TakeUntil(&value, ','));
    if (coding.empty() || EqualsIgnoringCase(coding, "identity")) continue;
    if (so_far != kUncompressed) return std::nullopt;
    if (NamesGzip(coding)) {
      so_far = rpc::COMPRESSION_ALGORITHM_GZIP;
    } else if (EqualsIgnoringCase(coding, "deflate")) {
      so_far = kZlibCompression;
    } else {
      return std::nullopt;
    }
  }
  return so_far;
}

bool AcceptsGzip(std::string_view value) {
  bool accepts_any = false;
  while (!value.empty()) {
    std::string_view item = TakeUntil(&value, ',');
    const std::string_view coding = TrimBlanks(TakeUntil(&item, ';'));
    const bool accepted = !IsZeroWeight(TrimBlanks(item));
    if (NamesGzip(coding)) return accepted;
    if (coding == "*") accepts_any = accepted;
  }
  return accepts_any;
}

CompressionAlgorithm CodingOf(const HttpHeaders& headers) {
  std::optional<CompressionAlgorithm> algorithm = kUncompressed;
  for (const auto& [name, value] : headers) {
    if (EqualsIgnoringCase(name, kContentEncoding))
      algorithm = AddContentEncoding(algorithm, value);
  }
  return algorithm.value_or(kUncompressed);
}

void SetDecompressedBody(NoncontiguousBuffer body, HttpMessage* message) {
  HttpHeaders& headers = message->headers();
  headers.Remove(kContentEncoding);
  if (headers.Remove("Content-Length")) {
    headers.Append("Content-Length", std::to_string(body.ByteSize()));
  }
  message->set_body(std::move(body));
}

Status DecompressBody(size_t max_bytes, HttpMessage* message) {
  const CompressionAlgorithm algorithm = CodingOf(message->headers());
  if (message->body_size() == 0 || algorithm == kUncompressed) return {};
  NoncontiguousBuffer body = message->noncontiguous_body();
  Status status = Decompress({algorithm}, max_bytes, &body);
  if (status.ok()) SetDecompressedBody(std::move(body), message);
  return status;
}

void GzipBody(HttpMessage* message) {
  if (message->body_size() == 0 || message->headers().contains(kContentEncoding)) return;
  message->set_body(Compress(rpc::COMPRESSION_ALGORITHM_GZIP, message->noncontiguous_body()));
  message->headers().Append(kContentEncoding, "gzip");
}

void GzipIfAccepted(const HttpRequest& request, HttpResponse* response) {
  HttpHeaders& headers = response->headers();
  // A range counts bytes of the body as it is.
  if (headers.contains("Content-Range") || headers.contains(kContentEncoding)) return;
  headers.Append("Vary", kAcceptEncoding);
  std::string accepted;
  for (const std::string_view value : request.headers().TryGetMultiple(kAcceptEncoding)) {
    accepted.append(value).push_back(',');
  }
  if (!AcceptsGzip(accepted)) return;
  GzipBody(response);
  // A strong tag promises the very same bytes.
  if (const auto tag = headers.TryGet("ETag"); tag && !tag->starts_with("W/")) {
    headers.Set("ETag", std::string("W/").append(*tag));
  }
}

}  // namespace flare::internal
