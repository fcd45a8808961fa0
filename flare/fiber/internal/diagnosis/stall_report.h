#pragma once

#include <pthread.h>

#include <optional>

#include "flare/base/chrono.h"
#include "flare/fiber/internal/sched/worker.h"

namespace flare::internal {

// Logs the name and the stack of a task that has held its worker for too long, at most one a second
// in the process. Each report gets a thread of its own, as it takes milliseconds, and needs locks
// (the loader's, the log's) that the very task may hold. For the monitor's thread.
class StallReporter {
 public:
  StallReporter() = default;
  ~StallReporter();
  StallReporter(const StallReporter&) = delete;
  StallReporter& operator=(const StallReporter&) = delete;

  // Never waits. Returns false if it cannot report now: ask again later. `worker` may leave `stint`
  // at any moment, but must outlive this object.
  bool Report(const Worker& worker, Worker::Stint stint, SteadyTime now);

 private:
  void Write() const;

  // These belong to the thread, while there is one.
  const Worker* worker_ = nullptr;
  Worker::Stint stint_;
  const char* name_ = nullptr;
  Duration held_{};

  std::optional<pthread_t> thread_;
};

}  // namespace flare::internal
