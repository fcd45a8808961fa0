#pragma once

#include <vector>

#include "flare/base/internal/ref_ptr.h"
#include "flare/base/internal/spin_lock.h"

namespace flare::internal {

class ClientConnection;

// The idle connections to one server that are kept for streams. A stream has its connection to
// itself, so a slow reader holds up nothing else. Thread-safe.
class StreamPool {
 public:
  StreamPool();
  ~StreamPool();

  // Null if there is none.
  RefPtr<ClientConnection> Take();
  // For a connection whose stream has ended in both directions.
  void Give(RefPtr<ClientConnection> connection);

 private:
  SpinLock lock_;
  std::vector<RefPtr<ClientConnection>> idle_;
};

}  // namespace flare::internal
