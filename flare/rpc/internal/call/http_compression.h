// Content-Encoding and Accept-Encoding (RFC 9110, sections 8.4 and 12.5.3), for any version of
// HTTP.
#pragma once

#include <cstddef>
#include <optional>
#include <string_view>

#include "flare/base/status.h"
#include "flare/http/request.h"
#include "flare/http/response.h"
#include "flare/rpc/internal/call/compression.h"

namespace flare::internal {

inline constexpr std::string_view kContentEncoding = "Content-Encoding";
inline constexpr std::string_view kAcceptEncoding = "Accept-Encoding";

// What a body is compressed with, given what earlier fields said and one more Content-Encoding.
// Nothing if a coding is unknown, or if there are several.
std::optional<CompressionAlgorithm> AddContentEncoding(std::optional<CompressionAlgorithm> so_far,
                                                       std::string_view value);

// Whether the value of an Accept-Encoding allows gzip.
bool AcceptsGzip(std::string_view value);

// What a body with those headers is to be decompressed with. A coding that is unknown stays as it
// is, for whoever reads the message.
CompressionAlgorithm CodingOf(const HttpHeaders& headers);

// Gives `message` the `body` that its own stands for, and mends the headers to match.
void SetDecompressedBody(NoncontiguousBuffer body, HttpMessage* message);

// Both steps, for a response. Fails as Decompress does.
Status DecompressBody(size_t max_bytes, HttpMessage* message);

// Gzips the body, unless it is empty or has a coding already.
void GzipBody(HttpMessage* message);

// GzipBody, if `request` allows it. Either way caches are told that it depends on the request.
void GzipIfAccepted(const HttpRequest& request, HttpResponse* response);

}  // namespace flare::internal
