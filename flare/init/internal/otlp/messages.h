// The messages of OTLP's trace service. They are written by hand, so that a program may link
// OpenTelemetry's own generated code too.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>

#include "flare/init/internal/otlp/settings.h"
#include "flare/rpc/trace.h"

namespace flare::internal {

// A Span message. Text that is not UTF-8 is escaped, as a collector would refuse the whole batch.
std::string EncodeOtlpSpan(const Span& span);

// An ExportTraceServiceRequest with those.
std::string EncodeOtlpRequest(const TextByName& resource, std::span<const std::string> spans);

// What an ExportTraceServiceResponse says. `why` points into it.
struct OtlpRejection {
  uint64_t spans = 0;
  std::string_view why;
};
OtlpRejection DecodeOtlpResponse(std::string_view response);

}  // namespace flare::internal
