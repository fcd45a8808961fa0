#pragma once

#include <cerrno>

#include "flare/fiber/blocking_region.h"

namespace flare::internal {

// The scope of a wait in which a fiber keeps its thread, because of its ThreadTies. If a lock is
// the cause, the author may not know: so that is counted, and logged at most once a minute for a
// method.
class [[nodiscard]] TiedWait {
 public:
  TiedWait();
  ~TiedWait() { errno = errno_; }

 private:
  const int errno_ = errno;  // Kept, as across any other wait.
  const fiber::BlockingRegion blocking_;
};

}  // namespace flare::internal
