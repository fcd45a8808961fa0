#include "flare/fiber/descriptor.h"

#include <fmt/core.h>
#include <sys/epoll.h>

#include <algorithm>
#include <cerrno>
#include <cstdint>

#include "flare/base/internal/system_calls.h"
#include "flare/fiber/internal/context/wait_limit.h"
#include "flare/fiber/internal/sched/current.h"
#include "flare/fiber/internal/sched/group.h"
#include "flare/fiber/internal/sched/lifetime.h"

namespace flare {
namespace internal {
namespace {

static_assert(POLLIN == EPOLLIN && POLLOUT == EPOLLOUT && POLLPRI == EPOLLPRI);

Status CannotWait(int error) {
  return Status(WaitFailure::kIo,
                fmt::format("cannot wait for a descriptor: {}", ErrnoText(error)));
}

// Returns when it is worth looking again.
Status Sleep(std::span<const pollfd> descriptors, const WaitLimit& limit) {
  const RuntimeHold hold;
  if (hold.refusal()) return Status(WaitFailure::kNoRuntime, hold.refusal());
  DescriptorSet& set = CurrentGroup().descriptors();
  DescriptorSet::Sleeper sleeper;
  int error = 0;
  for (const pollfd& one : descriptors) {
    if (one.fd >= 0 && !error) error = set.Add(one.fd, static_cast<uint16_t>(one.events), &sleeper);
  }
  if (!error) limit.Await(sleeper.woken);
  for (const pollfd& one : descriptors) set.Remove(one.fd, &sleeper);
  if (sleeper.lost_descriptor) error = EBADF;
  return !error || error == ESHUTDOWN ? Status() : CannotWait(error);
}

Status WaitFor(int fd, int16_t events, SteadyTime deadline) {
  if (fd < 0) return CannotWait(EBADF);
  pollfd one{.fd = fd, .events = events, .revents = 0};
  return fiber::Poll({&one, 1}, deadline);
}

}  // namespace

Status PollWithin(std::span<pollfd> descriptors, const WaitLimit& limit) {
  const auto is_closed = [](const pollfd& one) { return (one.revents & POLLNVAL) != 0; };
  while (!limit.cancelled()) {
    const int ready = poll(descriptors.data(), descriptors.size(), 0);
    if (ready < 0 && errno == EINTR) continue;
    if (ready < 0) return CannotWait(errno);
    if (ready > 0)
      return std::ranges::any_of(descriptors, is_closed) ? CannotWait(EBADF) : Status();
    if (limit.reached()) break;
    if (Status status = Sleep(descriptors, limit); !status.ok()) return status;
  }
  return limit.GiveUp("a descriptor");
}

}  // namespace internal

namespace fiber {

Status WaitReadable(int fd, SteadyTime deadline) { return internal::WaitFor(fd, POLLIN, deadline); }

Status WaitWritable(int fd, SteadyTime deadline) {
  return internal::WaitFor(fd, POLLOUT, deadline);
}

Status Poll(std::span<pollfd> descriptors, SteadyTime deadline) {
  return internal::PollWithin(descriptors, internal::WaitLimit::OfCall(deadline));
}

}  // namespace fiber
}  // namespace flare
