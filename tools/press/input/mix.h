#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <string>
#include <string_view>
#include <vector>

#include "tools/press/input/placeholder.h"

namespace flare::press {

// The entries among which each call picks by weight, and the numbering of their requests. Entries
// with one name are one method, and are counted together. Thread-safe once all have been added.
class Mix {
 public:
  // Each has its own histograms. Any further names count as one method, "others".
  static constexpr size_t kMaxMethods = 64;

  explicit Mix(uint32_t seed) : seed_(seed) {}

  void Add(std::string_view name, double weight);

  const std::vector<std::string>& methods() const { return methods_; }
  size_t MethodOf(size_t entry) const { return method_of_[entry]; }

  // What one caller picks with. Each differs.
  Draw NewDice() const { return {Key(kMaxMethods + 1), Take(dice_)}; }
  size_t Pick(Draw& dice) const;

  // For that method's next request. The numbers go on from one run to the next.
  Draw NextDraw(size_t method) const { return {Key(method), Take(requests_[method])}; }

 private:
  struct alignas(64) Counter {
    mutable std::atomic<uint64_t> next{0};
  };

  static uint64_t Take(const Counter& counter) {
    return counter.next.fetch_add(1, std::memory_order_relaxed);
  }
  uint64_t Key(size_t stream) const { return uint64_t{seed_} << 32 | stream; }

  const uint32_t seed_;
  std::vector<std::string> methods_;
  std::deque<Counter> requests_;  // For each method.
  std::vector<size_t> method_of_;
  std::vector<double> weight_up_to_;  // For each entry, its own included.
  Counter dice_;
};

}  // namespace flare::press
