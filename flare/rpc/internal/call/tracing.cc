#include "flare/rpc/internal/call/tracing.h"

#include <fmt/core.h>

#include <algorithm>
#include <charconv>
#include <cmath>
#include <functional>
#include <optional>
#include <random>
#include <utility>

#include "flare/base/internal/text.h"
#include "flare/base/internal/thread_local.h"
#include "flare/fiber/internal/context/locals.h"
#include "flare/rpc/internal/call/call_metrics.h"
#include "flare/rpc/internal/call/google_code.h"

namespace flare::internal {
namespace {

constexpr size_t kMaxAttributes = 128;
constexpr size_t kMaxTextBytes = 4096;
constexpr std::string_view kErrorType = "error.type";

constinit LocalKey span_key;
constinit std::atomic<SpanExporter*> the_exporter{nullptr};

std::function<void(const Span&)>& Hook() {
  static auto& hook = *new std::function<void(const Span&)>;
  return hook;
}

SpanExporter* Exporter() { return the_exporter.load(std::memory_order_acquire); }

bool SpansAreWanted() { return Exporter() || Hook(); }

FLARE_INTERNAL_OPAQUE uint64_t RandomId() {
  thread_local std::mt19937_64 random = [] {
    std::random_device device;
    std::seed_seq seed{device(), device(), device(), device()};
    return std::mt19937_64(seed);
  }();
  return std::uniform_int_distribution<uint64_t>(1)(random);
}

std::string NewSpanId() { return fmt::format("{:016x}", RandomId()); }

std::string NewTraceId() { return fmt::format("{:016x}{:016x}", RandomId(), RandomId()); }

RefPtr<OpenSpan> RecordBelow(TraceContext context) {
  std::string parent_span_id = std::exchange(context.span_id, NewSpanId());
  return MakeRef<OpenSpan>(std::move(context), std::move(parent_span_id), /*recording=*/true);
}

// One that is not sampled has ids all the same. They tell the services behind this one not to
// decide again, and they tie log lines together.
RefPtr<OpenSpan> NewRootBy(const Sampler& sampler) {
  TraceContext context{NewTraceId(), NewSpanId(), false, ""};
  const bool sampled = context.sampled = sampler.Samples(context.trace_id);
  return MakeRef<OpenSpan>(std::move(context), "", sampled);
}

OpenSpan* SpanOf(FiberLocals* locals) {
  LocalValues* values = locals ? locals->branch_values() : nullptr;
  const auto* span = values ? values->TryGet<RefPtr<OpenSpan>>(span_key.Get()) : nullptr;
  return span ? span->get() : nullptr;
}

}  // namespace

OpenSpan::OpenSpan(TraceContext context, std::string parent_span_id, bool recording)
    : context_(std::move(context)),
      parent_span_id_(std::move(parent_span_id)),
      recording_(recording) {}

RefPtr<OpenSpan> OpenSpan::NewChild() {
  has_children_.store(true, std::memory_order_relaxed);
  return RecordBelow(context_);
}

void OpenSpan::SetName(std::string_view name) {
  const std::lock_guard lock(mutex_);
  name_ = Truncate(name, kMaxTextBytes);
}

Span::Attribute* OpenSpan::Find(std::string_view key) {
  const auto found = std::find_if(attributes_.begin(), attributes_.end(),
                                  [&](const Span::Attribute& each) { return each.key == key; });
  return found == attributes_.end() ? nullptr : &*found;
}

void OpenSpan::Set(std::string_view key, Span::Attribute::Value value) {
  key = Truncate(key, kMaxTextBytes);
  if (const auto* text = std::get_if<std::string>(&value); text && text->size() > kMaxTextBytes) {
    value = std::string(Truncate(*text, kMaxTextBytes));
  }
  const std::lock_guard lock(mutex_);
  if (Span::Attribute* present = Find(key)) {
    present->value = std::move(value);
  } else if (attributes_.size() < kMaxAttributes) {
    if (attributes_.empty()) attributes_.reserve(8);  // A call has about so many.
    attributes_.push_back({std::string(key), std::move(value)});
  }
}

// Beyond the limit if need be, or a span that is full could not fail.
void OpenSpan::SetError(std::string_view type) {
  const std::lock_guard lock(mutex_);
  if (!Find(kErrorType)) attributes_.push_back({std::string(kErrorType), std::string(type)});
}

bool OpenSpan::has_error() {
  const std::lock_guard lock(mutex_);
  return Find(kErrorType) != nullptr;
}

void OpenSpan::End(Span::Kind kind, std::string_view method, SteadyTime start,
                   const Status& status) {
  if (!recording_) return;
  std::unique_lock lock(mutex_);
  const std::string name = std::move(name_);
  const std::vector<Span::Attribute> attributes = std::move(attributes_);
  lock.unlock();

  const Duration duration = ReadSteadyClock() - start;
  const Span span{.kind = kind,
                  .name = name.empty() ? method : name,
                  .method = method.empty() ? name : method,
                  .context = context_,
                  .parent_span_id = parent_span_id_,
                  .start = std::chrono::system_clock::now() - duration,
                  .duration = duration,
                  .status = status,
                  .attributes = attributes};
  if (SpanExporter* exporter = Exporter()) exporter->Export(span);
  if (Hook()) Hook()(span);
}

// The last 56 bits of an id are those that W3C Trace Context asks to be random.
bool Sampler::Samples(std::string_view trace_id) const {
  constexpr int kRandomBits = 56;
  const std::string_view digits = trace_id.substr(trace_id.size() - kRandomBits / 4);
  uint64_t random = 0;
  std::from_chars(digits.begin(), digits.end(), random, 16);
  return random >= static_cast<uint64_t>(std::ldexp(1 - ratio, kRandomBits));
}

void SetSpanExporter(SpanExporter* exporter) {
  the_exporter.store(exporter, std::memory_order_release);
}

bool HasSpanExporter() { return Exporter() != nullptr; }

void SetHook(std::function<void(const Span&)> hook) { Hook() = std::move(hook); }

OpenSpan* CurrentSpan() { return SpanOf(FiberLocals::IfAny()); }

// What a fiber is in never changes once other fibers can see it: each span has a branch of its own.
void EnterSpan(RefPtr<OpenSpan> span) {
  FiberLocals::Current().BeginBranch().Get<RefPtr<OpenSpan>>(span_key.Get()) = std::move(span);
}

Untraced::Untraced() : outer_(FiberLocals::Current().branch()) {
  EnterSpan(MakeRef<OpenSpan>(TraceContext(), "", /*recording=*/false));
}

Untraced::~Untraced() { FiberLocals::Current().ReturnTo(std::move(outer_)); }

bool MayBeTraced() { return CurrentSpan() || Exporter(); }

RefPtr<OpenSpan> NewRootSpan(bool sampled) { return NewRootBy({.ratio = sampled ? 1.0 : 0.0}); }

RefPtr<OpenSpan> NewSpan() {
  if (!SpansAreWanted()) return nullptr;
  if (OpenSpan* parent = CurrentSpan()) {
    return parent->context().sampled ? parent->NewChild() : nullptr;
  }
  const SpanExporter* exporter = Exporter();
  return exporter ? NewRootBy(exporter->sampler()) : nullptr;
}

RefPtr<OpenSpan> NewServerSpan(const HttpHeaders& fields, bool may_be_root) {
  const SpanExporter* exporter = Exporter();
  if (fields.contains(kTraceParent)) {
    if (std::optional<TraceContext> parent = ReadTraceContext(fields)) {
      if (exporter && !exporter->sampler().follows_parent) {
        parent->sampled = exporter->sampler().Samples(parent->trace_id);
      }
      if (parent->sampled && SpansAreWanted()) return RecordBelow(std::move(*parent));
      return MakeRef<OpenSpan>(std::move(*parent), "", /*recording=*/false);
    }
  }
  return exporter && may_be_root ? NewRootBy(exporter->sampler()) : nullptr;
}

void DescribeRpc(OpenSpan& span, std::string_view protocol, std::string_view method, int code) {
  std::string name(method);
  if (const size_t dot = name.rfind('.'); dot != std::string::npos) name[dot] = '/';
  span.SetName(name);
  span.SetAttribute("rpc.system.name", protocol);
  span.SetAttribute("rpc.method", name);
  span.SetAttribute("rpc.response.status_code", protocol.starts_with("grpc")
                                                    ? std::string(GoogleNameOf(code))
                                                    : NameOfStatus(code));
}

void DescribeAddress(OpenSpan& span, std::string_view role, std::string_view address) {
  const size_t colon = address.rfind(':');
  if (colon != std::string_view::npos && address.find_first_of(",/@") == std::string_view::npos) {
    if (const auto port = ParseDecimal<uint16_t>(address.substr(colon + 1))) {
      span.SetAttribute(fmt::format("{}.port", role), *port);
      address = Trim(address.substr(0, colon), [](char c) { return c == '[' || c == ']'; });
    }
  }
  span.SetAttribute(fmt::format("{}.address", role), address);
}

}  // namespace flare::internal
