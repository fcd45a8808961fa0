#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <unordered_map>
#include <vector>

namespace flare::internal {

// Has the kernel copy this process's memory, so any address will do, and others may be writing
// there. Returns how many bytes came before the first that cannot be read. Safe in a signal
// handler.
size_t CopyMemory(uintptr_t address, std::span<std::byte> to);

template <class T>
std::optional<T> CopyObject(uintptr_t address) {
  T object;
  if (CopyMemory(address, std::as_writable_bytes(std::span(&object, 1))) != sizeof object) {
    return std::nullopt;
  }
  return object;
}

// The process's memory, each page as it was when first read through this object.
class MemorySnapshot {
 public:
  // Empty if nothing is mapped there.
  std::optional<uintptr_t> Word(uintptr_t address);

 private:
  static constexpr size_t kPageBytes = 4096;  // Divides every real page size.

  std::unordered_map<uintptr_t, std::vector<std::byte>> pages_;
};

}  // namespace flare::internal
