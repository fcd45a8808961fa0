#include "flare/rpc/internal/client/waiting_line.h"

#include <algorithm>
#include <chrono>

#include "flare/fiber/internal/context/call_scope.h"

namespace flare::internal {
namespace {

constexpr std::chrono::milliseconds kInterval{2};

}  // namespace

WaitingLine::Place::Place(WaitingLine& line) : line_(line) {
  const SpinGuard guard(line_.lock_);
  number_ = line_.arrivals_++;
  line_.numbers_.insert(number_);
}

WaitingLine::Place::~Place() {
  const SpinGuard guard(line_.lock_);
  line_.numbers_.erase(number_);
  for (int i = 0; i != 2 && !line_.sleepers_.empty(); ++i) {
    line_.sleepers_.begin()->second->Cancel();
    line_.sleepers_.erase(line_.sleepers_.begin());
  }
}

bool WaitingLine::Place::AwaitTurn(const Attempt& attempt) {
  CancelSignal woken;
  const auto wake = [&woken] { woken.Cancel(); };
  CallScope* const parent = attempt.request.parent;
  const CancelSignal::Watch own(attempt.cancellation, wake);
  const CancelSignal::Watch inherited(parent, wake);
  line_.lock_.lock();
  line_.sleepers_.emplace(number_, &woken);
  const bool first = *line_.numbers_.begin() == number_;
  line_.lock_.unlock();

  const SteadyTime deadline = attempt.request.deadline;
  woken.WaitUntil(first ? std::min(deadline, TimeAfter(kInterval)) : deadline);

  const SpinGuard guard(line_.lock_);
  line_.sleepers_.erase(number_);
  return !attempt.cancellation->cancelled() && !(parent && parent->cancelled());
}

bool WaitingLine::empty() {
  const SpinGuard guard(lock_);
  return numbers_.empty();
}

}  // namespace flare::internal
