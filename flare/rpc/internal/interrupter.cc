#include "flare/rpc/internal/interrupter.h"

#include <utility>

namespace flare::internal {

void Interrupter::Interrupt(const Status& why) {
  {
    const SpinGuard guard(lock_);
    if (why_.ok()) why_ = why;
  }
  EndIfBothKnown();
}

bool Interrupter::Attach(ClientConnection& connection, uint64_t id) {
  {
    const SpinGuard guard(lock_);
    connection_ = RefPtr<ClientConnection>(&connection);
    id_ = id;
  }
  return !EndIfBothKnown();
}

bool Interrupter::EndIfBothKnown() {
  lock_.lock();
  const RefPtr<ClientConnection> connection = why_.ok() ? nullptr : std::move(connection_);
  const uint64_t id = id_;
  lock_.unlock();
  ClientCall* call = connection ? connection->Claim(id) : nullptr;
  if (!call) return false;
  // Without ids, a late reply would be taken for the next call's.
  if (!connection->protocol().multiplexed) connection->Retire();
  call->status = why_;
  call->interrupted = true;
  call->done.Wake();
  return true;
}

}  // namespace flare::internal
