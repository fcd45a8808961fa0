#pragma once

#include <cstddef>
#include <memory>
#include <utility>

#include "flare/base/internal/spin_lock.h"

namespace flare::internal {

class Channel;

// Keeps a channel alive for a call that may outlive its stub. A copy of the shared_ptr would do,
// but all groups would write its count. So the calls of one group share one copy.
class ChannelHold {
 public:
  // The channel has one for each group. It owns the channel exactly while `holds` is not zero.
  struct alignas(kCacheLineBytes) Anchor {
    SpinLock lock;
    size_t holds = 0;
    std::shared_ptr<Channel> channel;
  };

  explicit ChannelHold(const std::shared_ptr<Channel>& channel);
  ChannelHold(ChannelHold&& other) noexcept : anchor_(std::exchange(other.anchor_, nullptr)) {}
  ChannelHold& operator=(ChannelHold&&) = delete;
  // May close the channel, which may wait.
  ~ChannelHold() {
    if (anchor_) Release();
  }

  Channel& operator*() const { return *anchor_->channel; }

 private:
  void Release();

  Anchor* anchor_;
};

}  // namespace flare::internal
