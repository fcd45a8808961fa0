#include <gtest/gtest.h>
#include <unistd.h>

#include <csignal>
#include <vector>

#include "flare/base/internal/system_calls.h"
#include "flare/fiber/fiber.h"
#include "flare/fiber/internal/context/fiber_state.h"
#include "flare/fiber/internal/context/stack_allocator.h"
#include "flare/fiber/internal/sched/worker.h"
#include "flare/fiber/latch.h"
#include "flare/init.h"
#include "tests/guest/guest.h"

namespace flare::test {
namespace {

constexpr int kMaxMappings = 2000;  // Room for 500 guards.
constexpr int kUnnoticed = 7;       // An exit status.

// Goes one page into the gap, so only a guard that is right below the stack stops it.
[[noreturn]] void Overflow() {
  const char* bottom = internal::Worker::Current()->fiber()->stack().bottom;
  for (;;) {
    auto* frame = static_cast<volatile char*>(alloca(512));
    *frame = 1;
    if (frame < bottom - getpagesize()) _exit(kUnnoticed);
  }
}

// The first fiber has waited for the longest, so it is the first to lose its guard to the others.
void OverflowAfterWaitingBeside(int others) {
  const Runtime runtime(Patient());
  fiber::Latch first_began(1);
  fiber::Latch others_began(others);
  fiber::Latch never(1);
  Fiber first([&] {
    first_began.count_down();
    others_began.wait();
    Overflow();
  });
  first_began.wait();
  for (int i = 0; i < others; ++i) {
    Fiber([&] {
      others_began.count_down();
      never.wait();
    }).detach();
  }
  first.join();
}

class Guards : public testing::Test {
 protected:
  void SetUp() override {
    ASSERT_FALSE(internal::StackAllocator(1 << 20).Allocate().value().guarded)
        << "this kernel has MADV_GUARD_INSTALL, and these tests are for one before Linux 6.13";
  }
};

TEST_F(Guards, CatchAnOverflow) {
  EXPECT_EXIT(OverflowAfterWaitingBeside(0), testing::KilledBySignal(SIGABRT), "stack overflow in");
}

TEST_F(Guards, CatchOneAmongMoreFibersThanThereMayBeMappings) {
  const std::string setting = "/proc/sys/vm/max_map_count";
  const int64_t usual = ReadNumber(setting);
  WriteSetting(setting, std::to_string(kMaxMappings));
  EXPECT_EXIT(OverflowAfterWaitingBeside(kMaxMappings), testing::KilledBySignal(SIGABRT),
              "too many fibers to guard.*stack overflow in");
  WriteSetting(setting, std::to_string(usual));
}

TEST_F(Guards, ControlWithoutThem) {
  static constexpr internal::SystemCalls kIdle{.mprotect = [](void*, size_t, int) { return 0; }};
  const internal::ScopedSystemCalls scope(&kIdle);
  EXPECT_EXIT(OverflowAfterWaitingBeside(0), testing::ExitedWithCode(kUnnoticed), "");
}

}  // namespace
}  // namespace flare::test
