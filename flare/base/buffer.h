#pragma once

#include <cstddef>
#include <cstdint>
#include <limits>
#include <span>
#include <string>
#include <string_view>
#include <utility>

#include "flare/base/internal/buffer_block.h"

namespace flare {

// A sequence of bytes, held as a chain of slices of shared blocks. Copying, cutting and joining
// buffers copies no bytes. As thread-safe as a std::string: copies are independent.
class NoncontiguousBuffer {
 public:
  NoncontiguousBuffer() = default;
  NoncontiguousBuffer(const NoncontiguousBuffer& other);
  NoncontiguousBuffer(NoncontiguousBuffer&& other) noexcept { TakeFrom(other); }
  NoncontiguousBuffer& operator=(const NoncontiguousBuffer& other);
  NoncontiguousBuffer& operator=(NoncontiguousBuffer&& other) noexcept {
    if (this != &other) {
      Clear();
      TakeFrom(other);
    }
    return *this;
  }
  ~NoncontiguousBuffer() { Clear(); }

  size_t ByteSize() const { return byte_size_; }
  bool Empty() const { return byte_size_ == 0; }

  // The first slice; empty only if the buffer is.
  std::string_view FirstContiguous() const { return Empty() ? std::string_view() : *begin(); }

  // The slices in order. Each has data() and size(), and converts to std::string_view.
  const internal::BufferSlice* begin() const { return slices() + first_; }
  const internal::BufferSlice* end() const { return slices() + last_; }

  void Append(NoncontiguousBuffer other);
  // Copies `bytes`.
  void Append(std::string_view bytes);

  // Writing in place: Reserve returns free space at the end, and Commit makes its first `bytes`
  // part of the buffer. Nothing may come between the two. The space holds at least `at_least`
  // bytes, which must not exceed 16 KiB; `expected` says how much is still to come, if known.
  std::span<char> Reserve(size_t at_least = 1, size_t expected = 0);
  void Commit(size_t bytes);

  // Both remove the first `bytes`, which must be there. Cut returns them.
  void Skip(size_t bytes) {
    if (bytes >= FirstContiguous().size()) return Remove(bytes, nullptr);
    slices()[first_].offset += static_cast<uint32_t>(bytes);
    slices()[first_].length -= static_cast<uint32_t>(bytes);
    byte_size_ -= bytes;
  }
  NoncontiguousBuffer Cut(size_t bytes) {
    NoncontiguousBuffer front;
    CutInto(bytes, &front);
    return front;
  }
  // The same, into a buffer that must be empty.
  void CutInto(size_t bytes, NoncontiguousBuffer* front) {
    if (bytes != 0) bytes == byte_size_ ? front->TakeFrom(*this) : Remove(bytes, front);
  }

  void Clear() {
    if (last_ != 0) Release();
  }

 private:
  using Slice = internal::BufferSlice;
  static constexpr uint32_t kInlineSlices = 2;

  const Slice* slices() const { return capacity_ == kInlineSlices ? store_.local : store_.heap; }
  Slice* slices() { return capacity_ == kInlineSlices ? store_.local : store_.heap; }

  void TakeFrom(NoncontiguousBuffer& other) {
    if (other.last_ == 0) return;
    store_ = other.store_;
    byte_size_ = std::exchange(other.byte_size_, 0);
    first_ = std::exchange(other.first_, 0);
    last_ = std::exchange(other.last_, 0);
    capacity_ = std::exchange(other.capacity_, kInlineSlices);
  }
  void Push(Slice slice);
  void MakeRoom();
  void Remove(size_t bytes, NoncontiguousBuffer* into);
  void Release();

  // Slices [first_, last_) are live, and none is empty. With none live, the buffer is as new.
  union {
    Slice local[kInlineSlices];
    Slice* heap;
  } store_{.heap = nullptr};
  size_t byte_size_ = 0;
  uint32_t first_ = 0;
  uint32_t last_ = 0;
  uint32_t capacity_ = kInlineSlices;
};

// Collects pieces into a buffer.
class NoncontiguousBufferBuilder {
 public:
  void Append(NoncontiguousBuffer buffer) { buffer_.Append(std::move(buffer)); }
  void Append(std::string_view bytes) { buffer_.Append(bytes); }
  void Append(const void* data, size_t size) { Append({static_cast<const char*>(data), size}); }
  void Append(char byte) { Append(&byte, 1); }

  size_t ByteSize() const { return buffer_.ByteSize(); }
  NoncontiguousBuffer DestructiveGet() { return std::move(buffer_); }

 private:
  NoncontiguousBuffer buffer_;
};

// "Slow" says that these copy the bytes.
NoncontiguousBuffer CreateBufferSlow(std::string_view bytes);
std::string FlattenSlow(const NoncontiguousBuffer& buffer,
                        size_t max_bytes = std::numeric_limits<size_t>::max());
// Copies the first `bytes`, which must be there.
void FlattenToSlow(const NoncontiguousBuffer& buffer, void* to, size_t bytes);

}  // namespace flare
