// The worker's half of a switch. A switch leaves the processor's record of return addresses wrong,
// so each return that follows it is mispredicted. This is inlined into the worker's loop, which
// never returns.
#pragma once

#include <boost/context/detail/fcontext.hpp>
#include <utility>

#include "flare/base/internal/sanitizers.h"
#include "flare/fiber/internal/context/fiber_state.h"
#include "flare/fiber/internal/context/roving_guard.h"

#if FLARE_INTERNAL_ASAN
#include <sanitizer/asan_interface.h>
#endif
#if FLARE_INTERNAL_TSAN
#include <sanitizer/tsan_interface.h>
#endif

namespace flare::internal {

// On a worker's stack: runs the fiber until it suspends or its task is done. In the second case the
// handoff has no function.
[[gnu::always_inline]] inline FiberState::Handoff Enter(FiberState& fiber, Group* group,
                                                        ExceptionState* thread_exceptions) {
  if (fiber.guard_) [[unlikely]]
    fiber.guard_->Hold();
  fiber.group_ = group;
  // A worker has no exception of its own, so the thread's state is the fiber's or empty.
  *thread_exceptions = fiber.exceptions_;
#if FLARE_INTERNAL_ASAN
  __sanitizer_start_switch_fiber(&fiber.sanitizer_.worker, fiber.stack_.bottom, fiber.stack_.size);
#endif
#if FLARE_INTERNAL_TSAN
  fiber.sanitizer_.worker = __tsan_get_current_fiber();
  __tsan_switch_to_fiber(fiber.sanitizer_.fiber, 0);
#endif
  fiber.registers_ = boost::context::detail::jump_fcontext(fiber.registers_, &fiber).fctx;
#if FLARE_INTERNAL_ASAN
  __sanitizer_finish_switch_fiber(fiber.sanitizer_.worker, nullptr, nullptr);
#endif
  fiber.exceptions_ = std::exchange(*thread_exceptions, {});
  if (fiber.guard_) [[unlikely]]
    fiber.guard_->Release();
  return fiber.handoff_;
}

}  // namespace flare::internal
