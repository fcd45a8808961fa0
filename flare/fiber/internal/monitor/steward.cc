#include "flare/fiber/internal/monitor/steward.h"

#include <fmt/core.h>

#include <thread>
#include <utility>

#include "flare/base/internal/system_calls.h"
#include "flare/base/logging.h"
#include "flare/fiber/internal/sched/group.h"

namespace flare::internal {

Steward::Steward(Group& group, const SchedulerOptions& options)
    : options_(options), worker_(group, group.crew().max_size()) {
  const auto main = [](void* self) -> void* {
    static_cast<Steward*>(self)->Run();
    return nullptr;
  };
  pthread_t thread{};
  if (const int error = System().pthread_create(&thread, nullptr, main, this)) {
    FLARE_LOG_WARNING("Cannot start the thread of last resort for group {}: {}", group.index(),
                      ErrnoText(error));
    return;
  }
  thread_ = thread;
}

bool Steward::Stop(SteadyTime deadline) {
  if (!thread_) return true;
  {
    std::unique_lock lock(mutex_);
    stopping_ = true;
    changed_.notify_one();
    if (!changed_.wait_until(lock, deadline, [this] { return exited_; })) return false;
  }
  pthread_join(*thread_, nullptr);
  thread_.reset();
  return true;
}

void Steward::SetOnDuty(bool on_duty) {
  const std::lock_guard lock(mutex_);
  if (!std::exchange(on_duty_, on_duty) && on_duty) changed_.notify_one();
}

void Steward::Run() {
  SetUpThisThread(fmt::format("flare-{}.steward", worker_.group().index()));
  if (AwaitDuty()) Serve();
  const std::lock_guard lock(mutex_);
  exited_ = true;
  changed_.notify_one();
}

// It polls, and never sleeps in the epoll set: there it would count as idle, and be woken for tasks
// that it must not run.
void Steward::Serve() {
  const WorkerThread thread(worker_.group(), options_);
  do {
    if (!worker_.RunEssentials()) std::this_thread::sleep_for(Watchdog::kTimeout);
  } while (AwaitDuty());
}

bool Steward::AwaitDuty() {
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [this] { return on_duty_ || stopping_; });
  return !stopping_;
}

}  // namespace flare::internal
