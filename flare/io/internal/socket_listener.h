#pragma once

#include "flare/base/internal/unique_fd.h"
#include "flare/fiber/internal/context/waiter.h"
#include "flare/fiber/internal/sched/poller.h"
#include "flare/fiber/internal/sched/timer.h"
#include "flare/io/internal/listener.h"

namespace flare::internal {

// Accepts connections on one socket, in an inline task. When the process is out of descriptors it
// leaves them in the kernel's queue, and tries again shortly.
class SocketListener final : public Listener, private Pollable, private Timer {
 public:
  explicit SocketListener(UniqueFd bound);

  // First accepts the connections that the kernel has already completed, which closing would reset.
  ~SocketListener() override;

  Status Start(Acceptor acceptor) override;

 private:
  static constexpr uint32_t kClose = kFirstOwnEvent;

  void OnEvents(uint32_t events) override;
  void OnExpired() override;
  // Returns whether it stopped at `most`.
  bool Accept(int most);

  UniqueFd fd_;
  Acceptor acceptor_;
  Registration registration_;
  bool registered_ = false;
  Waiter removed_;
};

}  // namespace flare::internal
