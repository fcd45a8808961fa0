#include "tools/press/load/schedule.h"

#include <cmath>

namespace flare::press {

Schedule::Schedule(const Plan& plan, uint32_t lane)
    : start_(plan.start),
      gap_ns_(1e9 * plan.lanes / plan.rate),
      poisson_(plan.poisson),
      random_(plan.seed + lane) {
  MoveBy(poisson_ ? NextGap() : static_cast<double>(lane) / plan.lanes);
}

void Schedule::Advance() { MoveBy(NextGap()); }

uint64_t Schedule::SkipTo(SteadyTime time) {
  if (due_ >= time) return 0;
  const double gaps = static_cast<double>((time - due_).count()) / gap_ns_;
  uint64_t skipped = 0;
  if (poisson_) {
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

void Schedule::MoveBy(double gaps) {
  position_ += gaps;
  due_ = start_ + std::chrono::nanoseconds(std::llround(position_ * gap_ns_));
}

double Schedule::NextGap() { return poisson_ ? std::exponential_distribution<>()(random_) : 1; }

}  // namespace flare::press
