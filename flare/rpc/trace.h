// Traces, with W3C Trace Context. A trace that comes in with a call follows the call's fiber, and
// the fibers that it starts, and goes out with the calls that they make. A call without one pays
// nothing. Under Start, the OTEL_* variables have traces begun and exported: see
// docs/reference/tracing.md.
#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <string_view>
#include <type_traits>
#include <variant>

#include "flare/base/status.h"

namespace flare {

// Ids are in lower-case hexadecimal, as on the wire.
struct TraceContext {
  std::string trace_id;
  std::string span_id;
  bool sampled = false;
  std::string state;  // The `tracestate` field, which is passed on as it came.
};

// The trace that the caller is part of. Its ids are empty if there is none. The reference lasts
// until the caller ends, starts another trace, or leaves the ScopedSpan that it is in.
const TraceContext& GetCurrentTrace();

// Moves the caller, and the fibers that it starts from now on, to a new trace, whatever the sampler
// would say. Other fibers stay where they are. In a handler or an interceptor, the call's own span
// is the root. Elsewhere, the root lasts until the caller ends or starts another trace.
void StartTrace(bool sampled = true);

// A finished piece of work in a sampled trace. The references last only while the hook runs.
struct Span {
  enum class Kind { kServer, kClient, kInternal };

  struct Attribute {
    using Value = std::variant<std::string, int64_t, double, bool>;

    std::string key;
    Value value;
  };

  Kind kind;
  std::string_view name;    // By OpenTelemetry's conventions, like "pkg.Service/Method".
  std::string_view method;  // Of a call, as its metrics have it. Of other work, its name.
  const TraceContext& context;
  std::string_view parent_span_id;  // Empty for a root.
  std::chrono::system_clock::time_point start;
  std::chrono::nanoseconds duration;
  const Status& status;
  std::span<const Attribute> attributes;  // "error.type" is among them if it counts as an error.
};

// Has `hook` called with every span as it ends, on the span's fiber, and by many at once. It should
// be quick, and must not throw. Without a hook or an exporter there are no spans, and a context
// goes out as it came in. Set it while no call is in flight.
void SetSpanHook(std::function<void(const Span&)> hook);

namespace internal {

class OpenSpan;

// The caller's innermost span, if that is being recorded.
OpenSpan* RecordingSpan();
void SetAttribute(OpenSpan& span, std::string_view key, Span::Attribute::Value value);

template <class T>
Span::Attribute::Value ToAttributeValue(const T& value) {
  if constexpr (std::is_same_v<T, bool>) {
    return value;
  } else if constexpr (std::is_integral_v<T>) {
    return static_cast<int64_t>(value);
  } else if constexpr (std::is_floating_point_v<T>) {
    return static_cast<double>(value);
  } else {
    return std::string(value);
  }
}

}  // namespace internal

// Describes the caller's innermost span, which in a handler is that of the call. `value` is text, a
// number or a bool, and replaces an earlier one. A span keeps 128 keys, and 4 KiB of each text.
template <class T>
void SetSpanAttribute(std::string_view key, const T& value) {
  if (internal::OpenSpan* span = internal::RecordingSpan()) {
    internal::SetAttribute(*span, key, internal::ToAttributeValue(value));
  }
}

// A span for the rest of a scope. It is a child of the caller's span, and the parent of the spans,
// calls and fibers that the caller starts meanwhile. Outside any trace it begins one, if there is
// an exporter. Where nothing is recorded it copies nothing, and reads no clock.
//
//   flare::ScopedSpan span("price the cart");
//   span.SetAttribute("cart.items", cart.size());
//
// Destroy it on the fiber or thread that made it. One that an exception ends counts as an error.
class [[nodiscard]] ScopedSpan {
 public:
  explicit ScopedSpan(std::string_view name, Span::Kind kind = Span::Kind::kInternal) {
    Begin(name, kind);
  }
  ~ScopedSpan() {
    if (state_) End();
  }
  ScopedSpan(const ScopedSpan&) = delete;
  ScopedSpan& operator=(const ScopedSpan&) = delete;

  // If not, the setters do nothing. Ask before working out a value that is dear.
  bool recording() const { return recorded_ != nullptr; }

  // As SetSpanAttribute.
  template <class T>
  void SetAttribute(std::string_view key, const T& value) {
    if (recorded_) internal::SetAttribute(*recorded_, key, internal::ToAttributeValue(value));
  }
  // A failure makes it an error, whose "error.type" names the code unless that has been set.
  void SetStatus(const Status& status);

 private:
  struct State;

  void Begin(std::string_view name, Span::Kind kind);
  void End();

  State* state_ = nullptr;
  internal::OpenSpan* recorded_ = nullptr;
};

}  // namespace flare
