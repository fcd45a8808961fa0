#pragma once

#include <cstdint>

#include "flare/base/internal/spin_lock.h"
#include "flare/rpc/internal/client/client_connection.h"

namespace flare::internal {

// Ends an attempt from another fiber or thread. Like a reply, it must first claim the attempt from
// its connection, so the attempt still ends exactly once.
class Interrupter {
 public:
  // Ends the attempt that waits, and any that is attached later, with `why`. Never waits.
  void Interrupt(const Status& why);

  // For the connection, once the attempt has been sent.
  void Attach(ClientConnection& connection, uint64_t id);

 private:
  void EndIfBothKnown();

  SpinLock lock_;
  Status why_;
  RefPtr<ClientConnection> connection_;
  uint64_t id_ = 0;
};

}  // namespace flare::internal
