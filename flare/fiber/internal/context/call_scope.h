// How a piece of work, and all that it has started, learns that it is no longer wanted.
//
// Listeners are linked, run and unlinked under one lock. So each runs at most once, none that was
// there before Cancel is missed, and none is still running when its Watch has been destroyed.
#pragma once

#include <atomic>
#include <utility>

#include "flare/base/chrono.h"
#include "flare/base/internal/ref_ptr.h"
#include "flare/base/internal/spin_lock.h"

namespace flare::internal {

// Thread-safe.
class CancelSignal {
 public:
  template <class F>
  class Watch;

  CancelSignal() = default;
  CancelSignal(const CancelSignal&) = delete;
  CancelSignal& operator=(const CancelSignal&) = delete;

  // Never waits.
  void Cancel();
  bool cancelled() const { return cancelled_.load(std::memory_order_acquire); }

  // Returns whether it was cancelled by then.
  bool WaitUntil(SteadyTime deadline);

  // Only while nothing watches.
  void Reset() { cancelled_.store(false, std::memory_order_relaxed); }

 private:
  struct Listener {
    void (*run)(Listener*) = nullptr;
    Listener* next = nullptr;
    Listener** link = nullptr;  // What points to it.
  };

  void Add(Listener* listener);
  void Remove(Listener* listener);

  SpinLock lock_;
  std::atomic<bool> cancelled_{false};
  Listener* first_ = nullptr;
};

// While it lives, has `action` run when `source`, which may be null, is cancelled; at once, if it
// already is. The action runs under a spin lock, so it must be brief and must not wait.
template <class F>
class CancelSignal::Watch : private Listener {
 public:
  Watch(CancelSignal* source, F action) : source_(source), action_(std::move(action)) {
    run = [](Listener* self) { static_cast<Watch*>(self)->action_(); };
    if (source_) source_->Add(this);
  }
  ~Watch() {
    if (source_) source_->Remove(this);
  }
  Watch(const Watch&) = delete;
  Watch& operator=(const Watch&) = delete;

 private:
  CancelSignal* const source_;
  F action_;
};

// The limits of an incoming call, which the calls that it makes inherit.
class CallScope final : public RefCounted<CallScope>, public CancelSignal {
 public:
  explicit CallScope(SteadyTime deadline) : deadline_(deadline) {}

  // They are pooled.
  static void* operator new(size_t bytes);
  static void operator delete(void* memory);

  // That of the call which the caller's fiber serves, or was started from. Null if there is none,
  // if it has been released, or if the fiber's Tether is cut. It lasts as long as that fiber's
  // task.
  static CallScope* Current();

  SteadyTime deadline() const { return deadline_; }

  // The call was answered in time, so what is started from now on is no longer done for its client.
  void Release() { released_.store(true, std::memory_order_release); }

  // Whether a call that it made has timed out, which shows a queue even where it has no deadline.
  void NoteTimeout() { saw_timeout_.store(true, std::memory_order_relaxed); }
  bool saw_timeout() const { return saw_timeout_.load(std::memory_order_relaxed); }

 private:
  const SteadyTime deadline_;
  std::atomic<bool> saw_timeout_{false};
  std::atomic<bool> released_{false};
};

// What holds a Fiber, and all that it starts, to the scope of their call. Fiber::detach cuts it.
//
// A fiber may run before its own constructor has returned, above all if waking a worker for it has
// preempted the constructor's thread. So that `Fiber(f).detach()` is not decided by that, the fiber
// waits for the constructor before it takes the tether to hold.
class Tether final : public RefCounted<Tether> {
 public:
  // `outer` is that of the fiber that starts this one, and may be null.
  explicit Tether(RefPtr<Tether> outer) : outer_(std::move(outer)) {}

  // For the Fiber's owner, in this order.
  void Fasten() { state_.store(State::kFastened, std::memory_order_release); }
  void Cut() { state_.store(State::kCut, std::memory_order_release); }

  // Whether it, or one that it hangs from, is known to be cut. Never waits.
  bool IsCut() const;
  // The opposite, once all of them are fastened.
  bool Holds() const;

 private:
  enum class State { kNew, kFastened, kCut };

  const RefPtr<Tether> outer_;
  std::atomic<State> state_{State::kNew};
};

// A task that is a call. It makes its scope only when asked, on its own fiber, so that a call which
// starts nothing pays nothing.
class CallScopeSource {
 public:
  virtual CallScope& scope() = 0;

 protected:
  ~CallScopeSource() = default;
};

}  // namespace flare::internal
