#include "flare/postgres/internal/cancel.h"

#include <arpa/inet.h>
#include <poll.h>
#include <sys/socket.h>

#include <cerrno>
#include <cstdint>
#include <cstring>
#include <memory>

#include "flare/base/endpoint.h"
#include "flare/base/internal/system_calls.h"
#include "flare/fiber/descriptor.h"
#include "flare/io/internal/socket.h"
#include "flare/postgres/internal/failure.h"
#include "flare/rpc/status_code.h"

namespace flare::internal::postgres {
namespace {

Status Await(int socket, int16_t events, const WaitLimit& limit) {
  pollfd state{.fd = socket, .events = events, .revents = 0};
  return PollWithin({&state, 1}, limit);
}

}  // namespace

#ifdef LIBPQ_HAS_ASYNC_CANCEL  // From libpq 17 on.

Status RequestCancel(PGconn* session, const WaitLimit& limit) {
  const std::unique_ptr<PGcancelConn, decltype(&PQcancelFinish)> request(PQcancelCreate(session),
                                                                         PQcancelFinish);
  auto step = PQcancelStart(request.get()) ? PGRES_POLLING_WRITING : PGRES_POLLING_FAILED;
  while (step != PGRES_POLLING_OK && step != PGRES_POLLING_FAILED) {
    const int16_t events = step == PGRES_POLLING_READING ? POLLIN : POLLOUT;
    if (Status ready = Await(PQcancelSocket(request.get()), events, limit); !ready.ok())
      return ready;
    step = PQcancelPoll(request.get());
  }
  if (step == PGRES_POLLING_OK) return {};
  return Status(rpc::STATUS_IO_ERROR, OneLine(PQcancelErrorMessage(request.get())));
}

#else

namespace {

constexpr uint32_t kCancelRequestCode = 80877102;

// Older releases have no call that gives a session's key, so it is read from a PGcancel. Up to
// libpq 17 that begins like this, which the process id confirms.
struct CancelData {
  struct {
    sockaddr_storage bytes;
    socklen_t length;
  } address;
  int32_t process_id;
  int32_t key;
};
constexpr int kFirstReleaseWithOtherData = 18'00'00;

Expected<CancelData> CancelDataOf(PGconn* session) {
  CancelData data{};
  const std::unique_ptr<PGcancel, decltype(&PQfreeCancel)> opaque(PQgetCancel(session),
                                                                  PQfreeCancel);
  if (opaque && PQlibVersion() < kFirstReleaseWithOtherData) {
    std::memcpy(&data, opaque.get(), sizeof data);
    if (data.process_id == PQbackendPID(session)) return data;
  }
  return Status(rpc::STATUS_NOT_SUPPORTED, "build flare with the libpq that it runs with");
}

Status SocketFailure() { return Status(rpc::STATUS_IO_ERROR, ErrnoText(errno)); }

}  // namespace

Status RequestCancel(PGconn* session, const WaitLimit& limit) {
  const Expected<CancelData> data = CancelDataOf(session);
  if (!data) return data.error();
  const Expected<UniqueFd> socket = ConnectSocket(
      Endpoint(reinterpret_cast<const sockaddr*>(&data->address.bytes), data->address.length));
  if (!socket) return socket.error();

  const uint32_t request[] = {htonl(4 * sizeof(uint32_t)), htonl(kCancelRequestCode),
                              htonl(data->process_id), htonl(data->key)};
  if (Status ready = Await(socket->get(), POLLOUT, limit); !ready.ok()) return ready;
  if (send(socket->get(), request, sizeof request, MSG_NOSIGNAL) != sizeof request) {
    return SocketFailure();
  }
  if (Status ready = Await(socket->get(), POLLIN, limit); !ready.ok()) return ready;
  char byte = 0;
  const ssize_t size = recv(socket->get(), &byte, 1, 0);
  if (size > 0) return Status(rpc::STATUS_IO_ERROR, "the server refused the request");
  return size == 0 ? Status() : SocketFailure();
}

#endif

}  // namespace flare::internal::postgres
