// Decides which calls a server runs, whichever protocol they came by. A call is judged twice, both
// times before its body is parsed: when it arrives, by what the server and its method already hold,
// and when its turn comes, by how long it has waited. docs/reference/limits.md has the limits.
#pragma once

#include <atomic>
#include <cstddef>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "flare/base/chrono.h"
#include "flare/base/status.h"
#include "flare/rpc/internal/server/admission/method_load.h"
#include "flare/rpc/internal/server/admission/quota.h"
#include "flare/rpc/internal/server/admission/transit_budget.h"
#include "flare/rpc/internal/server/method.h"
#include "flare/rpc/server.h"

namespace flare::internal {

// The limits that can change while a server runs. They mean what they do in Server::Options.
struct LiveLimits {
  size_t max_concurrent_requests;
  size_t max_concurrent_connections;
  Duration max_request_queueing_delay;
  Duration shed_queueing_delay;
  Duration shed_after;
  std::string method_limits;  // As their flag has them.
};

// Thread-safe. `group` is that of the call's connection. A failure is the call's answer.
class Admission {
 public:
  Admission(const Server::Options& options, size_t groups);

  // When a call was received, and when its caller gives up.
  struct Times {
    SteadyTime received;
    SteadyTime deadline;
  };

  // For each method, before anything else.
  void Prepare(Method& method) const;
  // The first, and then the second for each method: before any call, and again at any time.
  void SetLimits(const LiveLimits& limits);
  void SetLimits(const Method& method, const MethodLimits& limits) const;

  // A call that has entered must Leave, with the same arguments. `capped` starts as false, and says
  // whether the call counts against its method's max_ongoing_requests.
  Status Enter(const Method& method, size_t group, size_t bytes, Times times, bool* capped);
  void Leave(const Method& method, size_t group, size_t bytes, bool capped);
  // For a call that has entered with `bytes`. If this succeeds, it must Leave with `new_bytes`.
  Status Grow(const Method& method, size_t group, size_t bytes, size_t new_bytes);
  // For a call that has entered with `bytes`, and must now Leave with the smaller `new_bytes`.
  void Shrink(const Method& method, size_t group, size_t bytes, size_t new_bytes);
  size_t max_request_bytes() const { return request_bytes_.limit(); }  // Of all calls together.

  // For a call that has not started.
  Status JudgeWait(const Method& method, size_t group, Times times, SteadyTime now) {
    if (now - times.received <= method.load().prompt()) [[likely]]
      return {};
    return JudgeLongWait(method, group, times, now);
  }
  void NoteStart(const Method& method, size_t group, Duration waited) {
    if (waited <= shed_target_.load(std::memory_order_relaxed)) {
      method.load().queue(group).NoteOnTime();
    }
  }

  // What the methods of one name have in flight, and the most that they may have now, if there is a
  // limit for them alone. Built-in pages are left out.
  struct Usage {
    size_t in_flight = 0;
    std::optional<size_t> limit;
  };
  std::map<std::string_view, Usage> ReadUsage(std::span<Method* const> methods);

  // From now on, connections refuse new calls.
  void Close() { closed_ = true; }
  bool closed() const { return closed_.load(); }

  // The bytes of requests that are still arriving, and of replies that are still leaving.
  TransitBudget& transit_bytes() { return transit_bytes_; }
  const Quota& calls() const { return calls_; }

 private:
  Status NoRoomInMethod(const Method& method, size_t group);
  Status TakeBytes(const Method& method, size_t group, size_t bytes);
  Status JudgeLongWait(const Method& method, size_t group, Times times, SteadyTime now);
  bool Sheds(const Method& method, size_t group, Times times, SteadyTime now);

  const size_t groups_;
  const size_t stacks_;  // How many fit into the address space.
  std::atomic<Duration> max_delay_{};
  std::atomic<Duration> shed_target_{};
  std::atomic<Duration> shed_after_{};
  std::atomic<bool> closed_{false};
  Quota calls_;
  Quota request_bytes_;
  TransitBudget transit_bytes_;
};

// A refusal for overload. It is also logged, at most once a second.
Status Overloaded(std::string why);

}  // namespace flare::internal
