#include "flare/base/internal/per_thread.h"

#include <pthread.h>

#include <mutex>
#include <utility>
#include <vector>

#include "flare/base/internal/thread_local.h"

namespace flare::internal {
namespace {

thread_local uint32_t own_number = 0;

class Numbers {
 public:
  static Numbers& Get() {
    static auto& numbers = *new Numbers;
    return numbers;
  }

  uint32_t Take() {
    pthread_setspecific(exit_hook_, this);
    const std::lock_guard lock(mutex_);
    if (free_.empty()) return ++last_;
    const uint32_t number = free_.back();
    free_.pop_back();
    return number;
  }

 private:
  // A key's destructor runs after those of thread_locals, which may still count things.
  Numbers() {
    pthread_key_create(&exit_hook_, [](void* /*numbers*/) {
      const std::lock_guard lock(Get().mutex_);
      Get().free_.push_back(std::exchange(own_number, 0));
    });
  }

  pthread_key_t exit_hook_{};
  std::mutex mutex_;
  uint32_t last_ = 0;
  std::vector<uint32_t> free_;
};

}  // namespace

FLARE_INTERNAL_OPAQUE uint32_t ThreadNumber() {
  if (own_number == 0) [[unlikely]]
    own_number = Numbers::Get().Take();
  return own_number;
}

}  // namespace flare::internal
