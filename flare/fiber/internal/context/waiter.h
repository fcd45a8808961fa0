#pragma once

#include <atomic>
#include <cstdint>

#include "flare/base/chrono.h"

namespace flare::internal {

class FiberState;

// The one way to wait: a one-shot event, usually on the stack of its owner, which may be a fiber
// or a plain thread. Only the owner waits; one other party calls Wake, once, before or after.
//
// An owner that times out must take the waiter back from wherever wakers find it. If it is no
// longer there, a Wake is on its way, and the owner must Wait for it before destroying the waiter.
class Waiter {
 public:
  Waiter() = default;
  Waiter(const Waiter&) = delete;
  Waiter& operator=(const Waiter&) = delete;

  void Wait() { WaitUntil(kNever); }

  // Returns whether Wake was called. May be called again after returning false.
  bool WaitUntil(SteadyTime deadline);

  // Never waits. The owner may destroy the waiter before this returns.
  void Wake() { Signal(kWoken); }

 private:
  class Alarm;
  enum : uint32_t { kWoken = 1, kExpired = 2, kFiberAsleep = 4, kThreadAsleep = 8 };

  void Signal(uint32_t reason);
  void SuspendFiber();
  bool BlockThread(SteadyTime deadline);

  std::atomic<uint32_t> state_{0};
  FiberState* fiber_ = nullptr;
};

}  // namespace flare::internal
