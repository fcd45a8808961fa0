#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <vector>

#include "flare/base/internal/spin_lock.h"
#include "flare/rpc/internal/call/stream.h"

namespace flare::internal {

// The streams of one connection, by the ids that its protocol gives them. Thread-safe, except for
// what is marked as the strand's.
class StreamSet {
 public:
  // False if the id is taken.
  bool Add(uint64_t id, std::shared_ptr<Stream> stream);
  void Remove(uint64_t id);
  // Removes those that were aborted, and returns how many are left.
  size_t RemoveAborted();
  // Null if there is none.
  std::shared_ptr<Stream> Find(uint64_t id);
  std::vector<std::shared_ptr<Stream>> All();
  size_t size();
  // In all their inboxes.
  size_t UnreadBytes();

  // The strand's, for protocols whose only flow control is TCP's. Deliver gives a stream a message,
  // and if that fills it, WantsInput is false until its reader has caught up.
  void Deliver(const std::shared_ptr<Stream>& stream, NoncontiguousBuffer message);
  bool WantsInput() { return filled_.empty() || ForgetDrained(); }

 private:
  bool ForgetDrained();

  SpinLock lock_;
  std::map<uint64_t, std::shared_ptr<Stream>> streams_;
  std::vector<std::weak_ptr<Stream>> filled_;
};

}  // namespace flare::internal
