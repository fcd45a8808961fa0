#pragma once

#include "flare/base/chrono.h"
#include "flare/fiber/internal/worker.h"

namespace flare::internal {

// Logs, at a limited rate, that `worker` has been in `stint` for too long. For the monitor's
// thread, once for each such stint. The worker may leave the stint at any moment.
void ReportStall(Worker& worker, Worker::Stint stint, SteadyTime now);

}  // namespace flare::internal
