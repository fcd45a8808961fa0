#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>

namespace flare::internal {

// What the balancing knows of one call: its key, and the servers that it has tried.
class Route {
 public:
  explicit Route(std::optional<uint64_t> key) : key_(key) {}

  std::optional<uint64_t> key() const { return key_; }
  bool fresh() const { return count_ == 0; }

  void Add(uint64_t address_hash) { tried_[count_++ % kRemembered] = address_hash; }
  bool Tried(uint64_t address_hash) const {
    const auto end = tried_.begin() + std::min(count_, kRemembered);
    return std::find(tried_.begin(), end, address_hash) != end;
  }

 private:
  static constexpr size_t kRemembered = 8;  // The latest. By default there are three attempts.

  std::optional<uint64_t> key_;
  size_t count_ = 0;
  std::array<uint64_t, kRemembered> tried_;
};

}  // namespace flare::internal
