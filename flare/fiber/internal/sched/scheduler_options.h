#pragma once

#include <chrono>
#include <cstddef>
#include <functional>

namespace flare::internal {

struct SchedulerOptions {
  // The least that a fiber's stack holds. 0: a thread's 8 MiB, or less if address space is limited.
  size_t stack_bytes = 0;

  // Threads that may be added for blocked workers, shared out among the groups. Negative: 32 for
  // each worker, and at least 512.
  int max_spare_workers = -1;

  // Gives Placement::usable_cpus as it is now. Empty: that does not change.
  std::function<double()> read_usable_cpus = {};
  // Whether the number of workers changes with it.
  bool workers_follow_cpus = false;

  // A task that holds its worker for this long is logged. Zero: none is.
  std::chrono::milliseconds stall_report_threshold{1000};

  // Run on each worker thread, before its first task and after its last.
  std::function<void()> on_worker_start;
  std::function<void()> on_worker_exit;
};

}  // namespace flare::internal
