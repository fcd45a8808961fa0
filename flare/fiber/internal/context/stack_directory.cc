#include "flare/fiber/internal/context/stack_directory.h"

#include <mutex>
#include <utility>

extern "C" {
// The head of the list. Its name carries the version of the layout.
[[gnu::used, gnu::visibility("default")]] flare::internal::StackListing* flare_stacks_v1 = nullptr;
}

namespace flare::internal {
namespace {

constinit std::mutex mutex;

}  // namespace

StackListing::StackListing(char* base, size_t stride, size_t count)
    : base_(base), stride_(stride), count_(count) {
  const std::lock_guard lock(mutex);
  next_ = std::exchange(flare_stacks_v1, this);
}

StackListing::~StackListing() {
  const std::lock_guard lock(mutex);
  StackListing** link = &flare_stacks_v1;
  while (*link != this) link = &(*link)->next_;
  *link = next_;
}

uintptr_t StackListing::label(size_t index) const {
  return reinterpret_cast<uintptr_t>(StackLabel::Below(base_ + (index + 1) * stride_));
}

std::vector<uintptr_t> StackListing::AllLabels() {
  std::vector<uintptr_t> labels;
  const std::lock_guard lock(mutex);
  for (const StackListing* listing = flare_stacks_v1; listing; listing = listing->next_) {
    for (size_t i = 0; i < listing->count_; ++i) labels.push_back(listing->label(i));
  }
  return labels;
}

uintptr_t StackListing::LabelOfStackAt(uintptr_t address) {
  const std::lock_guard lock(mutex);
  for (const StackListing* listing = flare_stacks_v1; listing; listing = listing->next_) {
    const size_t index = (address - reinterpret_cast<uintptr_t>(listing->base_)) / listing->stride_;
    if (index < listing->count_) return listing->label(index);
  }
  return 0;
}

}  // namespace flare::internal
