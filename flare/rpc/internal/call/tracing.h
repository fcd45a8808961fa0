#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "flare/base/chrono.h"
#include "flare/http/headers.h"
#include "flare/rpc/trace.h"

namespace flare::internal {

// Empty unless there is one valid `traceparent`.
std::optional<TraceContext> ReadTraceContext(const HttpHeaders& headers);

// Leaves a `traceparent` that is there alone.
void WriteTraceContext(const TraceContext& context, HttpHeaders* headers);

bool IsOnlyTraceContext(const HttpHeaders& headers);

// A call that is part of a trace. If there is a hook, it has a span of its own.
class TracedCall {
 public:
  explicit TracedCall(TraceContext parent);

  const TraceContext& context() const { return context_; }

  void End(Span::Kind kind, std::string_view method, SteadyTime start, const Status& status) const;

 private:
  TraceContext context_;
  std::string parent_span_id_;  // Empty if it has no span.
};

// Has the calling fiber join the trace that a request's `headers` name. Null if they name none.
std::unique_ptr<TracedCall> JoinTrace(const HttpHeaders& headers);

}  // namespace flare::internal
