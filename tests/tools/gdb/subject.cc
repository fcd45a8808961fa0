// A process for gdb to look at. Three fibers wait, one blocks its thread, and one has ended. It
// prints a line when that is so, and exits when its input ends.

#include <sys/prctl.h>
#include <unistd.h>

#include <cstdio>

#include "flare/fiber/fiber.h"
#include "flare/fiber/internal/sched/scheduler.h"
#include "flare/fiber/latch.h"

namespace {

[[gnu::noinline]] void AwaitStock(flare::fiber::Latch& never) {
  never.wait();
  puts("unreachable");
}

[[gnu::noinline]] void TakeOrder(flare::fiber::Latch& never) {
  AwaitStock(never);
  puts("unreachable");
}

[[gnu::noinline]] void ReadInput() {
  puts("ready");
  fflush(stdout);
  while (getchar() != EOF) continue;
  _exit(0);
}

}  // namespace

int main() {
  prctl(PR_SET_PTRACER, getppid());  // Under Yama, lets the test's other children attach.
  flare::internal::Placement placement;
  placement.groups.emplace_back().workers = 1;
  placement.usable_cpus = 1;
  flare::internal::SchedulerOptions options;
  options.max_spare_workers = 0;
  options.stall_report_threshold = {};
  const flare::internal::Scheduler scheduler(placement, options);

  // With one worker, those that have begun are suspended before the next starts.
  flare::fiber::Latch began(3);
  flare::fiber::Latch never(1);
  for (int i = 0; i < 3; ++i) {
    flare::Fiber([&] {
      began.count_down();
      TakeOrder(never);
    }).detach();
  }
  began.wait();
  flare::Fiber([] { flare::Fiber([] {}).join(); }).join();
  flare::Fiber([] { ReadInput(); }).join();
}
