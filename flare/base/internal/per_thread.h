#pragma once

#include <algorithm>
#include <atomic>
#include <bit>
#include <cstdint>

#include "flare/base/internal/spin_lock.h"

namespace flare::internal {

// A total that one thread adds to and any may read.
template <class T>
class SoloTotal {
 public:
  void Add(T amount = 1) { total_.store(Get() + amount, std::memory_order_relaxed); }
  T Get() const { return total_.load(std::memory_order_relaxed); }

 private:
  std::atomic<T> total_{0};
};

using SoloCounter = SoloTotal<uint64_t>;

// A small number, from 1, that no other living thread has. Ask again after every wait.
uint32_t ThreadNumber();

// A T for each thread that asks for one, on cache lines of its own. A thread that starts takes over
// the T of one that has exited, so totals are kept and memory follows the most threads at once.
template <class T>
class PerThread {
 public:
  PerThread() = default;
  PerThread(const PerThread&) = delete;
  PerThread& operator=(const PerThread&) = delete;
  ~PerThread() {
    ForEachCell([](Cell* cell) { delete cell; });
    for (const auto& level : levels_) delete[] level.load();
  }

  // The calling thread's, until it next waits. `arguments` construct it if it is not there yet.
  template <class... Args>
  T& Local(const Args&... arguments) {
    const uint32_t number = ThreadNumber();
    const int level = static_cast<int>(std::bit_width(number)) - 1;
    Slot* slots = levels_[level].load(std::memory_order_acquire);
    if (!slots) [[unlikely]]
      slots = AddLevel(level);
    Slot& slot = slots[number - (1U << level)];
    Cell* cell = slot.load(std::memory_order_relaxed);
    if (!cell) [[unlikely]]
      slot.store(cell = new Cell{T(arguments...)}, std::memory_order_release);
    return cell->value;
  }

  // Their threads may be writing meanwhile.
  template <class F>
  void ForEach(F visit) const {
    ForEachCell([&](const Cell* cell) { visit(cell->value); });
  }

 private:
  struct alignas(kCacheLineBytes) Cell {
    T value;
  };
  using Slot = std::atomic<Cell*>;
  static constexpr int kLevels = 23;  // Level n has 2^n slots, and Linux has 2^22 threads at most.

  Slot* AddLevel(int level) {
    Slot* present = nullptr;
    // A smaller one would share its cache line with whatever this thread allocates next.
    Slot* fresh = new Slot[std::max(size_t{1} << level, kCacheLineBytes / sizeof(Slot))]();
    if (levels_[level].compare_exchange_strong(present, fresh)) return fresh;
    delete[] fresh;
    return present;
  }

  template <class F>
  void ForEachCell(F visit) const {
    for (int level = 0; level < kLevels; ++level) {
      const Slot* slots = levels_[level].load(std::memory_order_acquire);
      for (size_t i = 0; slots && i < size_t{1} << level; ++i) {
        if (Cell* cell = slots[i].load(std::memory_order_acquire)) visit(cell);
      }
    }
  }

  std::atomic<Slot*> levels_[kLevels] = {};
};

}  // namespace flare::internal
