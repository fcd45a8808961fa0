// W3C Trace Context. A trace that comes in with a call follows the call's fiber, and the fibers
// that it starts, and goes out with the calls that they make. A call without one pays nothing.
#pragma once

#include <chrono>
#include <functional>
#include <string>
#include <string_view>

#include "flare/base/status.h"

namespace flare {

// Ids are in lower-case hexadecimal, as on the wire.
struct TraceContext {
  std::string trace_id;
  std::string span_id;
  bool sampled = false;
  std::string state;  // The `tracestate` field, which is passed on as it came.
};

// The trace that the caller is part of. Its ids are empty if there is none, which suits a log line:
//   FLARE_LOG_INFO("trace={} charging the card", flare::GetCurrentTrace().trace_id);
// The reference lasts until the caller ends or starts another trace.
const TraceContext& GetCurrentTrace();

// Makes the caller, and the fibers that it starts from now on, the root of a new trace. Other
// fibers stay in the trace that they are in.
void StartTrace(bool sampled = true);

// One call of a sampled trace, as one side saw it. The references last only while the hook runs.
struct Span {
  enum class Kind { kServer, kClient };

  Kind kind;
  std::string_view method;
  const TraceContext& context;
  std::string_view parent_span_id;
  std::chrono::system_clock::time_point start;
  std::chrono::nanoseconds duration;
  const Status& status;
};

// Has `hook` called with every span as it ends, on the call's fiber, and by many at once. It should
// queue the span for an exporter, and must not throw. Without a hook there are no spans, and a
// context goes out as it came in. Set it while no call is in flight.
void SetSpanHook(std::function<void(const Span&)> hook);

}  // namespace flare
