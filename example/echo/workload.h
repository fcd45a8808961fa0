#pragma once

namespace example {

// Does what --work_us, --stall_every and --spin_us ask of a handler. It stands for code that the
// author of a service does not control, so it tells the scheduler nothing.
void OccupyThread();

}  // namespace example
