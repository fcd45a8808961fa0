#pragma once

#include <map>
#include <string>
#include <vector>

#include "flare/base/internal/function.h"
#include "flare/fiber/mutex.h"
#include "flare/fiber/semaphore.h"
#include "flare/rpc/naming/internal/background_fiber.h"
#include "flare/rpc/naming/name_resolver.h"

namespace flare::internal {

// Passes a source's lists on, but distrusts one that has collapsed: one with fewer than half the
// servers that a list had within the last `period`. Servers that lose their registry drop out of it
// one by one though they are healthy, and the last of them must not get all the calls.
//
// While the list is collapsed, the servers that were withdrawn are added to it, each until `period`
// after its withdrawal, or until it fails to accept a connection. So a fleet that has really shrunk
// is soon believed.
class CollapseGuard {
 public:
  using Servers = std::vector<NameResolver::Server>;
  using Listener = Function<void(const Servers&)>;

  // `listener` runs once at a time, and gets no list twice in a row. `uri` is for logs.
  CollapseGuard(std::string uri, Duration period, Listener listener);

  // One call at a time.
  void Update(Servers listed);

 private:
  struct Withdrawn {
    enum class State : uint8_t {
      kDropped,  // It must accept a connection before it gets calls again.
      kServing,
      kGone,
    };

    NameResolver::Server server;
    SteadyTime until;
    State state = State::kServing;
    SteadyTime next_check = {};
  };

  void Publish();
  void Watch();
  Servers TakeDueForCheck();

  const std::string uri_;
  const Duration period_;
  const Listener listener_;

  fiber::Mutex mutex_;
  Servers listed_;
  size_t listed_count_ = 0;                     // Of distinct addresses.
  std::map<std::string, Withdrawn> withdrawn_;  // By address.
  std::map<size_t, SteadyTime> past_counts_;    // Of earlier lists, and until when each counts.
  Servers published_;
  bool collapsed_ = false;
  bool watching_ = false;

  fiber::CountingSemaphore collapses_{0};
  BackgroundFiber fiber_;  // Starts at the first collapse. Last, as it uses the rest.
};

}  // namespace flare::internal
