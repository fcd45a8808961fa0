#include "flare/rpc/internal/admission.h"

#include <fmt/core.h>

#include <algorithm>
#include <cstdint>
#include <utility>

#include "flare/base/logging.h"
#include "flare/rpc/status_code.h"

namespace flare::internal {
namespace {

constexpr size_t kNoLimit = SIZE_MAX / 4;  // With room to add to it.
// Smaller requests are not counted: the limit on calls bounds them, and so spares them the cost.
constexpr size_t kMinCountedBytes = 1024;
constexpr size_t kPacketSlackBytes = size_t{1} << 20;  // For a head, and a read that goes beyond.

size_t Limit(size_t option) { return option == 0 ? kNoLimit : std::min(option, kNoLimit); }

Duration Limit(Duration option) { return option <= Duration{} ? Duration::max() : option; }

// Requests and bytes in transit have half each, so that a long queue of calls is answered with
// refusals, and costs no connection its buffer.
size_t HalfOfBytes(const Server::Options& options) {
  return std::max(Limit(options.max_buffered_bytes) / 2,
                  Limit(options.maximum_packet_size) + kPacketSlackBytes);
}

Status NoRoomFor(size_t bytes, const Quota& quota) {
  return Overloaded(fmt::format(
      "{} more bytes of requests in flight would exceed {} (half of max_buffered_bytes)", bytes,
      quota.limit()));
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
    : max_delay_(Limit(options.max_request_queueing_delay)),
      shed_target_(options.shed_after > Duration{} ? Limit(options.shed_queueing_delay)
                                                   : Duration::max()),
      shed_after_(options.shed_after),
      prompt_(std::min(max_delay_, shed_target_)),
      calls_(Limit(options.max_concurrent_requests), groups),
      request_bytes_(HalfOfBytes(options), groups),
      transit_bytes_(HalfOfBytes(options), groups) {}

Status Admission::Enter(const Method& method, size_t group, size_t bytes) {
  if (method.limits().exempt) return {};
  if (closed()) return Status(rpc::STATUS_OUT_OF_SERVICE, "the server is stopping");
  if (!calls_.Take(group, 1)) {
    return Overloaded(
        fmt::format("the server has {} calls in flight (max_concurrent_requests)", calls_.limit()));
  }
  const bool counted = bytes >= kMinCountedBytes;
  if (counted && !request_bytes_.Take(group, bytes)) {
    calls_.Give(group, 1);
    return NoRoomFor(bytes, request_bytes_);
  }
  if (const size_t most = method.limits().max_ongoing_requests;
      most != 0 && !method.load().calls.Take(group, 1)) {
    calls_.Give(group, 1);
    if (counted) request_bytes_.Give(group, bytes);
    return Overloaded(
        fmt::format("{} has {} calls in flight (max_ongoing_requests)", method.name(), most));
  }
  return {};
}

Status Admission::Grow(const Method& method, size_t group, size_t bytes, size_t new_bytes) {
  if (method.limits().exempt || new_bytes < kMinCountedBytes) return {};
  const size_t more = bytes < kMinCountedBytes ? new_bytes : new_bytes - bytes;
  return request_bytes_.Take(group, more) ? Status() : NoRoomFor(more, request_bytes_);
}

void Admission::Leave(const Method& method, size_t group, size_t bytes) {
  if (method.limits().exempt) return;
  calls_.Give(group, 1);
  if (bytes >= kMinCountedBytes) request_bytes_.Give(group, bytes);
  if (method.limits().max_ongoing_requests != 0) method.load().calls.Give(group, 1);
}

Status Admission::JudgeLongWait(const Method& method, size_t group, SteadyTime received,
                                SteadyTime now) {
  if (method.limits().exempt) return {};
  const Duration waited = now - received;
  const char* limit = nullptr;
  if (waited > method.limits().max_queueing_delay) {
    limit = "over its max_queueing_delay_ms";
  } else if (waited > max_delay_) {
    limit = "over max_request_queueing_delay";
  } else if (waited > shed_target_ &&
             method.load().queues[group].NoteLate(received + shed_target_, now, shed_after_)) {
    limit = "in a standing queue (shed_queueing_delay)";
  } else {
    return {};
  }
  return Overloaded(fmt::format("{} waited {} ms, {}", method.name(), Milliseconds(waited), limit));
}

}  // namespace flare::internal
