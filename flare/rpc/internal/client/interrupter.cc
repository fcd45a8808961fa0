#include "flare/rpc/internal/client/interrupter.h"

#include <utility>

namespace flare::internal {

void Interrupter::Interrupt(const Status& why) {
  {
    const SpinGuard guard(lock_);
    if (why_.ok()) why_ = why;
  }
  EndIfBothKnown();
}

void Interrupter::Attach(ClientConnection& connection, uint64_t id) {
  {
    const SpinGuard guard(lock_);
    connection_ = RefPtr<ClientConnection>(&connection);
    id_ = id;
  }
  EndIfBothKnown();
}

void Interrupter::EndIfBothKnown() {
  lock_.lock();
  const RefPtr<ClientConnection> connection = why_.ok() ? nullptr : std::move(connection_);
  const uint64_t id = id_;
  lock_.unlock();
  if (connection) connection->Interrupt(id, why_);
}

}  // namespace flare::internal
