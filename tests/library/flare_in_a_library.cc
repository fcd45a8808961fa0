// What host_test.cc loads.
#include <array>
#include <atomic>
#include <chrono>
#include <mutex>
#include <vector>

#include "flare/fiber/fiber.h"
#include "flare/fiber/internal/context/thread_ties.h"
#include "flare/fiber/this_fiber.h"
#include "flare/init.h"

// Far more than the C library sets aside for a library that insists on static thread-local storage.
thread_local std::array<char, 1 << 16> large_thread_local;

// A recursive mutex lets in every fiber of the thread that holds it, unless the holder keeps that.
extern "C" int CountIntrudersOfAWaitingHolder() {
  const flare::Runtime runtime({.concurrency_hint = 1});
  std::recursive_mutex mutex;
  std::atomic<int> inside = 0;
  std::atomic<int> intruders = 0;
  std::vector<flare::Fiber> fibers(8);
  for (flare::Fiber& fiber : fibers) {
    fiber = flare::Fiber([&] {
      const std::lock_guard lock(mutex);
      intruders += ++inside > 1;
      flare::this_fiber::SleepFor(std::chrono::milliseconds(5));
      --inside;
    });
  }
  for (flare::Fiber& fiber : fibers) fiber.join();
  return intruders;
}

extern "C" int CountLocksHeld() { return flare::internal::TiesOfThisThread().locks; }

extern "C" int SeesAllLocks() { return flare::internal::AllLocksAreCounted(); }
