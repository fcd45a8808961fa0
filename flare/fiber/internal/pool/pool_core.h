// All of fiber::Pool that does not depend on the type of its items.
#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <string>
#include <utility>

#include "flare/base/chrono.h"
#include "flare/base/expected.h"

namespace flare::internal {

class PoolState;

// An item that is out of its pool, or nothing.
class PoolLoan {
 public:
  PoolLoan() = default;
  PoolLoan(std::shared_ptr<PoolState> pool, std::shared_ptr<void> item)
      : pool_(std::move(pool)), item_(std::move(item)) {}
  PoolLoan(PoolLoan&&) noexcept = default;
  PoolLoan& operator=(PoolLoan other) noexcept {
    std::swap(pool_, other.pool_);
    std::swap(item_, other.item_);
    return *this;
  }
  ~PoolLoan();

  void* item() const { return item_.get(); }

  void Discard();
  void Mend(std::function<bool(void*)> mend);

 private:
  std::shared_ptr<PoolState> pool_;
  std::shared_ptr<void> item_;  // Never shared: this is the pointer that forgets its type.
};

class PoolCore {
 public:
  using Make = std::function<Expected<std::shared_ptr<void>>()>;
  using Test = std::function<bool(void*)>;

  PoolCore(std::string name, size_t size, Make make, Test is_usable);
  ~PoolCore();
  PoolCore(const PoolCore&) = delete;
  PoolCore& operator=(const PoolCore&) = delete;

  Expected<PoolLoan> Acquire(SteadyTime deadline);

 private:
  const std::shared_ptr<PoolState> state_;
};

}  // namespace flare::internal
