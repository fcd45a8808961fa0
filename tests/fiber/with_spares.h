#pragma once

#include <gtest/gtest.h>

#include <atomic>
#include <memory>
#include <utility>
#include <vector>

#include "flare/fiber/fiber.h"
#include "flare/fiber/internal/sched/scheduler.h"
#include "tests/support/eventually.h"
#include "tests/support/gate.h"

namespace flare::internal {

// One group that may gain workers. Each call of Spawn is a kind of work of its own, as a method is.
class WithSpares : public testing::Test {
 protected:
  // A scheduler gives its threads only seconds to exit, too few for hundreds under a sanitizer.
  ~WithSpares() override {
    EXPECT_TRUE(test::Eventually([this] { return threads_ < 64; }));
  }

  void Start(int workers, int spares) {
    Placement placement;
    placement.groups.emplace_back().workers = workers;
    placement.usable_cpus = workers;
    options_.max_spare_workers = spares;
    options_.on_worker_start = [this] { ++threads_; };
    options_.on_worker_exit = [this] { --threads_; };
    scheduler_ = std::make_unique<Scheduler>(placement, options_);
  }

  template <class F>
  void Spawn(int count, const F& body) {
    for (int i = 0; i < count; ++i) fibers_.emplace_back(body);
  }

  void Finish() {
    gate_.Open();
    for (Fiber& fiber : std::exchange(fibers_, {})) fiber.join();
  }
  void TearDown() override { Finish(); }

  Scheduler::Counters counters() const { return scheduler_->ReadCounters(); }

  // Gives the monitor that many chances to do what it should not.
  void AwaitLooks(int count) {
    const uint64_t before = counters().monitor_looks;
    EXPECT_TRUE(test::Eventually([&] { return counters().monitor_looks > before + count; }));
  }

  SchedulerOptions options_;
  std::atomic<int> threads_{0};
  test::Gate gate_;
  std::unique_ptr<Scheduler> scheduler_;
  std::vector<Fiber> fibers_;
};

}  // namespace flare::internal
