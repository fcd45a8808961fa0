#include "flare/base/buffer.h"

#include <algorithm>
#include <cstring>

#include "flare/base/logging.h"

namespace flare {

using internal::BufferBlock;

NoncontiguousBuffer::NoncontiguousBuffer(const NoncontiguousBuffer& other) {
  for (const Slice& slice : other) {
    slice.block->Ref();
    Push(slice);
  }
}

NoncontiguousBuffer& NoncontiguousBuffer::operator=(const NoncontiguousBuffer& other) {
  if (this != &other) *this = NoncontiguousBuffer(other);
  return *this;
}

void NoncontiguousBuffer::Append(NoncontiguousBuffer other) {
  if (Empty()) return TakeFrom(other);
  for (; other.first_ != other.last_; ++other.first_) Push(*other.begin());
}

[[gnu::flatten]] void NoncontiguousBuffer::Append(std::string_view bytes) {
  while (!bytes.empty()) {
    const std::span<char> space = Reserve(1, bytes.size());
    const size_t copied = std::min(space.size(), bytes.size());
    memcpy(space.data(), bytes.data(), copied);
    Commit(copied);
    bytes.remove_prefix(copied);
  }
}

std::span<char> NoncontiguousBuffer::Reserve(size_t at_least, size_t expected) {
  size_t wanted = std::max(at_least, expected);
  if (last_ != 0) {
    const Slice& tail = end()[-1];
    const size_t used = tail.offset + tail.length;
    const size_t room = tail.block->capacity() - used;
    if (tail.block->exclusive()) {
      if (room >= at_least) return {tail.block->data() + used, room};
      // A writer that fills blocks with no end in sight gets larger ones.
      wanted = std::max(wanted, std::min<size_t>(2 * size_t{tail.length}, byte_size_ + 1));
    }
  }
  BufferBlock* block = BufferBlock::New(wanted);
  Push({block, 0, 0});
  return {block->data(), block->capacity()};
}

void NoncontiguousBuffer::Commit(size_t bytes) {
  Slice& tail = slices()[last_ - 1];
  tail.length += static_cast<uint32_t>(bytes);
  byte_size_ += bytes;
  if (tail.length != 0) return;
  if (Empty()) return Release();
  tail.block->Unref();
  --last_;
}

inline void NoncontiguousBuffer::Push(Slice slice) {
  if (last_ == capacity_) MakeRoom();
  slices()[last_++] = slice;
  byte_size_ += slice.length;
}

[[gnu::noinline]] void NoncontiguousBuffer::MakeRoom() {
  const uint32_t count = last_ - first_;
  if (count <= capacity_ / 2) {
    std::copy(begin(), end(), slices());
  } else {
    auto* larger = new Slice[size_t{capacity_} * 4];
    std::copy(begin(), end(), larger);
    if (capacity_ != kInlineSlices) delete[] store_.heap;
    store_.heap = larger;
    capacity_ *= 4;
  }
  first_ = 0;
  last_ = count;
}

void NoncontiguousBuffer::Remove(size_t bytes, NoncontiguousBuffer* into) {
  FLARE_CHECK(bytes <= byte_size_, "cannot take {} bytes from a buffer of {}", bytes, byte_size_);
  byte_size_ -= bytes;
  while (bytes != 0) {
    Slice& slice = slices()[first_];
    if (bytes < slice.length) {
      const auto part = static_cast<uint32_t>(bytes);
      if (into) {
        slice.block->Ref();
        into->Push({slice.block, slice.offset, part});
      }
      slice.offset += part;
      slice.length -= part;
      return;
    }
    bytes -= slice.length;
    ++first_;
    into ? into->Push(slice) : slice.block->Unref();
  }
  if (Empty()) Clear();
}

void NoncontiguousBuffer::Release() {
  for (const Slice& slice : *this) slice.block->Unref();
  if (capacity_ != kInlineSlices) delete[] store_.heap;
  byte_size_ = first_ = last_ = 0;
  capacity_ = kInlineSlices;
}

NoncontiguousBuffer CreateBufferSlow(std::string_view bytes) {
  NoncontiguousBuffer buffer;
  buffer.Append(bytes);
  return buffer;
}

std::string FlattenSlow(const NoncontiguousBuffer& buffer, size_t max_bytes) {
  const size_t size = std::min(buffer.ByteSize(), max_bytes);
  std::string flat;
  flat.reserve(size);
  for (const auto* slice = buffer.begin(); flat.size() < size; ++slice) {
    flat.append(slice->data(), std::min(slice->size(), size - flat.size()));
  }
  return flat;
}

void FlattenToSlow(const NoncontiguousBuffer& buffer, void* to, size_t bytes) {
  FLARE_CHECK(bytes <= buffer.ByteSize(), "cannot copy {} bytes from a buffer of {}", bytes,
              buffer.ByteSize());
  auto* out = static_cast<char*>(to);
  for (const auto* slice = buffer.begin(); bytes != 0; ++slice) {
    const size_t part = std::min(slice->size(), bytes);
    out = std::copy_n(slice->data(), part, out);
    bytes -= part;
  }
}

}  // namespace flare
