// What /rpc/, Connect and REST do alike with header fields, and with a filter's answer.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "flare/base/internal/text.h"
#include "flare/http/internal/syntax.h"
#include "flare/rpc/internal/call/http_compression.h"
#include "flare/rpc/protocol/internal/http/exchange.h"

namespace flare::internal {

// For a field of the request to which the dialect gives no meaning of its own.
[[gnu::always_inline]] inline void ReadCallField(std::string_view name, std::string_view value,
                                                 ServerCall& call) {
  if (EqualsIgnoringCase(name, kAcceptEncoding)) {
    if (value == "gzip" || AcceptsGzip(value)) call.compression().acceptable = kGzipMask;
  } else {
    call.AddMetadata(name, value);
  }
}

// For the value of Rpc-Timeout.
inline void ReadTimeout(std::string_view value, ServerCall& call) {
  if (const auto timeout_ms = ParseDecimal<uint64_t>(value)) return call.SetTimeout(*timeout_ms);
  call.Fail(Status(rpc::STATUS_PARSE_REQUEST, "Rpc-Timeout is not a number of milliseconds"));
}

// A response of known size has no trailers, so the handler's go into its head too.
inline void AddMetadataFields(const ResponseMetadata* metadata, HttpHeaders* fields,
                              std::string_view trailer_prefix = kRpcTrailerPrefix) {
  if (!metadata) return;
  for (const auto& [name, value] : metadata->headers) fields->Append(name, value);
  for (const auto& [name, value] : metadata->trailers) {
    fields->Append(std::string(trailer_prefix).append(name), value);
  }
}

// What the client cannot tell from Google's code, under the names that /rpc/ has.
inline void AddExactFailure(const ServerCall& call, HttpHeaders* fields) {
  fields->Append(kRpcErrorCode, std::to_string(call.status().code()));
  if (call.never_started()) fields->Append(kRpcNeverStarted, "1");
}

// For ServerCall::CountedCode. A filter that answers with a redirect, say, has seen no failure.
inline int CodeToCount(const Status& status, const HttpExchange& exchange) {
  if (status.ok()) return 0;
  const HttpResponse* answer = exchange.filter_answer();
  return answer && answer->status() < HttpStatus::BadRequest ? 0 : status.code();
}

}  // namespace flare::internal
