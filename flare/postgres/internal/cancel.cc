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

// From libpq 17 on. They are weak, as the libpq that runs may not be that of the build.
// NOLINTBEGIN(readability-identifier-naming, readability-redundant-declaration)
extern "C" {
using PGcancelConn = struct pg_cancel_conn;
[[gnu::weak]] PGcancelConn* PQcancelCreate(PGconn*);
[[gnu::weak]] int PQcancelStart(PGcancelConn*);
[[gnu::weak]] PostgresPollingStatusType PQcancelPoll(PGcancelConn*);
[[gnu::weak]] int PQcancelSocket(const PGcancelConn*);
[[gnu::weak]] char* PQcancelErrorMessage(const PGcancelConn*);
[[gnu::weak]] void PQcancelFinish(PGcancelConn*);
}
// NOLINTEND(readability-identifier-naming, readability-redundant-declaration)

namespace flare::internal::postgres {
namespace {

Status Await(int socket, int16_t events, const WaitLimit& limit) {
  pollfd state{.fd = socket, .events = events, .revents = 0};
  return PollWithin({&state, 1}, limit);
}

Status AskThroughLibpq(PGconn* session, const WaitLimit& limit) {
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

constexpr uint32_t kCancelRequestCode = 80877102;

// Older releases have no call that gives a session's key, so it is read from a PGcancel. In all of
// them that begins like this, which the process id confirms.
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

Status AskDirectly(PGconn* session, const WaitLimit& limit) {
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

}  // namespace

Status RequestCancel(PGconn* session, const WaitLimit& limit) {
  return &PQcancelCreate ? AskThroughLibpq(session, limit) : AskDirectly(session, limit);
}

}  // namespace flare::internal::postgres
