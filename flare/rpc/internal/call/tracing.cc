#include "flare/rpc/internal/call/tracing.h"

#include <fmt/core.h>

#include <algorithm>
#include <random>
#include <utility>

#include "flare/base/internal/thread_local.h"
#include "flare/fiber/internal/context/locals.h"

namespace flare {
namespace {

constexpr std::string_view kParent = "traceparent";
constexpr std::string_view kState = "tracestate";
constexpr size_t kMaxStateBytes = 512;  // What the standard asks to be passed on.

internal::LocalKey trace_key;

// A context never changes once other fibers can see it: each has a branch of its own.
void EnterTrace(TraceContext context) {
  internal::FiberLocals::Current().BeginBranch().Get<TraceContext>(trace_key.Get()) =
      std::move(context);
}

std::function<void(const Span&)>& SpanHook() {
  static auto& hook = *new std::function<void(const Span&)>;
  return hook;
}

FLARE_INTERNAL_OPAQUE std::string RandomId() {
  thread_local std::mt19937_64 random = [] {
    std::random_device device;
    std::seed_seq seed{device(), device(), device(), device()};
    return std::mt19937_64(seed);
  }();
  return fmt::format("{:016x}", std::uniform_int_distribution<uint64_t>(1)(random));
}

bool IsHex(std::string_view text) {
  return text.find_first_not_of("0123456789abcdef") == std::string_view::npos;
}

bool IsId(std::string_view text) {
  return IsHex(text) && text.find_first_not_of('0') != std::string_view::npos;
}

// "00-<32 digits>-<16 digits>-<flags>". A later version may add fields.
std::optional<TraceContext> ParseParent(std::string_view text) {
  constexpr size_t kSize = 55;
  if (text.size() < kSize || text[2] != '-' || text[35] != '-' || text[52] != '-') return {};
  const std::string_view version = text.substr(0, 2);
  const std::string_view flags = text.substr(53, 2);
  if (!IsHex(version) || version == "ff" || !IsHex(flags)) return {};
  if (text.size() > kSize && (version == "00" || text[kSize] != '-')) return {};
  TraceContext context;
  context.trace_id = text.substr(3, 32);
  context.span_id = text.substr(36, 16);
  context.sampled = std::string_view("13579bdf").find(flags[1]) != std::string_view::npos;
  if (!IsId(context.trace_id) || !IsId(context.span_id)) return {};
  return context;
}

bool IsPlainText(std::string_view text) {
  return std::all_of(text.begin(), text.end(), [](char c) { return c >= ' ' && c <= '~'; });
}

}  // namespace

const TraceContext& GetCurrentTrace() {
  static const auto& none = *new TraceContext;
  const internal::FiberContext* fiber = internal::CurrentFiber();
  if (fiber && !fiber->locals) return none;
  internal::LocalValues* values = internal::FiberLocals::Current().branch_values();
  const TraceContext* context = values ? values->TryGet<TraceContext>(trace_key.Get()) : nullptr;
  return context ? *context : none;
}

void StartTrace(bool sampled) { EnterTrace({RandomId() + RandomId(), RandomId(), sampled, ""}); }

void SetSpanHook(std::function<void(const Span&)> hook) { SpanHook() = std::move(hook); }

namespace internal {

std::optional<TraceContext> ReadTraceContext(const HttpHeaders& headers) {
  if (!headers.TryGet(kParent)) return {};
  const auto parents = headers.TryGetMultiple(kParent);
  std::optional<TraceContext> context =
      parents.size() == 1 ? ParseParent(parents[0]) : std::nullopt;
  if (!context) return {};
  for (const std::string_view state : headers.TryGetMultiple(kState)) {
    context->state.append(context->state.empty() ? "" : ",").append(state);
  }
  // It goes out with every onward call, which a peer's bad one must not fail.
  if (context->state.size() > kMaxStateBytes || !IsPlainText(context->state)) context->state = "";
  return context;
}

void WriteTraceContext(const TraceContext& context, HttpHeaders* headers) {
  if (headers->TryGet(kParent)) return;
  headers->Set(kParent,
               fmt::format("00-{}-{}-0{:d}", context.trace_id, context.span_id, context.sampled));
  if (!context.state.empty()) headers->Set(kState, context.state);
}

bool IsOnlyTraceContext(const HttpHeaders& headers) {
  return std::all_of(headers.begin(), headers.end(), [](const HttpHeaders::Field& field) {
    return field.name == kParent || field.name == kState;
  });
}

TracedCall::TracedCall(TraceContext parent) : context_(std::move(parent)) {
  if (context_.sampled && SpanHook()) parent_span_id_ = std::exchange(context_.span_id, RandomId());
}

std::unique_ptr<TracedCall> JoinTrace(const HttpHeaders& headers) {
  std::optional<TraceContext> parent = ReadTraceContext(headers);
  if (!parent) return nullptr;
  auto traced = std::make_unique<TracedCall>(std::move(*parent));
  EnterTrace(traced->context());
  return traced;
}

void TracedCall::End(Span::Kind kind, std::string_view method, SteadyTime start,
                     const Status& status) const {
  if (parent_span_id_.empty()) return;
  const Duration duration = ReadSteadyClock() - start;
  SpanHook()({.kind = kind,
              .method = method,
              .context = context_,
              .parent_span_id = parent_span_id_,
              .start = std::chrono::system_clock::now() - duration,
              .duration = duration,
              .status = status});
}

}  // namespace internal
}  // namespace flare
