#pragma once

#include "flare/fiber/internal/context/locals.h"

namespace flare {

// What thread_local is to a thread: each fiber, and each plain thread, has a T of its own. A
// thread_local will not do on a fiber, which shares its thread and may wake on another.
//
// The T is value-initialised on first use, and destroyed on the fiber when that ends, even if the
// variable is gone by then. So make the variable static. Values are destroyed newest first, and a
// destructor may wait, and use other locals. One that is already destroyed is made afresh, so such
// uses must not form a cycle.
template <class T>
class FiberLocal {
 public:
  constexpr FiberLocal() = default;

  T* Get() const { return &internal::FiberLocals::Current().values().Get<T>(key_.Get()); }
  T* operator->() const { return Get(); }
  T& operator*() const { return *Get(); }

 private:
  mutable internal::LocalKey key_;
};

}  // namespace flare
