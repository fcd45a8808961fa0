#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "flare/base/chrono.h"
#include "flare/http/headers.h"
#include "flare/rpc/trace.h"

namespace flare::internal {

class ServerCall;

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

// While it lives on a call's fiber, that is in the trace which `headers` name, if they name one.
class ServerTrace {
 public:
  ServerTrace(ServerCall& call, const HttpHeaders& headers) : call_(call) {
    if (!headers.empty()) Begin(headers);
  }
  ~ServerTrace() {
    if (traced_) End();
  }
  ServerTrace(const ServerTrace&) = delete;
  ServerTrace& operator=(const ServerTrace&) = delete;

 private:
  void Begin(const HttpHeaders& headers);
  void End();

  ServerCall& call_;
  std::unique_ptr<TracedCall> traced_;
};

}  // namespace flare::internal
