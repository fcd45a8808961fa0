// A call that outlasts the function which began it never uses its caller's controller, which may be
// destroyed at any time. It uses a stand-in: a controller with the same settings.
//
// The two are linked until the call ends or the caller's controller lets go, whichever is first.
// Both steps take the stand-in's lock, and both parties own the stand-in. So the outcome is
// delivered to a controller that lives, or not at all.
#pragma once

#include <optional>

#include "flare/base/internal/ref_ptr.h"
#include "flare/base/internal/spin_lock.h"
#include "flare/rpc/rpc_client_controller.h"

namespace flare::internal {

class StandIn final : public RefCounted<StandIn> {
 public:
  // Null if `original` is. Cancelling the original cancels the stand-in.
  static RefPtr<StandIn> For(RpcClientController* original);

  RpcClientController& controller() { return controller_; }

  // When the call has ended: moves its outcome to the original.
  void Deliver();
  // For the original.
  void Unlink();

 private:
  struct Canceller {
    void operator()() const { controller->StartCancel(); }
    RpcClientController* controller;
  };

  explicit StandIn(RpcClientController& original);

  RpcClientController controller_;
  SpinLock lock_;
  RpcClientController* original_;  // Null once they are not linked.
  std::optional<CancelSignal::Watch<Canceller>> watch_;
};

}  // namespace flare::internal
