#include "flare/rpc/internal/client/channel_hold.h"

#include "flare/fiber/internal/sched/current.h"
#include "flare/fiber/internal/sched/group.h"
#include "flare/rpc/internal/client/channel.h"

namespace flare::internal {

ChannelHold::ChannelHold(const std::shared_ptr<Channel>& channel)
    : anchor_(&channel->AnchorFor(CurrentGroup().index())) {
  const SpinGuard guard(anchor_->lock);
  if (anchor_->holds++ == 0) anchor_->channel = channel;
}

void ChannelHold::Release() {
  std::shared_ptr<Channel> last;  // Outlives the guard, whose lock is a part of the channel.
  const SpinGuard guard(anchor_->lock);
  if (--anchor_->holds == 0) last = std::move(anchor_->channel);
}

}  // namespace flare::internal
