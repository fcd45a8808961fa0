#pragma once

#include <atomic>
#include <cstddef>
#include <string_view>
#include <vector>

#include "flare/fiber/internal/sched/task.h"
#include "flare/rpc/internal/quota.h"
#include "flare/rpc/internal/standing_queue.h"

namespace google::protobuf {
class MethodDescriptor;
}  // namespace google::protobuf

namespace flare::internal {

class CallMetrics;
class ServerCall;

struct MethodLimits {
  size_t max_ongoing_requests = 0;  // 0: none.
  Duration max_queueing_delay = Duration::max();
  bool exempt = false;  // A built-in page, which no limit of the server's refuses.
};

// What Admission keeps for each method. A method is shed only for the queue that its own calls see,
// so one that hangs takes no other with it.
struct MethodLoad {
  MethodLoad(const MethodLimits& limits, size_t groups)
      : calls(limits.max_ongoing_requests, groups), queues(groups) {}

  Quota calls;
  std::vector<StandingQueue> queues;  // One for each group.
};

// Something that calls are dispatched to: a method of a service, or an HTTP route.
class Method {
 public:
  // `name` is how logs and metrics know it.
  explicit Method(std::string_view name, bool streams = false);
  virtual ~Method();

  // Runs the user's code on the call's fiber, and replies. If it returns or throws without having
  // replied, the call replies with its status.
  virtual void Invoke(ServerCall& call) const = 0;

  // Null for an HTTP route.
  virtual const google::protobuf::MethodDescriptor* descriptor() const { return nullptr; }
  // Whether either side does, so that its calls must be StreamingCalls.
  bool streams() const { return streams_; }

  std::string_view name() const { return profile_->name(); }
  TaskProfile* profile() const { return profile_; }
  CallMetrics& metrics() const { return metrics_; }

  // Only before the server starts.
  void set_limits(const MethodLimits& limits) { limits_ = limits; }
  const MethodLimits& limits() const { return limits_; }

  // Made on first use, as a method may be older than the runtime.
  MethodLoad& load() const {
    MethodLoad* load = load_.load(std::memory_order_acquire);
    return load ? *load : MakeLoad();
  }

 private:
  MethodLoad& MakeLoad() const;

  TaskProfile* const profile_;
  const bool streams_;
  CallMetrics& metrics_;
  MethodLimits limits_;
  mutable std::atomic<MethodLoad*> load_{nullptr};
};

}  // namespace flare::internal
