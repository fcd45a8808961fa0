// A group's edge-triggered epoll set.
//
// An event can outlive what it was for, and the descriptor can be reused. So the kernel holds no
// pointer, only the index of a slot, which is never freed, and the slot's generation. One atomic
// word holds the generation, the events not yet handled, and whether the slot is queued or
// running. Whoever sets that last bit queues the slot. Thus a Pollable's events are handled by one
// worker at a time, none is lost, and one for an earlier generation changes nothing.
#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <mutex>
#include <vector>

#include "flare/base/internal/unique_fd.h"
#include "flare/fiber/internal/sched/task_queue.h"

namespace flare::internal {

class Group;
class PollSlot;

class Pollable {
 public:
  // Beside EPOLLIN, EPOLLOUT, EPOLLRDHUP, EPOLLHUP and EPOLLERR.
  static constexpr uint32_t kShutdown = 1 << 16;  // The scheduler is stopping: Remove now.
  static constexpr uint32_t kFirstOwnEvent = 1 << 17;

  // Runs as an inline task, never twice at once.
  virtual void OnEvents(uint32_t events) = 0;

 protected:
  ~Pollable() = default;
};

// A Pollable's place in a Poller.
class Registration {
 public:
  // These three return 0 or an errno.

  // Starts reporting kShutdown, and `events` on `fd` unless that is negative. The descriptor must
  // stay open until Remove. Fails with ESHUTDOWN if the scheduler is stopping.
  int Watch(int fd, uint32_t events) const;
  int Rewatch(int fd, uint32_t events) const;
  // Starts reporting `events` on a descriptor that somebody else may close at any time.
  int WatchBorrowed(int fd, uint32_t events) const;

  // Raises `events`, as the kernel would. Any thread may. Does nothing after Remove.
  void Raise(uint32_t events) const;

  // Only from OnEvents, which is then not called again. `fd` is negative if none is watched.
  void Remove(int fd) const;

 private:
  friend class Poller;
  int Control(int operation, int fd, uint32_t events) const;

  PollSlot* slot_ = nullptr;
  uint32_t generation_ = 0;
};

class Poller {
 public:
  explicit Poller(Group& group);
  ~Poller();

  // `pollable` must live until it has called Remove.
  Registration Add(Pollable* pollable);

  struct Result {
    SteadyTime now;
    bool woken;  // Whether this call took what Wake sent.
    bool more;   // Whether it may have left events behind.
  };

  // Queues a task on `ready` for each Pollable that has events. If `wait`, sleeps until there is
  // one or Wake is called; of several sleepers, the kernel picks the latest.
  Result Poll(bool wait, TaskQueue& ready);

  // Ends one sleep, now or the next. Calls that come before it ends count as one.
  void Wake();

  // How many Pollables there are.
  size_t size();

  // Raises kShutdown on all that is watched, and lets nothing more be.
  void ShutDown();

  // In a forked child: makes each of its descriptors a copy of `inert`, so that the child neither
  // uses the parent's nor keeps them open. Async-signal-safe.
  void Disown(int inert);

 private:
  friend class PollSlot;
  friend class Registration;

  // Room for four million descriptors, which is more than the kernel gives a process by default.
  static constexpr uint32_t kSlotsPerChunk = 1024;
  static constexpr uint32_t kMaxChunks = 4096;

  PollSlot& SlotAt(uint32_t index);

  Group& group_;
  const UniqueFd epoll_;
  const UniqueFd wake_;

  std::mutex mutex_;
  std::vector<PollSlot*> free_;
  uint32_t slot_count_ = 0;
  bool shut_down_ = false;
  std::array<std::atomic<PollSlot*>, kMaxChunks> chunks_{};
};

}  // namespace flare::internal
