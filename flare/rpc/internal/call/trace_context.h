// W3C Trace Context on the wire: the fields `traceparent` and `tracestate`.
#pragma once

#include <optional>
#include <string_view>

#include "flare/http/headers.h"
#include "flare/rpc/trace.h"

namespace flare::internal {

inline constexpr std::string_view kTraceParent = "traceparent";

// Empty unless there is one valid `traceparent`.
std::optional<TraceContext> ReadTraceContext(const HttpHeaders& headers);

// Leaves a `traceparent` that is there alone.
void WriteTraceContext(const TraceContext& context, HttpHeaders* headers);

bool IsOnlyTraceContext(const HttpHeaders& headers);

}  // namespace flare::internal
