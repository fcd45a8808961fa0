// The two ends of making a connection. An address is a socket's, or one in this process's memory.
#pragma once

#include <memory>
#include <span>
#include <utility>

#include "flare/base/endpoint.h"
#include "flare/base/expected.h"
#include "flare/base/internal/function.h"
#include "flare/base/status.h"
#include "flare/io/internal/stream_socket.h"

namespace flare::internal {

// A new address that no socket stands behind.
Endpoint NewMemoryAddress();

// Begins to connect. The socket turns writable when that has succeeded or failed. `fallbacks` are
// the peer's other addresses, which join a DialRace.
Expected<StreamSocket, Status> Dial(const Endpoint& peer, std::span<const Endpoint> fallbacks = {});

class Listener {
 public:
  // Must not wait.
  using Acceptor = Function<void(StreamSocket socket, const Endpoint& peer)>;

  static Expected<std::unique_ptr<Listener>, Status> Bind(const Endpoint& address);

  // Waits until the acceptor is not running.
  virtual ~Listener() = default;

  virtual Status Start(Acceptor acceptor) = 0;

  const Endpoint& address() const { return address_; }

 protected:
  explicit Listener(Endpoint address) : address_(std::move(address)) {}

 private:
  const Endpoint address_;
};

}  // namespace flare::internal
