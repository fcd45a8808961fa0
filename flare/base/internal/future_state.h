// What a Promise and its Future share.
//
// The producer writes the outcome and then swaps the stage to kReady. The consumer writes its
// callback and then moves the stage from kPending to kSubscribed. One of them comes second, sees
// what the other wrote, and runs the callback.
#pragma once

#include <atomic>
#include <exception>
#include <optional>
#include <type_traits>
#include <utility>

#include "flare/base/internal/function.h"
#include "flare/base/internal/ref_ptr.h"

namespace flare::internal {

class FutureCore {
 public:
  bool ready() const { return stage_.load(std::memory_order_acquire) == Stage::kReady; }

  // Runs `callback` once there is an outcome, which may be now. It must not throw. The caller keeps
  // the state alive until then.
  void Subscribe(Function<void()> callback);

  // Takes the callback back. Returns false if it is too late: the callback runs, or has run.
  bool Unsubscribe();

  void SetException(std::exception_ptr exception);

  // Sets a BrokenPromise.
  void Break();

 protected:
  ~FutureCore();

  void Complete();
  void RethrowIfFailed() {
    if (exception_) std::rethrow_exception(std::exchange(exception_, nullptr));
  }

 private:
  enum class Stage { kPending, kSubscribed, kReady };

  std::atomic<Stage> stage_{Stage::kPending};
  Function<void()> callback_;
  std::exception_ptr exception_;
};

template <class T>
class FutureState final : public FutureCore, public RefCounted<FutureState<T>> {
 public:
  template <class... Args>
  void SetValue(Args&&... args) {
    value_.emplace(std::forward<Args>(args)...);
    Complete();
  }

  // Returns the value or throws the exception. Call it once, when ready.
  T Take() {
    RethrowIfFailed();
    // NOLINTNEXTLINE(bugprone-unchecked-optional-access): ready, and not failed.
    if constexpr (!std::is_void_v<T>) return std::move(*value_);
  }

 private:
  struct Nothing {};

  std::optional<std::conditional_t<std::is_void_v<T>, Nothing, T>> value_;
};

}  // namespace flare::internal
