#pragma once

#include "flare/fiber/internal/context/locals.h"

namespace flare::fiber {

// A variable that follows a call into the fibers that it starts, with Fiber or Async, and into
// theirs. They all share one T, which suits a trace id, say. Each incoming call, each run of a
// timer and each plain thread begins an execution of its own. One that uses no such variable and
// starts no fiber pays nothing.
//
// The T is value-initialised on first use, and destroyed by the last of those fibers to end. Make
// the variable static. Get is thread-safe, but guard the T itself if fibers change it concurrently.
template <class T>
class ExecutionLocal {
 public:
  constexpr ExecutionLocal() = default;

  T* Get() const { return &internal::FiberLocals::Current().execution().values.Get<T>(key_.Get()); }
  T* operator->() const { return Get(); }
  T& operator*() const { return *Get(); }

 private:
  mutable internal::LocalKey key_;
};

}  // namespace flare::fiber
