#include "flare/fiber/internal/stall_report.h"

#include <chrono>

#include "flare/base/logging.h"

namespace flare::internal {

void ReportStall(Worker& worker, Worker::Stint stint, SteadyTime now) {
  const TaskProfile* profile = worker.profile();
  if (!profile || worker.stint() != stint) return;
  const auto held = std::chrono::duration_cast<std::chrono::milliseconds>(now - stint.since());
  FLARE_LOG_WARNING_EVERY_SECOND("{} has held its worker for {} ms.", profile->name(),
                                 held.count());
}

}  // namespace flare::internal
