// The callers that wait for room on a server's connections, in their order of arrival.
//
// Room appears when any of many connections opens or sends megabytes, and nobody announces that. So
// the first in line looks at intervals, and the others sleep. Whoever leaves wakes the first two
// that sleep: the line then drains in waves that double, and ends with two that find no room. One
// becomes the first only when another leaves, and so is awake then, and sees that it is.
#pragma once

#include <cstdint>
#include <map>
#include <set>

#include "flare/base/internal/spin_lock.h"
#include "flare/rpc/internal/client/attempt.h"

namespace flare::internal {

// Thread-safe.
class WaitingLine {
 public:
  // One caller's, from its arrival until it leaves.
  class Place {
   public:
    explicit Place(WaitingLine& line);
    ~Place();
    Place(const Place&) = delete;
    Place& operator=(const Place&) = delete;

    // Returns when it is this caller's turn to look for room, or at the attempt's deadline. False
    // if the attempt is cancelled.
    bool AwaitTurn(const Attempt& attempt);

   private:
    WaitingLine& line_;
    uint64_t number_ = 0;
  };

  bool empty();

 private:
  SpinLock lock_;
  uint64_t arrivals_ = 0;
  std::set<uint64_t> numbers_;                  // Of all who are in line.
  std::map<uint64_t, CancelSignal*> sleepers_;  // By number, with what wakes each.
};

}  // namespace flare::internal
