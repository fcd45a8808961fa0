#pragma once

#include <chrono>
#include <cstddef>
#include <functional>
#include <memory>
#include <string>
#include <utility>

#include "flare/base/chrono.h"
#include "flare/base/expected.h"
#include "flare/fiber/internal/pool/pool_core.h"

namespace flare::fiber {

// A bounded set of things that are dear to make and serve one user at a time, such as connections.
//
//   fiber::Pool<Client> pool({.name = "ledger", .size = 8, .make = Connect});
//   auto client = pool.Acquire();
//   if (!client) return client.error();
//   (*client)->Send(entry);
//
// Callers are served in the order of their arrival, and a fiber holds no thread while it waits.
// Items are made when callers wait and there is room, and are kept until they break. The pool shows
// at /metrics, as flare_pool_*. Thread-safe, for fibers and plain threads, while the runtime is up.
template <class T>
class Pool {
 public:
  struct Options {
    std::string name;  // For metrics and errors.
    size_t size = 0;   // The most items that exist at once. It must be set.

    // Runs on a fiber of the pool's, so a caller that gives up wastes nothing. Up to 16 run at
    // once. It may wait or block, but must give up by itself. After a failure the pool tries again
    // 10 to 20 times a second, for as long as callers wait.
    std::function<Expected<std::unique_ptr<T>>()> make;

    // Optional. Asked on the caller's fiber before an item is lent; if false, it is replaced.
    std::function<bool(T&)> is_usable = {};
  };

  // The use of one item, which goes back when this is destroyed. It may outlive the pool.
  class Lease {
   public:
    Lease() = default;

    // False once it has been moved from, discarded or mended.
    explicit operator bool() const { return loan_.item() != nullptr; }
    T& operator*() const { return *operator->(); }
    T* operator->() const { return static_cast<T*>(loan_.item()); }

    // Destroys the item, as it is broken. The pool will make another.
    void Discard() { loan_.Discard(); }

    // For an item that needs work before its next use, which the caller should not wait for. Runs
    // `mend` as the pool runs `make`. The item then goes back, or is discarded if that is false.
    void Mend(std::function<bool(T&)> mend) { loan_.Mend(Untyped(std::move(mend))); }

   private:
    friend class Pool;
    explicit Lease(internal::PoolLoan loan) : loan_(std::move(loan)) {}

    internal::PoolLoan loan_;
  };

  explicit Pool(Options options)
      : core_(std::move(options.name), options.size, Untyped(std::move(options.make)),
              Untyped(std::move(options.is_usable))) {}

  // Nobody may be in Acquire. It cancels `make` and `mend`, as a call is cancelled, and waits for
  // them to return.
  ~Pool() = default;

  // Fails with STATUS_TIMEOUT at `deadline` or that of the call which the fiber works for, with
  // STATUS_CANCELLED if that call is cancelled, and with the error of `make` if there is no item
  // and a try that began after this call has failed.
  Expected<Lease> Acquire(SteadyTime deadline = SteadyTime::max()) {
    Expected<internal::PoolLoan> loan = core_.Acquire(deadline);
    if (!loan) return std::move(loan).error();
    return Lease(*std::move(loan));
  }
  template <class Rep, class Period>
  Expected<Lease> Acquire(std::chrono::duration<Rep, Period> timeout) {
    return Acquire(internal::TimeAfter(timeout));
  }

 private:
  static internal::PoolCore::Make Untyped(std::function<Expected<std::unique_ptr<T>>()> make) {
    if (!make) return nullptr;
    return [make = std::move(make)]() -> Expected<std::shared_ptr<void>> {
      Expected<std::unique_ptr<T>> item = make();
      if (!item) return std::move(item).error();
      return std::shared_ptr<void>(*std::move(item));
    };
  }
  static internal::PoolCore::Test Untyped(std::function<bool(T&)> test) {
    if (!test) return nullptr;
    return [test = std::move(test)](void* item) { return test(*static_cast<T*>(item)); };
  }

  internal::PoolCore core_;
};

}  // namespace flare::fiber
