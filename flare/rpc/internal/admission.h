// Decides which calls a server runs, whichever protocol they came by. A call is judged twice, both
// times before its body is parsed: when it arrives, by what the server already holds, and when its
// turn comes, by how long it has waited. docs/operations.md has the limits.
#pragma once

#include <atomic>
#include <cstddef>
#include <string>

#include "flare/base/chrono.h"
#include "flare/base/status.h"
#include "flare/rpc/internal/method.h"
#include "flare/rpc/internal/quota.h"
#include "flare/rpc/server.h"

namespace flare::internal {

// Thread-safe. `group` is that of the call's connection. A failure is the call's answer.
class Admission {
 public:
  Admission(const Server::Options& options, size_t groups);

  // A call that has entered must Leave, with the same arguments.
  Status Enter(const Method& method, size_t group, size_t bytes);
  void Leave(const Method& method, size_t group, size_t bytes);
  // For a call that has entered with `bytes`. If this succeeds, it must Leave with `new_bytes`.
  Status Grow(const Method& method, size_t group, size_t bytes, size_t new_bytes);

  // For a call that was received at `received` and has not started.
  Status JudgeWait(const Method& method, size_t group, SteadyTime received, SteadyTime now) {
    const Duration waited = now - received;
    if (waited <= prompt_ && waited <= method.limits().max_queueing_delay) [[likely]]
      return {};
    return JudgeLongWait(method, group, received, now);
  }
  void NoteStart(const Method& method, size_t group, Duration waited) {
    if (waited <= shed_target_) method.load().queues[group].NoteOnTime();
  }

  // From now on, no call enters.
  void Close() { closed_ = true; }
  bool closed() const { return closed_.load(); }

  // The bytes of requests that are still arriving, and of replies that are still leaving.
  Quota& transit_bytes() { return transit_bytes_; }
  const Quota& calls() const { return calls_; }

 private:
  Status JudgeLongWait(const Method& method, size_t group, SteadyTime received, SteadyTime now);

  const Duration max_delay_;
  const Duration shed_target_;
  const Duration shed_after_;
  const Duration prompt_;  // Neither of the server's limits applies to a wait this short.
  std::atomic<bool> closed_{false};
  Quota calls_;
  Quota request_bytes_;
  Quota transit_bytes_;
};

// A refusal for overload. It is also logged, at most once a second.
Status Overloaded(std::string why);

}  // namespace flare::internal
