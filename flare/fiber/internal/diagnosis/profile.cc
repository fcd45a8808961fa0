#include "flare/fiber/internal/diagnosis/profile.h"

#include <algorithm>
#include <chrono>
#include <thread>

namespace flare::internal {

void Profile::Add(Stack stack, Weight weight) {
  if (stacks_.size() >= kMaxStacks && !stacks_.contains(stack)) stack.addresses = {};
  Weight& sum = stacks_[std::move(stack)];
  sum.count += weight.count;
  sum.amount += weight.amount;
}

bool ProfileWindow::Pause(Duration time) const {
  constexpr Duration kTimeToHeedStop = std::chrono::milliseconds(20);
  const SteadyTime until = std::min(TimeAfter(time), end_);
  while (!stop_.stop_requested()) {
    const SteadyTime now = ReadSteadyClock();
    if (now >= until) return now < end_;
    std::this_thread::sleep_for(std::min(until - now, kTimeToHeedStop));
  }
  return false;
}

}  // namespace flare::internal
