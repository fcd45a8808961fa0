#pragma once

#include <vector>

#include "flare/base/endpoint.h"
#include "flare/base/internal/function.h"
#include "flare/base/internal/ref_ptr.h"
#include "flare/base/internal/unique_fd.h"

namespace flare::internal {

// Connects to the first of some addresses that accepts, as in RFC 8305. It dials them in order: the
// next one when all before it have failed, or have been silent for 250 ms. Nothing here waits, and
// the owner sets the time limit.
class DialRace {
 public:
  explicit DialRace(std::vector<Endpoint> addresses);
  // Closes every socket that has not been taken.
  ~DialRace();

  // At most once. `on_end` runs at most once, on any thread, and must not wait. It may run after
  // this object has gone.
  void Start(Function<void()> on_end);

  // Returns 0 and the connected socket, or an errno: EINPROGRESS until the race has ended, and
  // ESHUTDOWN if the scheduler ended it.
  int Take(UniqueFd* socket);

 private:
  class Runner;
  const RefPtr<Runner> runner_;
};

}  // namespace flare::internal
