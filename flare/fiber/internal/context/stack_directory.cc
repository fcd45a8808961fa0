#include "flare/fiber/internal/context/stack_directory.h"

#include <mutex>
#include <utility>

#include "flare/base/internal/sanitizers.h"

#if FLARE_INTERNAL_ASAN
#include <sanitizer/lsan_interface.h>
#endif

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

void StackListing::ShowToLeakChecker() {
#if FLARE_INTERNAL_ASAN
  constexpr size_t kBelowFrameBytes = 1024;  // The last frame's own, and the saved registers.
  for (const uintptr_t address : AllLabels()) {
    const auto* label = reinterpret_cast<const StackLabel*>(address);
    if (!label->paused_frame) continue;
    const char* from = static_cast<const char*>(label->paused_frame) - kBelowFrameBytes;
    __lsan_register_root_region(from, reinterpret_cast<const char*>(label) - from);
  }
#endif
}

}  // namespace flare::internal
