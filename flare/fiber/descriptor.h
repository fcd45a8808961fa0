// Waiting for file descriptors, so that any non-blocking library runs on fibers.
//
//   while ((size = read(fd, buffer, sizeof buffer)) < 0 && errno == EAGAIN) {
//     if (Status status = fiber::WaitReadable(fd); !status.ok()) return status;
//   }
//
// These are poll(2) for a fiber, which holds no thread meanwhile. Plain threads may use them too,
// while the runtime is up. A descriptor is ready if using it would not block: so also at its end,
// after an error, and always if it is a regular file. Any number may wait for one at once. Nothing
// is kept between waits, so it may be closed whenever nobody waits. Closing it does not end a
// wait; shutdown(2) does.
//
// A wait also ends at the deadline of the call that the fiber works for, and when that call is
// cancelled. It fails with STATUS_TIMEOUT, STATUS_CANCELLED, STATUS_IO_ERROR if the descriptor is
// not open, or STATUS_INVALID_CHANNEL if there is no runtime.
#pragma once

#include <poll.h>

#include <chrono>
#include <span>

#include "flare/base/chrono.h"
#include "flare/base/status.h"

namespace flare {
namespace internal {

class WaitLimit;

// fiber::Poll, under `limit` alone.
Status PollWithin(std::span<pollfd> descriptors, const WaitLimit& limit);

}  // namespace internal

namespace fiber {

[[nodiscard]] Status WaitReadable(int fd, SteadyTime deadline = SteadyTime::max());
[[nodiscard]] Status WaitWritable(int fd, SteadyTime deadline = SteadyTime::max());

// Waits until any of `descriptors` has one of its `events`, and sets the `revents` of each.
// Negative descriptors are skipped.
[[nodiscard]] Status Poll(std::span<pollfd> descriptors, SteadyTime deadline = SteadyTime::max());

template <class Rep, class Period>
[[nodiscard]] Status WaitReadable(int fd, std::chrono::duration<Rep, Period> timeout) {
  return WaitReadable(fd, internal::TimeAfter(timeout));
}

template <class Rep, class Period>
[[nodiscard]] Status WaitWritable(int fd, std::chrono::duration<Rep, Period> timeout) {
  return WaitWritable(fd, internal::TimeAfter(timeout));
}

template <class Rep, class Period>
[[nodiscard]] Status Poll(std::span<pollfd> descriptors,
                          std::chrono::duration<Rep, Period> timeout) {
  return Poll(descriptors, internal::TimeAfter(timeout));
}

}  // namespace fiber
}  // namespace flare
