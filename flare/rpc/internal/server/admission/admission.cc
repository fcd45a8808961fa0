#include "flare/rpc/internal/server/admission/admission.h"

#include <fmt/core.h>

#include <algorithm>
#include <cstdint>
#include <memory>
#include <utility>

#include "flare/base/logging.h"
#include "flare/fiber/internal/context/stack_allocator.h"
#include "flare/fiber/internal/sched/current.h"
#include "flare/fiber/internal/sched/scheduler.h"
#include "flare/rpc/status_code.h"

namespace flare::internal {
namespace {

// Smaller requests are not counted: the limit on calls bounds them, and so spares them the cost.
constexpr size_t kMinCountedBytes = 1024;
constexpr size_t kPacketSlackBytes = size_t{1} << 20;  // For a head, and a read that goes beyond.

// No budget counts the requests of built-in pages and methods, and anybody may send one.
constexpr size_t kMaxExemptBytes = size_t{128} * 1024;

size_t Limit(size_t option) { return option == 0 ? kNoLimit : std::min(option, kNoLimit); }

Duration Limit(Duration option) { return option <= Duration{} ? Duration::max() : option; }

// Requests and bytes in transit have half each, so that a long queue of calls is answered with
// refusals, and costs no connection its buffer.
size_t HalfOfBytes(const Server::Options& options) {
  return std::max(Limit(options.max_buffered_bytes) / 2,
                  Limit(options.maximum_packet_size) + kPacketSlackBytes);
}

Status JudgeExempt(const Method& method, size_t bytes) {
  if (bytes <= kMaxExemptBytes) return {};
  return Status(rpc::STATUS_RESOURCE_EXHAUSTED,
                fmt::format("a request to the built-in {} may take {} bytes, also once parsed",
                            method.name(), kMaxExemptBytes));
}

int64_t Milliseconds(Duration time) {
  return std::chrono::duration_cast<std::chrono::milliseconds>(time).count();
}

}  // namespace

Status Overloaded(std::string why) {
  FLARE_LOG_WARNING_EVERY_SECOND("Refusing calls: {}", why);
  return Status(rpc::STATUS_OVERLOADED, std::move(why));
}

Admission::Admission(const Server::Options& options, size_t groups)
    : groups_(groups),
      stacks_(CountStacksThatFit(Scheduler::Get().stack_bytes()).value_or(kNoLimit)),
      calls_(0, groups),
      request_bytes_(HalfOfBytes(options), groups),
      transit_bytes_(HalfOfBytes(options), groups) {}

void Admission::Prepare(Method& method) const {
  method.set_load(std::make_unique<MethodLoad>(groups_));
}

void Admission::SetLimits(const LiveLimits& limits) {
  max_delay_ = Limit(limits.max_request_queueing_delay);
  shed_after_ = limits.shed_after;
  shed_target_ =
      limits.shed_after > Duration{} ? Limit(limits.shed_queueing_delay) : Duration::max();
  // A waiting call needs a stack, so a slow method must not have more than its share of those.
  calls_.SetLimit(std::clamp<size_t>(stacks_, 1, Limit(limits.max_concurrent_requests)));
}

void Admission::SetLimits(const Method& method, const MethodLimits& limits) const {
  const Duration shed_target = shed_target_;
  MethodLoad::Rules rules{
      .max_ongoing = limits.max_ongoing_requests,
      .max_queueing_delay = limits.max_queueing_delay,
      .prompt = std::min({limits.max_queueing_delay, max_delay_.load(), shed_target})};
  if (shed_target != Duration::max() && limits.automatic) {
    rules.automatic = {.queueing_delay = shed_target, .persistence = shed_after_.load()};
  }
  method.load().SetRules(rules);
}

Status Admission::Enter(const Method& method, size_t group, size_t bytes, Times times,
                        bool* capped) {
  if (method.limits().exempt) return JudgeExempt(method, bytes);
  MethodLoad& load = method.load();
  if (const SteadyTime now = TaskStartTime(); load.ReviewIsDue(now)) [[unlikely]] {
    const Seconds timeout =
        times.deadline == kNever ? Seconds::max() : Seconds(times.deadline - times.received);
    load.Review(now, timeout, calls_, request_bytes_);
  }
  if (!calls_.Take(group, 1)) {
    return Overloaded(
        fmt::format("the server has {} calls in flight (max_concurrent_requests)", calls_.limit()));
  }
  bool has_room = load.calls().HasRoom(group);
  if (has_room && load.capped()) has_room = *capped = load.ongoing().Take(group, 1);
  if (!has_room) [[unlikely]] {
    calls_.Give(group, 1);
    return NoRoomInMethod(method, group);
  }
  load.calls().Take(group, 1);
  if (bytes < kMinCountedBytes) [[likely]]
    return {};
  Status status = TakeBytes(method, group, bytes);
  if (!status.ok()) Leave(method, group, 0, *capped);
  return status;
}

Status Admission::Grow(const Method& method, size_t group, size_t bytes, size_t new_bytes) {
  if (method.limits().exempt) return JudgeExempt(method, new_bytes);
  if (new_bytes < kMinCountedBytes) return {};
  // Streams grow long after they have entered, and a slow method must get its share all the same.
  if (const SteadyTime now = TaskStartTime(); method.load().ReviewIsDue(now)) {
    method.load().Review(now, Seconds(), calls_, request_bytes_);
  }
  return TakeBytes(method, group, bytes < kMinCountedBytes ? new_bytes : new_bytes - bytes);
}

void Admission::Shrink(const Method& method, size_t group, size_t bytes, size_t new_bytes) {
  if (method.limits().exempt || bytes < kMinCountedBytes) return;
  const size_t freed = new_bytes < kMinCountedBytes ? bytes : bytes - new_bytes;
  request_bytes_.Give(group, freed);
  method.load().bytes().Give(group, freed);
}

void Admission::Leave(const Method& method, size_t group, size_t bytes, bool capped) {
  if (method.limits().exempt) return;
  calls_.Give(group, 1);
  method.load().calls().Give(group, 1);
  if (capped) method.load().ongoing().Give(group, 1);
  if (bytes < kMinCountedBytes) return;
  request_bytes_.Give(group, bytes);
  method.load().bytes().Give(group, bytes);
}

Status Admission::NoRoomInMethod(const Method& method, size_t group) {
  MethodLoad& load = method.load();
  const size_t limit = load.limit();
  const char* why = "max_ongoing_requests";
  if (limit != load.ongoing().limit()) {
    load.NoteRefusal(group);
    why = load.overloaded() ? "its automatic limit: it is overloaded"
                            : "a slow method's share of max_concurrent_requests";
  }
  return Overloaded(fmt::format("{} may have {} calls in flight ({})", method.name(), limit, why));
}

Status Admission::TakeBytes(const Method& method, size_t group, size_t bytes) {
  Allowance& own = method.load().bytes();
  if (!own.HasRoom(group)) {
    return Overloaded(fmt::format(
        "{} may have {} bytes of requests in flight (a slow method's share of max_buffered_bytes)",
        method.name(), own.limit()));
  }
  if (!request_bytes_.Take(group, bytes)) {
    return Overloaded(fmt::format(
        "{} more bytes of requests in flight would exceed {} (half of max_buffered_bytes)", bytes,
        request_bytes_.limit()));
  }
  own.Take(group, bytes);
  return {};
}

std::map<std::string_view, Admission::Usage> Admission::ReadUsage(
    std::span<Method* const> methods) {
  std::map<std::string_view, Usage> by_name;
  for (const Method* method : methods) {
    if (method->limits().exempt) continue;
    MethodLoad& load = method->load();
    // Its calls may have stopped coming, and with them its reviews.
    load.Review(ReadSteadyClock(), Seconds(), calls_, request_bytes_);
    Usage& usage = by_name[method->name()];
    usage.in_flight += load.calls().held();
    if (load.limit() < kNoLimit / 2) {  // A share of no limit is none.
      usage.limit = usage.limit.value_or(0) + load.limit();
    }
  }
  return by_name;
}

Status Admission::JudgeLongWait(const Method& method, size_t group, Times times, SteadyTime now) {
  if (method.limits().exempt) return {};
  const Duration waited = now - times.received;
  const char* limit = nullptr;
  if (waited > method.load().max_queueing_delay()) {
    limit = "over its max_queueing_delay_ms";
  } else if (waited > max_delay_.load()) {
    limit = "over max_request_queueing_delay";
  } else if (waited > shed_target_.load() && Sheds(method, group, times, now)) {
    limit = "in a standing queue (shed_queueing_delay)";
  } else {
    return {};
  }
  return Overloaded(fmt::format("{} waited {} ms, {}", method.name(), Milliseconds(waited), limit));
}

bool Admission::Sheds(const Method& method, size_t group, Times times, SteadyTime now) {
  const Duration target = shed_target_;
  if (!method.load().automatic() || target == Duration::max()) return false;
  StandingQueue& queue = method.load().queue(group);
  if (!queue.NoteLate(times.received + target, now, shed_after_)) return false;
  // A burst may take as long as its callers have said that they will wait.
  const bool spared = times.deadline != kNever && !method.load().overloaded() &&
                      queue.CameEarlier(times.received, shed_after_);
  if (!spared) method.load().NoteShed(group);
  return !spared;
}

}  // namespace flare::internal
