#include "flare/io/internal/stream_socket.h"

#include <sys/uio.h>

#include "flare/base/internal/system_calls.h"
#include "flare/base/internal/thread_local.h"
#include "flare/io/internal/socket.h"

namespace flare::internal {
namespace {

constexpr int kSlicesPerWrite = 64;

}  // namespace

int StreamSocket::Watch(const Registration& registration, uint32_t events) {
  if (!memory_) return registration.Watch(fd(), events);
  memory_->Watch(registration);
  return 0;
}

void StreamSocket::Rewatch(const Registration& registration, uint32_t events) {
  if (!memory_) registration.Rewatch(fd(), events);
}

int StreamSocket::TakeError() { return memory_ ? 0 : TakeSocketError(fd()); }

ssize_t StreamSocket::Receive(std::span<char> space, int* error) {
  if (memory_) [[unlikely]]
    return memory_->Receive(space, error);
  const ssize_t got = System().recv(fd(), space.data(), space.size(), 0);
  if (got < 0) *error = LastErrno();
  return got;
}

int StreamSocket::Send(NoncontiguousBuffer& bytes) {
  if (memory_) [[unlikely]]
    return memory_->Send(bytes);
  ssize_t sent = 0;
  if (const std::string_view first = bytes.FirstContiguous(); first.size() == bytes.ByteSize()) {
    sent = System().send(fd(), first.data(), first.size(), MSG_NOSIGNAL);
  } else {
    iovec slices[kSlicesPerWrite];
    msghdr message{};
    message.msg_iov = slices;
    for (const BufferSlice& slice : bytes) {
      slices[message.msg_iovlen] = {const_cast<char*>(slice.data()), slice.size()};
      if (++message.msg_iovlen == kSlicesPerWrite) break;
    }
    sent = System().sendmsg(fd(), &message, MSG_NOSIGNAL);
  }
  if (sent < 0) return LastErrno() == EINTR ? 0 : LastErrno();
  bytes.Skip(sent);
  return 0;
}

void StreamSocket::ShutDownWriting() {
  memory_ ? memory_->ShutDownWriting() : void(shutdown(fd(), SHUT_WR));
}

void StreamSocket::Reset() { memory_ ? memory_->Close(/*reset=*/true) : ResetOnClose(fd()); }

}  // namespace flare::internal
