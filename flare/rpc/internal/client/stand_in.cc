#include "flare/rpc/internal/client/stand_in.h"

#include <utility>

namespace flare {
namespace internal {

RefPtr<StandIn> StandIn::For(RpcClientController* original) {
  if (!original) return nullptr;
  if (original->stand_in_) original->DropStandIn();
  original->outcome_ = {};
  original->stand_in_ = new StandIn(*original);
  return RefPtr<StandIn>(original->stand_in_);
}

StandIn::StandIn(RpcClientController& original) : original_(&original) {
  controller_.settings_ = original.settings_;
  watch_.emplace(&original.cancellation_, Canceller{&controller_});
}

void StandIn::Deliver() {
  controller_.settings_.attachment.Clear();  // The original may keep this object for long.
  const SpinGuard guard(lock_);
  watch_.reset();
  if (original_) std::exchange(original_, nullptr)->outcome_ = std::move(controller_.outcome_);
}

void StandIn::Unlink() {
  const SpinGuard guard(lock_);
  watch_.reset();
  original_ = nullptr;
}

}  // namespace internal

void RpcClientController::DropStandIn() {
  stand_in_->Unlink();
  std::exchange(stand_in_, nullptr)->Unref();
}

}  // namespace flare
