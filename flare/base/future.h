// A result that comes later. To wait for one, see flare/fiber/future.h.
//
//   WhenAll(stub.Price(item, &a), stub.Stock(item, &b)).Then([](auto price, auto stock) { ... });
//
// Every future gets an outcome, so that no waiter hangs: a value, or an exception. The exception is
// one that the producer or a continuation threw, or BrokenPromise. It skips the continuations that
// follow, and is thrown at whoever waits. If nobody does, it is logged, unless it is BrokenPromise.
#pragma once

#include <atomic>
#include <cstddef>
#include <exception>
#include <tuple>
#include <type_traits>
#include <utility>
#include <vector>

#include "flare/base/internal/future_state.h"
#include "flare/base/internal/ref_ptr.h"
#include "flare/base/logging.h"

namespace flare {

template <class T = void>
class Future;

namespace internal {

template <class T>
FutureState<T>& StateOf(const Future<T>& future);

}  // namespace internal

// The outcome of a future whose Promise was destroyed without giving it one.
class BrokenPromise : public std::exception {
 public:
  const char* what() const noexcept override { return "a Promise was destroyed without a value"; }
};

// The consuming end. It has one owner, and gives its outcome once.
template <class T>
class Future {
 public:
  using value_type = T;

  Future() = default;
  Future(Future&&) noexcept = default;
  Future& operator=(Future&&) noexcept = default;

  // False once it has been consumed or moved from. Every other use needs a valid future.
  bool valid() const { return static_cast<bool>(state_); }

  bool ready() const { return internal::StateOf(*this).ready(); }

  // Consumes the future, and returns one of what `continuation` returns. If that is itself a
  // Future<U>, the result is a Future<U>. A tuple may be taken as separate arguments.
  //
  // The continuation runs at once if the future is ready, and otherwise inside Promise::SetValue.
  // It delays that caller, so hand long work to fiber::Async.
  template <class F>
  auto Then(F continuation) &&;

 private:
  template <class>
  friend class Promise;
  friend internal::FutureState<T>& internal::StateOf<T>(const Future&);

  internal::RefPtr<internal::FutureState<T>> state_;
};

// The producing end. It and its future may be used on different threads.
template <class T = void>
class Promise {
 public:
  Promise() = default;
  Promise(Promise&&) noexcept = default;
  Promise& operator=(Promise other) noexcept {
    std::swap(state_, other.state_);
    std::swap(future_taken_, other.future_taken_);
    return *this;
  }
  ~Promise() {
    if (state_ && !state_->ready()) state_->Break();
  }

  // Call it at most once, before or after the outcome is set.
  Future<T> GetFuture() {
    FLARE_CHECK(state_ && !future_taken_, "the Promise has given its future, or was moved from");
    future_taken_ = true;
    Future<T> future;
    future.state_ = state_;
    return future;
  }

  // Call one of these, at most once. The consumer may destroy the promise before they return.
  template <class... Args>
  void SetValue(Args&&... args) {
    Pending().SetValue(std::forward<Args>(args)...);
  }
  void SetException(std::exception_ptr exception) { Pending().SetException(std::move(exception)); }

 private:
  internal::FutureState<T>& Pending() {
    FLARE_CHECK(state_ && !state_->ready(), "the Promise is already set, or was moved from");
    return *state_;
  }

  internal::RefPtr<internal::FutureState<T>> state_ = internal::MakeRef<internal::FutureState<T>>();
  bool future_taken_ = false;
};

template <class T>
Future<std::decay_t<T>> MakeReadyFuture(T&& value) {
  Promise<std::decay_t<T>> promise;
  promise.SetValue(std::forward<T>(value));
  return promise.GetFuture();
}

inline Future<> MakeReadyFuture() {
  Promise<> promise;
  promise.SetValue();
  return promise.GetFuture();
}

// Ready when all of `futures` are, with a tuple of their values. A Future<> adds no element, and if
// none does, the result is a Future<>. Of several exceptions, the leftmost is the outcome.
template <class... Ts>
auto WhenAll(Future<Ts>... futures);

// The same for any number of one type: gives a Future<std::vector<T>>, or a Future<>.
template <class T>
auto WhenAll(std::vector<Future<T>> futures);

// Ready when the first of `futures` is, with a std::pair of its index and its value, or with its
// exception. For Future<>s it gives the index alone. The others go on, and their outcomes are
// dropped. If there are no futures, the outcome is BrokenPromise.
template <class T>
auto WhenAny(std::vector<Future<T>> futures);

template <class T, class... More>
auto WhenAny(Future<T> first, Future<More>... more);

// The rest of this file is implementation.

namespace internal {

template <class T>
FutureState<T>& StateOf(const Future<T>& future) {
  FLARE_CHECK(future.valid(), "the Future is empty: it was consumed or moved from");
  return *future.state_;
}

// The value type of a future for a function that returns R.
template <class R>
struct Unwrap {
  using Type = R;
};
template <class T>
struct Unwrap<Future<T>> {
  using Type = T;
};
template <class F>
using PromiseFor = Promise<typename Unwrap<std::decay_t<std::invoke_result_t<F>>>::Type>;

// Gives `promise` the outcome of `produce()`.
template <class T, class F>
void Fulfil(Promise<T>& promise, F&& produce) {
  using Result = std::decay_t<std::invoke_result_t<F>>;
  std::exception_ptr exception;
  try {
    if constexpr (std::is_same_v<Result, Future<T>>) {
      Future<T> inner = produce();
      FutureState<T>& state = StateOf(inner);
      state.Subscribe([inner = std::move(inner), promise = std::move(promise)]() mutable {
        Fulfil(promise, [&] { return StateOf(inner).Take(); });
      });
    } else if constexpr (std::is_void_v<Result>) {
      produce();
      promise.SetValue();
    } else {
      promise.SetValue(produce());
    }
    return;
  } catch (...) {
    exception = std::current_exception();
  }
  promise.SetException(std::move(exception));
}

template <class T, class F>
auto CallWithValue(F& continuation, FutureState<T>& state) {
  if constexpr (std::is_void_v<T>) {
    state.Take();
    return continuation();
  } else if constexpr (std::is_invocable_v<F&, T>) {
    return continuation(state.Take());
  } else {
    return std::apply(continuation, state.Take());
  }
}

// Takes the values out of futures that are ready.
struct GatherValues {
  template <class T>
  auto operator()(std::vector<Future<T>>& futures) const {
    if constexpr (std::is_void_v<T>) {
      for (Future<T>& future : futures) StateOf(future).Take();
    } else {
      std::vector<T> values;
      values.reserve(futures.size());
      for (Future<T>& future : futures) values.push_back(StateOf(future).Take());
      return values;
    }
  }

  template <class... Ts>
  auto operator()(std::tuple<Future<Ts>...>& futures) const {
    // Braces, as they alone evaluate from left to right.
    auto parts = std::apply(
        [](auto&... each) { return std::tuple<decltype(AsTuple(each))...>{AsTuple(each)...}; },
        futures);
    if constexpr (!(std::is_void_v<Ts> && ...)) {
      return std::apply([](auto&... part) { return std::tuple_cat(std::move(part)...); }, parts);
    }
  }

  template <class T>
  static std::tuple<T> AsTuple(Future<T>& future) {
    return std::tuple<T>(StateOf(future).Take());
  }
  static std::tuple<> AsTuple(Future<>& future) {
    StateOf(future).Take();
    return {};
  }
};

// Each pending future holds a reference. The last to let go sets the joint outcome.
template <class Futures>
struct Gatherer : RefCounted<Gatherer<Futures>> {
  explicit Gatherer(Futures all) : futures(std::move(all)) {}
  ~Gatherer() {
    Fulfil(promise, [this] { return GatherValues()(futures); });
  }

  void Await(FutureCore& state) {
    state.Subscribe([reference = RefPtr(this)] {});
  }

  Futures futures;
  Promise<std::invoke_result_t<GatherValues, Futures&>> promise;
};

// Each pending future holds a reference. The first to be ready sets the outcome.
template <class T>
struct Race : RefCounted<Race<T>> {
  static auto Take(size_t index, FutureState<T>& state) {
    if constexpr (std::is_void_v<T>) {
      state.Take();
      return index;
    } else {
      return std::pair<size_t, T>(index, state.Take());
    }
  }

  void Enter(size_t index, Future<T> future) {
    FutureState<T>& state = StateOf(future);
    state.Subscribe([race = RefPtr(this), index, future = std::move(future)] {
      if (race->won.exchange(true, std::memory_order_relaxed)) return;
      Fulfil(race->promise, [&] { return Take(index, StateOf(future)); });
    });
  }

  std::atomic<bool> won{false};
  Promise<std::conditional_t<std::is_void_v<T>, size_t, std::pair<size_t, T>>> promise;
};

}  // namespace internal

template <class T>
template <class F>
auto Future<T>::Then(F continuation) && {
  internal::FutureState<T>& state = internal::StateOf(*this);
  auto produce = [self = std::move(*this), continuation = std::move(continuation)]() mutable {
    return internal::CallWithValue(continuation, internal::StateOf(self));
  };
  internal::PromiseFor<decltype(produce)> promise;
  auto result = promise.GetFuture();
  state.Subscribe([produce = std::move(produce), promise = std::move(promise)]() mutable {
    internal::Fulfil(promise, produce);
  });
  return result;
}

template <class... Ts>
auto WhenAll(Future<Ts>... futures) {
  using Futures = std::tuple<Future<Ts>...>;
  auto all = internal::MakeRef<internal::Gatherer<Futures>>(Futures(std::move(futures)...));
  std::apply([&](auto&... each) { (all->Await(internal::StateOf(each)), ...); }, all->futures);
  return all->promise.GetFuture();
}

template <class T>
auto WhenAll(std::vector<Future<T>> futures) {
  auto all = internal::MakeRef<internal::Gatherer<decltype(futures)>>(std::move(futures));
  for (Future<T>& each : all->futures) all->Await(internal::StateOf(each));
  return all->promise.GetFuture();
}

template <class T>
auto WhenAny(std::vector<Future<T>> futures) {
  auto race = internal::MakeRef<internal::Race<T>>();
  auto winner = race->promise.GetFuture();
  for (size_t i = 0; i != futures.size(); ++i) race->Enter(i, std::move(futures[i]));
  return winner;
}

template <class T, class... More>
auto WhenAny(Future<T> first, Future<More>... more) {
  static_assert((std::is_same_v<T, More> && ...), "WhenAny takes futures of one type");
  std::vector<Future<T>> futures;
  futures.push_back(std::move(first));
  (futures.push_back(std::move(more)), ...);
  return WhenAny(std::move(futures));
}

}  // namespace flare
