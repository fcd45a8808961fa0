#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <string_view>

namespace flare::internal {

// Reference-counted bytes, which follow this header in memory. Bytes that a slice covers never
// change; whoever holds the only reference may write behind its slice.
class alignas(16) BufferBlock {
 public:
  // The two pooled capacities, and the most that one block holds. Each is a power of two with the
  // header, which is what allocators serve without waste.
  static constexpr size_t kSmallBytes = 1024 - 16;
  static constexpr size_t kMediumBytes = 32 * 1024 - 16;
  static constexpr size_t kLargeBytes = 256 * 1024 - 16;

  // A block of the least capacity that holds `bytes`, or of the largest. It has one reference.
  static BufferBlock* New(size_t bytes);

  void Ref() { refs_.fetch_add(1, std::memory_order_relaxed); }
  void Unref() {
    if (exclusive() || refs_.fetch_sub(1, std::memory_order_acq_rel) == 1) Delete();
  }
  bool exclusive() const { return refs_.load(std::memory_order_acquire) == 1; }

  char* data() { return reinterpret_cast<char*>(this + 1); }
  uint32_t capacity() const { return capacity_; }

 private:
  explicit BufferBlock(uint32_t capacity) : capacity_(capacity) {}
  void Delete();

  std::atomic<uint32_t> refs_{1};
  const uint32_t capacity_;
};

// Part of a block. The buffer that lists it holds a reference for it.
struct BufferSlice {
  const char* data() const { return block->data() + offset; }
  size_t size() const { return length; }
  operator std::string_view() const { return {data(), length}; }

  BufferBlock* block;
  uint32_t offset;
  uint32_t length;
};

}  // namespace flare::internal
