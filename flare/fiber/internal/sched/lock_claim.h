// A fiber that holds one of our locks, or is next in line for it, may be what other methods wait
// for. So its method's limit does not keep it back until it has let go: see SlowLane.
#pragma once

namespace flare::internal {

// Before a fiber tries to take a lock. On a plain thread, neither does anything.
void BeginLockClaim();
// When it has failed to, or has unlocked it. May yield, and is the caller's last step.
void EndLockClaim();

// For the result of an attempt.
inline bool KeepLockClaimIf(bool taken) {
  if (!taken) EndLockClaim();
  return taken;
}

}  // namespace flare::internal
