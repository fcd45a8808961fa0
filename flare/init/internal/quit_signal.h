#pragma once

namespace flare::internal {

// Catches SIGINT and SIGTERM ahead of WaitForQuitSignal, unless the program handles them itself.
// One that comes then still ends the process, a few seconds later, if nobody has asked for it.
void HoldQuitSignals();

}  // namespace flare::internal
