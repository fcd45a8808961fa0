// What OpenTelemetry's environment variables ask of the exporter. docs/reference/tracing.md lists
// them.
#pragma once

#include <chrono>
#include <cstddef>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "flare/http/headers.h"
#include "flare/io/tls.h"
#include "flare/rpc/internal/call/tracing.h"

namespace flare::internal {

using TextByName = std::map<std::string, std::string, std::less<>>;

// The defaults are those of OpenTelemetry's specification.
struct OtlpSettings {
  std::string url;
  HttpHeaders headers;
  TlsClientOptions tls;
  bool gzip = false;
  TextByName resource;
  Sampler sampler;

  size_t queue_size = 2048;
  size_t batch_size = 512;  // At most queue_size.
  std::chrono::milliseconds delay{5000};
  std::chrono::milliseconds request_timeout{10'000};
  std::chrono::milliseconds batch_timeout{30'000};  // For all of its requests.
};

// The variables of this process whose names begin with OTEL_.
TextByName ReadOtelVariables();

// Empty unless they ask for spans to be exported. A value that is wrong or not supported is treated
// as unset, as the specification demands, and gets a line in `warnings`. That quotes no secret.
std::optional<OtlpSettings> ParseOtlpSettings(TextByName variables,
                                              std::vector<std::string>* warnings);

}  // namespace flare::internal
