#pragma once

#include "flare/base/chrono.h"
#include "flare/base/internal/unique_fd.h"

namespace flare::internal {

// A kernel timer on the steady clock. It is readable from its deadline until it is set again.
class TimerFd {
 public:
  TimerFd();

  int fd() const { return fd_.get(); }

  // kNever disarms it.
  void Set(SteadyTime deadline);

 private:
  const UniqueFd fd_;
};

}  // namespace flare::internal
