// A slab is a row of stacks, each above its gap. A waiting fiber needs the top page of its stack, a
// page table for that page, and a page table for the markers that guard its gap. Large stacks are
// spaced so that the top of one and the gap of the next are in the same table:
//
//         page table:  |   2 MiB   |   2 MiB   | ... |   2 MiB   |   2 MiB   | ...
//         slab:              [ gap ][ stack 0             ][ gap ][ stack 1
//
// The space that this leaves over goes to the stack. The stride is an odd number of pages, a little
// short of a whole number of tables, so that the tops do not compete for one set of the TLB.
#include "flare/fiber/internal/context/stack_allocator.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <bit>
#include <cstdint>
#include <iterator>

#include "flare/base/internal/system_calls.h"
#include "flare/base/logging.h"
#include "flare/fiber/internal/context/stack_directory.h"
#include "flare/fiber/internal/placement/address_space.h"

namespace flare::internal {
namespace {

constexpr size_t kThreadStackBytes = size_t{8} << 20;
constexpr size_t kGapBytes = size_t{1} << 20;  // What the kernel leaves below the main stack.

// Where address space is limited, stacks shrink until so many fit, but only to this size.
constexpr size_t kWantedStacks = 10'000;
constexpr size_t kMinChosenBytes = size_t{128} * 1024;

// Slabs grow with their number, so that a process with few fibers maps little.
constexpr size_t kMinStacksPerSlab = 4;
constexpr size_t kMaxStacksPerSlab = 64;
// By this much each top is lower in its table. The last still has its shallow part in that table.
constexpr size_t kStaggerPages = 3;

constexpr int kMadviseGuardInstall = 102;  // Linux 6.13. Older headers lack the name.

std::atomic<size_t> mapped_bytes{0};  // Of all slabs in the process.

size_t RoundUp(size_t value, size_t unit) { return (value + unit - 1) / unit * unit; }

// What one page table maps.
size_t TableBytes() { return getpagesize() / sizeof(uint64_t) * getpagesize(); }

size_t GapFor(size_t stack_bytes) {
  return ReadAddressSpace() ? std::min(RoundUp(stack_bytes, getpagesize()), kGapBytes) : kGapBytes;
}

size_t StrideFor(size_t stack_and_gap) {
  const size_t page = getpagesize();
  const size_t tight = (RoundUp(stack_and_gap, page) / page | 1) * page;
  if (tight <= TableBytes()) return tight;  // There is at most one table for each anyway.
  return RoundUp(stack_and_gap + kStaggerPages * page, TableBytes()) - kStaggerPages * page;
}

}  // namespace

std::optional<size_t> CountStacksThatFit(size_t stack_bytes) {
  const std::optional<AddressSpace> space = ReadAddressSpace();
  if (!space) return std::nullopt;
  return space->bytes_left / 2 / StrideFor(stack_bytes + GapFor(stack_bytes));
}

size_t ChooseStackBytes() {
  const std::optional<AddressSpace> space = ReadAddressSpace();
  if (!space) return kThreadStackBytes;
  size_t bytes = kThreadStackBytes;
  const auto how_many = [&] { return CountStacksThatFit(bytes).value_or(0); };
  while (bytes > kMinChosenBytes && how_many() < kWantedStacks) bytes /= 2;
  if (bytes == kThreadStackBytes) return bytes;
  FLARE_LOG_WARNING(
      "{} leaves {} MiB of address space, so a fiber's stack holds {} KiB instead of {} MiB, and "
      "about {} calls can wait at once. Raise that limit, or set --flare_fiber_stack_size.",
      space->limit, space->bytes_left >> 20, bytes >> 10, kThreadStackBytes >> 20, how_many());
  return bytes;
}

class StackAllocator::Slab {
 public:
  static size_t BytesFor(size_t count, size_t stride) {
    return count * stride + (stride > TableBytes() ? TableBytes() : 0);  // With room to align.
  }

  // Owns `mapping`, which has that many bytes.
  Slab(char* mapping, size_t count, size_t stride, size_t gap)
      : mapping_(mapping, {BytesFor(count, stride)}),
        stride_(stride),
        gap_(gap),
        all_(~uint64_t{0} >> (64 - count)),
        listing_(Aligned(mapping), stride, count) {
    mapped_bytes += mapping_.get_deleter().bytes;
  }

  bool empty() const { return taken_ == 0; }
  bool full() const { return taken_ == all_; }

  Stack Take() {
    const int index = std::countr_one(taken_);
    const uint64_t bit = uint64_t{1} << index;
    char* const gap = listing_.base() + index * stride_;
    taken_ |= bit;
    if (!(guarded_ & bit) && System().madvise(gap, gap_, kMadviseGuardInstall) == 0) {
      guarded_ |= bit;
    }
    return {.bottom = gap + gap_,
            .size = stride_ - gap_,
            .gap = gap_,
            .guarded = (guarded_ & bit) != 0};
  }

  void Give(const Stack& stack) {
    taken_ &= ~(uint64_t{1} << (stack.bottom - listing_.base()) / stride_);
  }

 private:
  struct Unmap {
    void operator()(char* mapping) const {
      munmap(mapping, bytes);
      mapped_bytes -= bytes;
    }
    size_t bytes;
  };

  // Where the first gap must begin to end with a page table.
  char* Aligned(char* mapping) const {
    if (stride_ <= TableBytes()) return mapping;
    const uintptr_t gap_end = reinterpret_cast<uintptr_t>(mapping) + gap_;
    return mapping + (RoundUp(gap_end, TableBytes()) - gap_end);
  }

  const std::unique_ptr<char, Unmap> mapping_;
  const size_t stride_;
  const size_t gap_;
  const uint64_t all_;  // These have a bit for each stack.
  uint64_t taken_ = 0;
  uint64_t guarded_ = 0;
  StackListing listing_;
};

StackAllocator::StackAllocator(size_t stack_bytes, Share share)
    : share_(share), gap_(GapFor(stack_bytes)), stride_(StrideFor(stack_bytes + gap_)) {}

StackAllocator::~StackAllocator() = default;

std::optional<Stack> StackAllocator::Allocate() {
  const std::lock_guard lock(mutex_);
  if (with_room_.empty() && !AddSlab()) return std::nullopt;
  Slab* const slab = *with_room_.begin();
  const Stack stack = slab->Take();
  if (slab->full()) with_room_.erase(slab);
  ++in_use_;
  return stack;
}

void StackAllocator::Free(Stack stack) {
  madvise(stack.bottom, stack.size, MADV_DONTNEED);
  const std::lock_guard lock(mutex_);
  const auto entry = std::prev(slabs_.upper_bound(stack.bottom));
  Slab* const slab = entry->second.get();
  slab->Give(stack);
  --in_use_;
  if (slab->empty()) {  // Only unmapping frees its page tables.
    with_room_.erase(slab);
    slabs_.erase(entry);
  } else {
    with_room_.insert(slab);
  }
}

size_t StackAllocator::in_use() {
  const std::lock_guard lock(mutex_);
  return in_use_;
}

bool StackAllocator::AddSlab() {
  const std::optional<AddressSpace> space = ReadAddressSpace();
  const auto within_share = [&](size_t bytes) {
    return !space ||
           (bytes < space->bytes_left &&
            (mapped_bytes + bytes) / static_cast<int>(share_) <= space->bytes_left - bytes);
  };
  size_t count = std::clamp(in_use_, kMinStacksPerSlab, kMaxStacksPerSlab);
  while (count > 0 && !within_share(Slab::BytesFor(count, stride_))) count /= 2;
  if (count == 0) return false;

  const size_t bytes = Slab::BytesFor(count, stride_);
  void* const mapping =
      System().mmap(nullptr, bytes, PROT_READ | PROT_WRITE,
                    MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_STACK, -1, 0);
  if (mapping == MAP_FAILED) return false;
  madvise(mapping, bytes, MADV_NOHUGEPAGE);  // A fiber seldom touches more than two pages.
  auto slab = std::make_unique<Slab>(static_cast<char*>(mapping), count, stride_, gap_);
  with_room_.insert(slab.get());
  slabs_.emplace(static_cast<char*>(mapping), std::move(slab));
  return true;
}

}  // namespace flare::internal
