#pragma once

#include "flare/base/endpoint.h"
#include "flare/base/expected.h"
#include "flare/base/internal/function.h"
#include "flare/base/internal/unique_fd.h"
#include "flare/base/status.h"
#include "flare/fiber/internal/poller.h"
#include "flare/fiber/internal/timer.h"
#include "flare/fiber/internal/waiter.h"
#include "flare/io/internal/stream_socket.h"

namespace flare::internal {

// A new address that no socket stands behind. Connections to it are made in this process's memory.
Endpoint NewMemoryAddress();

// Begins to connect. The socket turns writable when that has succeeded or failed.
Expected<StreamSocket, Status> Dial(const Endpoint& peer);

// Accepts connections on one socket. When the process is out of descriptors it leaves them in the
// kernel's queue, and tries again shortly.
class Listener final : private Pollable, private Timer {
 public:
  // Runs as an inline task, so it must not wait.
  using Acceptor = Function<void(StreamSocket socket, const Endpoint& peer)>;

  static Expected<std::unique_ptr<Listener>, Status> Bind(const Endpoint& address);

  // Without a descriptor, for an address in memory.
  Listener(UniqueFd bound, Endpoint address)
      : fd_(std::move(bound)), address_(std::move(address)) {}

  // Accepts the connections that the kernel has already completed, which closing would reset.
  // Then closes the socket, and waits until the acceptor is not running.
  ~Listener();

  Status Start(Acceptor acceptor);

  const Endpoint& address() const { return address_; }

 private:
  friend Expected<StreamSocket, Status> Dial(const Endpoint& peer);

  static constexpr uint32_t kClose = kFirstOwnEvent;

  void OnEvents(uint32_t events) override;
  void OnExpired() override;
  // Returns whether it stopped at `most`.
  bool Accept(int most);

  UniqueFd fd_;
  const Endpoint address_;
  Acceptor acceptor_;
  Registration registration_;
  bool registered_ = false;
  Waiter removed_;
};

}  // namespace flare::internal
