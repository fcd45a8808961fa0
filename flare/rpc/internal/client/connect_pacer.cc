#include "flare/rpc/internal/client/connect_pacer.h"

#include <algorithm>
#include <chrono>

#include "flare/base/internal/backoff.h"

namespace flare::internal {
namespace {

using std::chrono::milliseconds;

// Not paced: behind a virtual address, the next connect may well reach another server.
constexpr int kFreeFailures = 3;
constexpr Duration kFirstDelay = milliseconds(2);
constexpr int kMaxDoublings = 6;
constexpr Duration kLongestDelay = milliseconds(100);  // What a call may lose.
constexpr Duration kMinAnswerTime = milliseconds(10);

}  // namespace

Expected<SteadyTime> ConnectPacer::Ask(SteadyTime since, SteadyTime patience, SteadyTime now) {
  const SpinGuard guard(lock_);
  if (failures_ < kFreeFailures) return now;
  if (tried_at_ >= since) return failure_;
  if (const SteadyTime until = std::min(next_, patience); now < until) return until;
  if (!probing_) next_ = now + answer_time_;
  probing_ = true;
  return now;
}

void ConnectPacer::NoteFailure(const Status& failure, SteadyTime started, SteadyTime now) {
  const SpinGuard guard(lock_);
  tried_at_ = std::max(tried_at_, started);
  if (started < failed_at_) return;  // It overlapped the one that was counted.
  failures_ = std::min(failures_ + 1, kFreeFailures + kMaxDoublings);
  failure_ = failure;
  failed_at_ = now;
  answer_time_ = std::clamp(2 * (now - started), kMinAnswerTime, kLongestDelay);
  probing_ = false;
  const int doublings = std::max(failures_ - kFreeFailures, 0);
  next_ = now + Jitter(std::min(kFirstDelay * (1 << doublings), kLongestDelay));
}

void ConnectPacer::NoteReached() {
  const SpinGuard guard(lock_);
  failures_ = 0;
}

}  // namespace flare::internal
