#include "flare/io/internal/memory_socket.h"

#include <sys/epoll.h>

#include <algorithm>
#include <cerrno>
#include <mutex>
#include <optional>

namespace flare::internal {
namespace {

constexpr size_t kBufferBytes = size_t{256} * 1024;  // About what a socket starts with.
constexpr uint32_t kResetEvents = EPOLLIN | EPOLLERR | EPOLLHUP;

}  // namespace

// Events are raised under the lock, so none goes to an end that has closed.
struct MemorySocket::Link {
  struct End {
    void Raise(uint32_t events) const {
      if (watcher) watcher->Raise(events);
    }

    std::optional<Registration> watcher;
    NoncontiguousBuffer input;
    bool input_ended = false;
    bool was_reset = false;
    bool closed = false;
  };

  std::mutex mutex;
  End ends[2];
};

std::pair<std::unique_ptr<MemorySocket>, std::unique_ptr<MemorySocket>> MemorySocket::Pair() {
  const auto link = std::make_shared<Link>();
  return {std::unique_ptr<MemorySocket>(new MemorySocket(link, 0)),
          std::unique_ptr<MemorySocket>(new MemorySocket(link, 1))};
}

void MemorySocket::Watch(const Registration& registration) {
  const std::lock_guard lock(link_->mutex);
  Link::End& self = link_->ends[side_];
  self.watcher = registration;
  self.Raise(EPOLLIN | EPOLLOUT);
  if (self.input_ended) self.Raise(self.was_reset ? kResetEvents : uint32_t{EPOLLRDHUP});
}

ssize_t MemorySocket::Receive(std::span<char> space, int* error) {
  const std::lock_guard lock(link_->mutex);
  Link::End& self = link_->ends[side_];
  if (self.input.Empty()) {
    if (self.input_ended && !self.was_reset) return 0;
    *error = self.was_reset ? ECONNRESET : EAGAIN;
    return -1;
  }
  if (self.input.ByteSize() == kBufferBytes) link_->ends[1 - side_].Raise(EPOLLOUT);
  const size_t bytes = std::min(space.size(), self.input.ByteSize());
  FlattenToSlow(self.input, space.data(), bytes);
  self.input.Skip(bytes);
  return static_cast<ssize_t>(bytes);
}

int MemorySocket::Send(NoncontiguousBuffer& bytes) {
  const std::lock_guard lock(link_->mutex);
  Link::End& peer = link_->ends[1 - side_];
  if (peer.closed || peer.input_ended) return EPIPE;
  const size_t room = kBufferBytes - peer.input.ByteSize();
  if (room == 0) return EAGAIN;
  peer.input.Append(bytes.Cut(std::min(room, bytes.ByteSize())));
  peer.Raise(EPOLLIN);
  return 0;
}

void MemorySocket::ShutDownWriting() {
  const std::lock_guard lock(link_->mutex);
  Link::End& peer = link_->ends[1 - side_];
  peer.input_ended = true;
  peer.Raise(EPOLLIN | EPOLLRDHUP);
}

void MemorySocket::Close(bool reset) {
  const std::lock_guard lock(link_->mutex);
  Link::End& self = link_->ends[side_];
  Link::End& peer = link_->ends[1 - side_];
  if (std::exchange(self.closed, true)) return;
  self.watcher.reset();
  peer.input_ended = true;
  peer.was_reset = reset || !self.input.Empty();
  self.input.Clear();
  peer.Raise(peer.was_reset ? kResetEvents : EPOLLIN | EPOLLRDHUP);
}

}  // namespace flare::internal
