#include "tools/press/load/schedule.h"

#include <algorithm>
#include <cmath>

namespace flare::press {

Schedule::Schedule(const Plan& plan, uint32_t lane)
    : plan_(plan), random_(plan.seed + lane), position_(plan.poisson ? 0 : lane) {
  MoveBy(plan.poisson ? NextGap() : 0);
}

void Schedule::Advance() { MoveBy(NextGap()); }

uint64_t Schedule::SkipTo(SteadyTime time) {
  if (due_ >= time) return 0;
  const double calls = plan_.curve.CallsBy(static_cast<double>((time - plan_.start).count()));
  const double gaps = std::max(calls - position_, 0.0) / plan_.lanes;
  uint64_t skipped = 0;
  if (plan_.poisson && gaps > 0) {
    // The process has no memory, so it can start afresh at `time`.
    skipped = 1 + std::poisson_distribution<uint64_t>(gaps)(random_);
    MoveBy(gaps + NextGap());
  } else {
    skipped = static_cast<uint64_t>(gaps);
    MoveBy(static_cast<double>(skipped));
  }
  for (; due_ < time; Advance()) ++skipped;
  return skipped;
}

// A gap is what lies between two calls of this lane, on average.
void Schedule::MoveBy(double gaps) {
  position_ += gaps * plan_.lanes;
  due_ = plan_.start + Nanoseconds(std::llround(plan_.curve.NanosecondsOf(position_)));
}

double Schedule::NextGap() {
  return plan_.poisson ? std::exponential_distribution<>()(random_) : 1;
}

}  // namespace flare::press
