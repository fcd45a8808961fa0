#pragma once

#include <sys/types.h>

#include <memory>
#include <span>
#include <utility>

#include "flare/base/buffer.h"
#include "flare/fiber/internal/sched/poller.h"

namespace flare::internal {

// One end of a byte stream within this process. It behaves as a non-blocking TCP socket in an
// edge-triggered epoll set does, bounded buffer included, and needs no descriptor. Thread-safe.
class MemorySocket {
 public:
  static std::pair<std::unique_ptr<MemorySocket>, std::unique_ptr<MemorySocket>> Pair();

  // Closes it.
  ~MemorySocket() { Close(/*reset=*/false); }

  // Raises its events there from now on, beginning with those that already hold.
  void Watch(const Registration& registration);

  // As recv does, with the errno in `error`.
  ssize_t Receive(std::span<char> space, int* error);
  // Takes what fits from the front of `bytes`. Returns 0 or an errno.
  int Send(NoncontiguousBuffer& bytes);
  void ShutDownWriting();
  // Closing with unread input is a reset too.
  void Close(bool reset);

 private:
  struct Link;

  MemorySocket(std::shared_ptr<Link> link, int side) : link_(std::move(link)), side_(side) {}

  const std::shared_ptr<Link> link_;
  const int side_;
};

}  // namespace flare::internal
