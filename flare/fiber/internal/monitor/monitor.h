#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <thread>
#include <vector>

#include "flare/base/internal/unique_fd.h"
#include "flare/fiber/internal/monitor/supervisor.h"

namespace flare::internal {

// The one thread that is not a worker. It sleeps until a group's watchdog fires, and then has that
// group's supervisor take a look. It runs no user code, so nothing can block it.
class Monitor {
 public:
  Monitor(std::span<const std::unique_ptr<Group>> groups, double usable_cpus,
          const SchedulerOptions& options);
  ~Monitor() { Stop(); }

  void Stop();

  uint64_t looks() const { return looks_.Get(); }
  uint64_t take_overs() const;

 private:
  void Watch(int fd, Supervisor* supervisor);
  void Run();

  const UniqueFd epoll_;
  const UniqueFd stop_;
  std::vector<std::unique_ptr<Supervisor>> supervisors_;
  SoloCounter looks_;
  std::thread thread_;
};

}  // namespace flare::internal
