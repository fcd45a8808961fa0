#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <span>
#include <thread>
#include <vector>

#include "flare/base/internal/unique_fd.h"
#include "flare/fiber/internal/monitor/supervisor.h"

namespace flare::internal {

// The thread that watches the workers. It sleeps until a group's watchdog fires, and then has that
// group's supervisor take a look. It runs no user code, so nothing can block it. Every few seconds
// it also asks how many CPUs the process may use.
class Monitor {
 public:
  Monitor(std::span<const std::unique_ptr<Group>> groups, double usable_cpus,
          const SchedulerOptions& options);
  ~Monitor() { Stop(kNever); }

  // Returns whether the stewards have exited in time. If not, this object must never be destroyed.
  bool Stop(SteadyTime deadline);

  double usable_cpus() const { return usable_cpus_.load(std::memory_order_relaxed); }
  uint64_t looks() const { return looks_.Get(); }
  uint64_t take_overs() const;

 private:
  void Watch(int fd, Supervisor* supervisor);
  void Run();
  void FollowQuota();
  void ShareOutCpus();

  const std::span<const std::unique_ptr<Group>> groups_;
  const SchedulerOptions& options_;
  const double planned_cpus_;
  std::atomic<double> usable_cpus_;
  const UniqueFd epoll_;
  const UniqueFd stop_;
  std::vector<std::unique_ptr<Supervisor>> supervisors_;  // By group.
  SoloCounter looks_;
  std::thread thread_;
};

}  // namespace flare::internal
