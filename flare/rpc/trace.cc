#include "flare/rpc/trace.h"

#include <exception>
#include <memory>
#include <optional>
#include <utility>

#include "flare/fiber/internal/context/locals.h"
#include "flare/rpc/internal/call/call_metrics.h"
#include "flare/rpc/internal/call/tracing.h"

namespace flare {
namespace {

using internal::FiberLocals;
using internal::OpenSpan;
using internal::RefPtr;

// The root of a trace that was started outside a call. It is a local of the fiber that did that.
class OwnRoot {
 public:
  explicit OwnRoot(RefPtr<OpenSpan> span) : span_(std::move(span)) {}
  ~OwnRoot() { span_->End(Span::Kind::kInternal, "trace", start_, {}); }
  OwnRoot(const OwnRoot&) = delete;
  OwnRoot& operator=(const OwnRoot&) = delete;

  static std::optional<OwnRoot>& OfCaller() {
    static constinit internal::LocalKey key;
    return FiberLocals::Current().values().Get<std::optional<OwnRoot>>(key.Get());
  }

 private:
  const RefPtr<OpenSpan> span_;
  const SteadyTime start_ = ReadSteadyClock();
};

}  // namespace

const TraceContext& GetCurrentTrace() {
  static const auto& none = *new TraceContext;
  const OpenSpan* span = internal::CurrentSpan();
  return span ? span->context() : none;
}

void StartTrace(bool sampled) {
  const RefPtr<OpenSpan> root = internal::NewRootSpan(sampled);
  const internal::FiberContext* fiber = internal::CurrentFiber();
  auto* call = dynamic_cast<internal::TracedCall*>(fiber ? fiber->call : nullptr);
  if (!call || !call->MoveTo(*root)) OwnRoot::OfCaller().emplace(root);
  internal::EnterSpan(root);
}

void SetSpanHook(std::function<void(const Span&)> hook) { internal::SetHook(std::move(hook)); }

struct ScopedSpan::State {
  RefPtr<OpenSpan> span;
  RefPtr<internal::Execution> outer;  // The branch that the caller was in.
  Span::Kind kind;
  SteadyTime start;
  int exceptions;
  Status status = {};
};

void ScopedSpan::Begin(std::string_view name, Span::Kind kind) {
  const RefPtr<OpenSpan> span = internal::NewSpan();
  if (!span) return;
  state_ = new State{.span = span,
                     .outer = FiberLocals::Current().branch(),
                     .kind = kind,
                     .start = span->recording() ? ReadSteadyClock() : SteadyTime(),
                     .exceptions = std::uncaught_exceptions()};
  internal::EnterSpan(span);
  if (!span->recording()) return;
  recorded_ = span.get();
  span->SetName(name);
}

void ScopedSpan::SetStatus(const Status& status) {
  if (recorded_) state_->status = status;
}

void ScopedSpan::End() {
  const std::unique_ptr<State> state(state_);
  // If the caller has started a trace meanwhile, it stays in that.
  if (internal::CurrentSpan() == state->span.get()) {
    FiberLocals::Current().ReturnTo(std::move(state->outer));
  }
  if (!recorded_) return;
  if (!state->status.ok()) recorded_->SetError(internal::NameOfStatus(state->status.code()));
  if (std::uncaught_exceptions() > state->exceptions) recorded_->SetError("exception");
  recorded_->End(state->kind, "", state->start, state->status);
}

namespace internal {

OpenSpan* RecordingSpan() {
  OpenSpan* span = CurrentSpan();
  return span && span->recording() ? span : nullptr;
}

void SetAttribute(OpenSpan& span, std::string_view key, Span::Attribute::Value value) {
  span.Set(key, std::move(value));
}

void EndOwnTrace() { OwnRoot::OfCaller().reset(); }

}  // namespace internal
}  // namespace flare
