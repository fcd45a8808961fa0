#include "flare/io/internal/stream_socket.h"

#include <sys/epoll.h>
#include <sys/uio.h>

#include <algorithm>
#include <cerrno>

#include "flare/base/internal/system_calls.h"
#include "flare/io/internal/socket.h"

namespace flare::internal {
namespace {

constexpr int kSlicesPerWrite = 64;

ssize_t SendSlices(int fd, const NoncontiguousBuffer& bytes, std::string_view more) {
  iovec slices[kSlicesPerWrite];
  msghdr message{};
  message.msg_iov = slices;
  // Returns whether there is room for another.
  const auto add = [&](std::string_view slice) {
    slices[message.msg_iovlen] = {const_cast<char*>(slice.data()), slice.size()};
    return ++message.msg_iovlen < kSlicesPerWrite;
  };
  if (std::all_of(bytes.begin(), bytes.end(), add) && !more.empty()) add(more);
  return System().sendmsg(fd, &message, MSG_NOSIGNAL);
}

}  // namespace

int StreamSocket::Watch(const Registration& registration, uint32_t events) {
  if (dialling_) {
    dialling_->registration = registration;
    dialling_->events = events;
    dialling_->race.Start([registration] { registration.Raise(EPOLLOUT); });
    return 0;
  }
  if (!memory_) return registration.Watch(fd(), events);
  memory_->Watch(registration);
  return registration.Watch(-1, events);
}

void StreamSocket::Rewatch(const Registration& registration, uint32_t events) {
  if (!memory_) registration.Rewatch(fd(), events);
}

int StreamSocket::TakeError() {
  if (const auto dialling = std::move(dialling_)) {
    const int error = dialling->race.Take(&fd_);
    return error ? error : dialling->registration.Watch(fd(), dialling->events);
  }
  return memory_ ? 0 : TakeSocketError(fd());
}

ssize_t StreamSocket::Receive(std::span<char> space, int* error) {
  if (memory_) [[unlikely]]
    return memory_->Receive(space, error);
  const ssize_t got = System().recv(fd(), space.data(), space.size(), 0);
  if (got < 0) *error = errno;
  return got;
}

int StreamSocket::Send(NoncontiguousBuffer& bytes, std::string_view& more) {
  if (memory_) [[unlikely]]
    return memory_->Send(bytes);
  const std::string_view first = bytes.FirstContiguous();
  const ssize_t sent = first.size() == bytes.ByteSize() && more.empty()
                           ? System().send(fd(), first.data(), first.size(), MSG_NOSIGNAL)
                           : SendSlices(fd(), bytes, more);
  if (sent < 0) return errno == EINTR ? 0 : errno;
  const size_t of_bytes = std::min<size_t>(sent, bytes.ByteSize());
  bytes.Skip(of_bytes);
  more.remove_prefix(sent - of_bytes);
  return 0;
}

void StreamSocket::ShutDownWriting() {
  memory_ ? memory_->ShutDownWriting() : void(shutdown(fd(), SHUT_WR));
}

void StreamSocket::Reset() { memory_ ? memory_->Close(/*reset=*/true) : ResetOnClose(fd()); }

}  // namespace flare::internal
