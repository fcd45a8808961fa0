// Spans while they last: how they begin, which one a fiber is in, and where they go when they end.
#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <mutex>
#include <string>
#include <string_view>
#include <vector>

#include "flare/base/chrono.h"
#include "flare/base/internal/ref_ptr.h"
#include "flare/fiber/internal/context/call_scope.h"
#include "flare/rpc/internal/call/trace_context.h"  // IWYU pragma: export
#include "flare/rpc/trace.h"

namespace flare::internal {

struct Execution;

// A place in a trace. One that is not recording only carries a context along. The fibers that are
// in it share it, so it is thread-safe.
class OpenSpan final : public RefCounted<OpenSpan> {
 public:
  OpenSpan(TraceContext context, std::string parent_span_id, bool recording);

  const TraceContext& context() const { return context_; }
  bool recording() const { return recording_; }

  // A recording span below this one.
  RefPtr<OpenSpan> NewChild();
  bool has_children() const { return has_children_.load(std::memory_order_relaxed); }

  // These have no effect once it has ended.
  void SetName(std::string_view name);
  template <class T>
  void SetAttribute(std::string_view key, const T& value) {
    Set(key, ToAttributeValue(value));
  }
  void Set(std::string_view key, Span::Attribute::Value value);
  // Makes it count as an error. The first `type` stays.
  void SetError(std::string_view type);
  bool has_error();

  // Hands it to the hook and the exporter, if it is recording. At most once. `method` is also its
  // name, unless that has been set.
  void End(Span::Kind kind, std::string_view method, SteadyTime start, const Status& status);

 private:
  Span::Attribute* Find(std::string_view key);

  const TraceContext context_;
  const std::string parent_span_id_;
  const bool recording_;
  std::atomic<bool> has_children_{false};

  std::mutex mutex_;
  std::string name_;
  std::vector<Span::Attribute> attributes_;
};

// Decides by a trace's id, so that services with the same ratio keep the same traces.
struct Sampler {
  bool Samples(std::string_view trace_id) const;

  double ratio = 1;
  bool follows_parent = true;  // The ratio is then only for the traces that begin here.
};

// With one of these, work that is in no trace begins one.
class SpanExporter {
 public:
  virtual const Sampler& sampler() const = 0;
  // Never waits. Any thread may call it.
  virtual void Export(const Span& span) = 0;

 protected:
  ~SpanExporter() = default;
};

// May be null. It must last for ever, as a span may be ending while it is replaced.
void SetSpanExporter(SpanExporter* exporter);
bool HasSpanExporter();
void SetHook(std::function<void(const Span&)> hook);

// The caller's innermost span. Null if it is in no trace.
OpenSpan* CurrentSpan();
// Puts the caller, and the fibers that it starts from now on, in `span`.
void EnterSpan(RefPtr<OpenSpan> span);

// For the framework's own work: while it lives, the caller is in no trace, and begins none.
class Untraced {
 public:
  Untraced();
  ~Untraced();
  Untraced(const Untraced&) = delete;
  Untraced& operator=(const Untraced&) = delete;

 private:
  RefPtr<Execution> outer_;
};

// Ends the root that StartTrace has made for the caller outside a call, if there is one.
void EndOwnTrace();

RefPtr<OpenSpan> NewRootSpan(bool sampled);
// Whether NewSpan might return one, or the caller has a context to pass on.
bool MayBeTraced();
// For work that the caller is about to do: a child of its span, or else a root. Null if the work
// needs no span of its own.
RefPtr<OpenSpan> NewSpan();
// For a call that has come with `fields`, and `may_be_root` if they name no trace. Null if it is
// in no trace.
RefPtr<OpenSpan> NewServerSpan(const HttpHeaders& fields, bool may_be_root);

// What a server's call is to StartTrace, which finds it as FiberContext::call.
class TracedCall : public CallScopeSource {
 public:
  // Makes `root` the span of the call. Returns false if that has ended.
  virtual bool MoveTo(OpenSpan& root) = 0;

 protected:
  ~TracedCall() = default;
};

// These name a span and give it attributes, as OpenTelemetry's semantic conventions say.

// `method` is like "pkg.Service.Method".
void DescribeRpc(OpenSpan& span, std::string_view protocol, std::string_view method, int code);
// `address` is "host:port", or any other name. `role` is the first part of the keys.
void DescribeAddress(OpenSpan& span, std::string_view role, std::string_view address);

}  // namespace flare::internal
