// The descriptors that a group's fibers wait for, but that belong to other code.
//
// That code may close one at any time, and its number may then become that of a connection. So
// they have an epoll set of their own, which is one Pollable of the group's: whatever is done here
// to a stale number cannot disturb a connection.
//
// Nothing is remembered of a descriptor between waits. Each wait arms it for one report, level-
// triggered, of all that its sleepers want, and the kernel says if it is new. A report wakes all of
// them, to look for themselves and arm it again. Arming and reporting are under one lock, so every
// sleeper that is listed has a report to come. A stale report only costs a look.
#pragma once

#include <cstdint>
#include <mutex>
#include <unordered_map>
#include <vector>

#include "flare/base/internal/unique_fd.h"
#include "flare/fiber/internal/context/call_scope.h"
#include "flare/fiber/internal/sched/poller.h"

namespace flare::internal {

// Thread-safe. It opens nothing until it is first used.
class DescriptorSet final : private Pollable {
 public:
  // One wait, for any number of descriptors.
  struct Sleeper {
    CancelSignal woken;
    bool lost_descriptor = false;  // One was closed and its number reused. Read it after Remove.
  };

  explicit DescriptorSet(Poller& poller) : poller_(poller) {}

  // Wakes `sleeper` when `fd` may have one of `events`. Returns 0 or an errno, which is ESHUTDOWN
  // if the scheduler is stopping.
  int Add(int fd, uint32_t events, Sleeper* sleeper);
  // Afterwards it is not touched on account of `fd`. Harmless if it was woken, or never added.
  void Remove(int fd, Sleeper* sleeper);

 private:
  struct Wanted {
    uint32_t events = 0;
    std::vector<Sleeper*> sleepers;
  };

  int Open();
  int Arm(int operation, int fd, uint32_t events);
  void Wake(int fd);
  void OnEvents(uint32_t events) override;

  Poller& poller_;
  std::mutex mutex_;
  UniqueFd epoll_;
  Registration registration_;
  bool registered_ = false;
  bool shut_down_ = false;
  std::unordered_map<int, Wanted> wanted_;
};

}  // namespace flare::internal
