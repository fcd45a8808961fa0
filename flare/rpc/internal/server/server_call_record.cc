// What a call leaves behind, other than its metrics: its span, its line in the access log, and its
// row among the recent calls. Most calls leave none of these, and never come here.
#include <algorithm>
#include <string>
#include <utility>

#include "flare/rpc/internal/call/call_metrics.h"
#include "flare/rpc/internal/call/tracing.h"
#include "flare/rpc/internal/server/access_log.h"
#include "flare/rpc/internal/server/http_call.h"
#include "flare/rpc/internal/server/recent_calls.h"
#include "flare/rpc/internal/server/server_call.h"
#include "flare/rpc/internal/server/server_connection.h"
#include "flare/rpc/internal/server/server_core.h"

namespace flare::internal {
namespace {

// A route's method is named "HTTP /path".
void DescribeHttp(OpenSpan& span, const HttpSummary& http, std::string_view method) {
  std::string name(http.verb);
  if (const size_t slash = method.find('/'); slash != std::string_view::npos) {
    name.append(" ").append(method.substr(slash));
    span.SetAttribute("http.route", method.substr(slash));
  }
  span.SetName(name);
  span.SetAttribute("http.request.method", http.verb);
  span.SetAttribute("url.path", http.path);
  span.SetAttribute("http.response.status_code", http.status);
}

// As in HTTP, a server's span is no error if the fault is its caller's.
bool IsServersFault(int code) {
  return code != 0 && code != rpc::STATUS_CANCELLED &&
         HttpStatusOfFailure(code) >= HttpStatus::InternalServerError;
}

}  // namespace

std::string_view ServerCall::protocol() const { return connection_.protocol_name(); }

void ServerCall::BeginRecord() {
  recorded_ = connection_.server().access_log() != nullptr;
  // Probes and scrapes would crowd out the traces that somebody wants.
  const bool builtin = method_->limits().exempt || method_->is_probe();
  RefPtr<OpenSpan> span = NewServerSpan(headers(), /*may_be_root=*/!builtin);
  if (!span) return;
  EnterSpan(span);
  span_ = span.Release();
  recorded_ = true;
}

// The span that it had is dropped, unless others hang from that.
bool ServerCall::MoveTo(OpenSpan& root) {
  if (replied()) return false;
  root.Ref();
  const auto before = RefPtr<OpenSpan>::Adopt(std::exchange(span_, &root));
  if (before && before->has_children()) EndSpan(*before, Status());
  recorded_ = true;
  return true;
}

void ServerCall::EndSpan(OpenSpan& span, const Status& status) {
  if (!span.recording()) return;
  if (const std::optional<HttpSummary> http = SummarizeHttp()) {
    DescribeHttp(span, *http, method_->name());
    if (status.ok() && http->status >= 500) span.SetError(std::to_string(http->status));
  } else {
    DescribeRpc(span, protocol(), method_->name(), status.code());
  }
  DescribeAddress(span, "network.peer", connection_.peer().ToString());
  if (IsServersFault(status.code())) span.SetError(NameOfStatus(status.code()));
  span.End(Span::Kind::kServer, method_->name(), controller_.received_, status);
}

void ServerCall::Record(int code, SteadyTime now, size_t reply_bytes) {
  const std::string_view method = method_ ? method_->name() : kUnknownMethod;
  const auto span = RefPtr<OpenSpan>::Adopt(std::exchange(span_, nullptr));
  // A call that never started has joined no trace, but it may have named one.
  const std::optional<TraceContext> named = has_run() ? std::nullopt : ReadTraceContext(headers());
  const TraceContext* trace = span ? &span->context() : named ? &*named : nullptr;
  const std::string_view trace_id = trace ? trace->trace_id : std::string_view();
  const Duration latency = now - controller_.received_;
  const Duration queue_wait = std::min(started_, now) - controller_.received_;

  if (code != 0 || latency >= kSlowCall) {
    NoteRecentCall({.ended = now,
                    .method = method,
                    .peer = connection_.peer(),
                    .queue_wait = queue_wait,
                    .handler = latency - queue_wait,
                    .code = code,
                    .text = ReportedStatus().message(),
                    .trace_id = std::string(trace_id)});
  }
  if (AccessLog* log = connection_.server().access_log()) {
    const std::optional<HttpSummary> http = SummarizeHttp();
    log->Add({.peer = connection_.peer(),
              .protocol = http ? "http" : protocol(),
              .method = method,
              .code = code,
              .latency = latency,
              .queue_wait = queue_wait,
              .reply_bytes = AsStreaming() ? std::nullopt : std::optional(reply_bytes),
              .http = http,
              .principal = controller_.GetPrincipal(),
              .trace_id = trace_id});
  }
  if (span && span->recording()) EndSpan(*span, ReportedStatus());
}

}  // namespace flare::internal
