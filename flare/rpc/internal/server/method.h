#pragma once

#include <atomic>
#include <cstddef>
#include <memory>
#include <string_view>
#include <vector>

#include "flare/fiber/internal/sched/task.h"

namespace google::protobuf {
class MethodDescriptor;
}  // namespace google::protobuf

namespace flare {
class ServerInterceptor;
}  // namespace flare

namespace flare::internal {

// What a call is counted as if it names none. A peer's own words are never a label.
inline constexpr std::string_view kUnknownMethod = "unknown";

// What a method or a page that the framework adds is for.
enum class Builtin { kPage, kProbe };

class CallMetrics;
class MethodLoad;
class ServerCall;

struct MethodLimits {
  size_t max_ongoing_requests = 0;  // 0: none.
  Duration max_queueing_delay = Duration::max();
  bool automatic = true;  // Whether the server may find that it is overloaded.
  bool exempt = false;    // A built-in page, which no limit of the server's refuses.
};

// Something that calls are dispatched to: a method of a service, or an HTTP route.
class Method {
 public:
  using Interceptors = std::vector<std::shared_ptr<ServerInterceptor>>;

  // An HTTP route. `name` is how logs and metrics know it.
  explicit Method(std::string_view name);
  // A method of a service. `interceptors` must outlive it, and may grow until the server starts.
  Method(const google::protobuf::MethodDescriptor& descriptor, const Interceptors& interceptors);
  virtual ~Method();

  // Runs the user's code on the call's fiber, and replies while the response lives. If it returns
  // or throws without having replied, the call replies with its status.
  virtual void Invoke(ServerCall& call) const = 0;

  // Null for an HTTP route.
  const google::protobuf::MethodDescriptor* descriptor() const { return descriptor_; }
  const Interceptors& interceptors() const { return *interceptors_; }
  // Whether either side does, so that its calls must be StreamingCalls.
  bool streams() const { return streams_; }

  std::string_view name() const { return name_; }
  // Small, and unique among the protobuf methods of its server.
  size_t number() const { return number_; }
  void set_number(size_t number) { number_ = number; }
  TaskProfile* profile() const { return profile_; }
  CallMetrics& metrics() const { return metrics_; }

  // Whether its smaller requests, once parsed, have been enough to matter together. Thread-safe.
  bool swells() const { return swells_.load(std::memory_order_relaxed); }
  void NoteSwelling() const {
    if (!swells()) swells_.store(true, std::memory_order_relaxed);
  }

  // Only before the server starts. Its flag is on top of these, and its MethodLoad has the sum.
  void set_limits(const MethodLimits& limits) { limits_ = limits; }
  // For a built-in one that runs none of the program's code: it is served when all threads are
  // held.
  void MakeEssential() { profile_ = TaskProfile::Named(name(), /*essential=*/true); }
  const MethodLimits& limits() const { return limits_; }

  // A built-in health check, which the authenticator is not asked about.
  void MakeProbe() { probe_ = true; }
  bool is_probe() const { return probe_; }

  // Set as the server starts.
  // Whether a filter or the authenticator may have to see its calls.
  void set_guarded(bool guarded) { guarded_ = guarded; }
  bool guarded() const { return guarded_; }
  // Whether a call of it may leave a record though it has no metadata, is quick, and succeeds.
  void set_observed(bool observed) { observed_ = observed; }
  bool observed() const { return observed_; }
  void set_load(std::unique_ptr<MethodLoad> load);
  MethodLoad& load() const { return *load_; }

 private:
  TaskProfile* profile_;
  const std::string_view name_ = profile_->name();
  size_t number_ = 0;
  const google::protobuf::MethodDescriptor* descriptor_ = nullptr;
  const Interceptors* interceptors_;
  bool streams_ = false;
  bool probe_ = false;
  bool guarded_ = false;
  bool observed_ = false;
  mutable std::atomic<bool> swells_{false};
  CallMetrics& metrics_;
  MethodLimits limits_;
  std::unique_ptr<MethodLoad> load_;
};

}  // namespace flare::internal
