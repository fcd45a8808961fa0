// What tests of the fiber API run on.
#pragma once

#include <gtest/gtest.h>

#include <chrono>
#include <random>
#include <thread>
#include <vector>

#include "flare/base/internal/function.h"
#include "flare/fiber/fiber.h"
#include "flare/fiber/internal/sched/scheduler.h"

namespace flare::fiber {

using internal::Function;

// One group, which never gains a worker.
class TestScheduler : public internal::Scheduler {
 public:
  explicit TestScheduler(int workers) : Scheduler(OneGroupOf(workers), NoSpares()) {}

 private:
  static internal::Placement OneGroupOf(int workers) {
    internal::Placement placement;
    placement.groups.emplace_back().workers = workers;
    placement.usable_cpus = workers;
    return placement;
  }
  static internal::SchedulerOptions NoSpares() {
    internal::SchedulerOptions options;
    options.max_spare_workers = 0;
    return options;
  }
};

class OnOneWorker : public testing::Test {
  TestScheduler scheduler_{1};
};

class OnTwoWorkers : public testing::Test {
  TestScheduler scheduler_{2};
};

// Runs body(0) to body(count - 1) at once, and waits for them.
inline void OnFibers(int count, const Function<void(int)>& body) {
  std::vector<Fiber> fibers(count);
  for (int i = 0; i < count; ++i) fibers[i] = Fiber([&body, i] { body(i); });
  for (Fiber& fiber : fibers) fiber.join();
}

// The same, but the last runs on the calling thread, and one more on a thread of its own if there
// are over two.
inline void OnFibersAndThreads(int count, const Function<void(int)>& body) {
  const int fibers = count > 2 ? count - 2 : count - 1;
  Fiber starter([&] { OnFibers(fibers, body); });
  std::jthread thread;
  if (count > 2) thread = std::jthread([&] { body(count - 2); });
  body(count - 1);
  starter.join();
}

// Seeded delays of about the time that a wake takes, so that timeouts and wakes collide.
class Jitter {
 public:
  explicit Jitter(int seed) : random_(seed + 1) {}

  std::chrono::nanoseconds Next() { return std::chrono::nanoseconds(random_() % 30'000); }
  bool OneIn(unsigned n) { return random_() % n == 0; }

 private:
  std::minstd_rand random_;
};

}  // namespace flare::fiber
