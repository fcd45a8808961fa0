// Making sockets. All are non-blocking, closed on exec, and send without delay. Over TCP, they
// fail when the peer has answered nothing, or taken no byte, for two minutes. A failure's code is
// the errno, and its message names the address.
#pragma once

#include "flare/base/endpoint.h"
#include "flare/base/expected.h"
#include "flare/base/internal/unique_fd.h"
#include "flare/base/status.h"

namespace flare::internal {

// Bound, and not yet listening. Replaces the file of a Unix socket on which nobody listens.
Expected<UniqueFd, Status> BindSocket(const Endpoint& address);

// Its connection is under way: it turns writable when that has succeeded or failed.
Expected<UniqueFd, Status> ConnectSocket(const Endpoint& peer);

Endpoint LocalAddressOf(int fd);

// Takes the socket's pending error, or 0.
int TakeSocketError(int fd);

// How many bytes the kernel holds that were sent and that the peer has yet to take.
size_t UndeliveredBytes(int fd);

// Has the socket last while its peer takes no byte, as long as the peer's host answers.
void TolerateClosedWindow(int fd);

// Removes the file of a Unix address. Does nothing for any other.
void UnlinkSocketFile(const Endpoint& address);

// Has closing the socket drop what it has not sent, and reset the connection.
void ResetOnClose(int fd);

}  // namespace flare::internal
