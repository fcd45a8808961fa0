// How long input has waited in the kernel before it was read.
//
// A server that falls behind stops emptying its sockets, and its queue then grows where it cannot
// see it. So while a socket stays non-empty, this notes every few milliseconds how many bytes the
// kernel holds. Those bytes had all arrived by then, so each is at least as old as the first note
// that covers it. A connection that keeps up takes no notes and makes no system call.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "flare/base/chrono.h"

namespace flare::internal {

class InputAge {
 public:
  // For a read of `bytes` from `fd`. Returns a time by which they had arrived.
  SteadyTime OnRead(int fd, size_t bytes, bool emptied, SteadyTime now) {
    if (emptied && next_note_at_ == kNever) [[likely]]
      return now;
    return OnReadOfBacklog(fd, bytes, emptied, now);
  }

  // What waits from here on does so by the reader's choice.
  void Forget() { *this = {}; }

 private:
  struct Note {
    SteadyTime time;
    uint64_t arrived;  // Counted like read_.
  };

  SteadyTime OnReadOfBacklog(int fd, size_t bytes, bool emptied, SteadyTime now);

  SteadyTime next_note_at_ = kNever;
  uint64_t read_ = 0;  // Bytes since the socket was last empty.
  std::vector<Note> notes_;
};

}  // namespace flare::internal
