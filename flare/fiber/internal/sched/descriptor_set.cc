#include "flare/fiber/internal/sched/descriptor_set.h"

#include <sys/epoll.h>

#include <cerrno>
#include <utility>

namespace flare::internal {
namespace {

constexpr int kEventsPerTurn = 64;

}  // namespace

int DescriptorSet::Add(int fd, uint32_t events, Sleeper* sleeper) {
  const std::lock_guard lock(mutex_);
  if (shut_down_) return ESHUTDOWN;
  if (const int error = epoll_ ? 0 : Open()) return error;

  const auto others = wanted_.find(fd);
  int error =
      Arm(EPOLL_CTL_MOD, fd, events | (others == wanted_.end() ? 0 : others->second.events));
  if (error == ENOENT) {  // The number stands for another file than it did.
    if (others != wanted_.end()) {
      for (Sleeper* other : others->second.sleepers) other->lost_descriptor = true;
      Wake(fd);
    }
    error = Arm(EPOLL_CTL_ADD, fd, events);
  }
  if (error) return error;
  Wanted& wanted = wanted_[fd];
  wanted.events |= events;
  wanted.sleepers.push_back(sleeper);
  return 0;
}

void DescriptorSet::Remove(int fd, Sleeper* sleeper) {
  const std::lock_guard lock(mutex_);
  const auto found = wanted_.find(fd);
  if (found == wanted_.end()) return;
  std::erase(found->second.sleepers, sleeper);
  if (found->second.sleepers.empty()) wanted_.erase(found);
}

int DescriptorSet::Open() {
  UniqueFd epoll(epoll_create1(EPOLL_CLOEXEC));
  if (!epoll) return errno;
  if (!registered_) registration_ = poller_.Add(this);
  registered_ = true;
  if (const int error = registration_.Watch(epoll.get(), EPOLLIN)) {
    registration_.Watch(-1, 0);
    return error;
  }
  epoll_ = std::move(epoll);
  return 0;
}

int DescriptorSet::Arm(int operation, int fd, uint32_t events) {
  epoll_event event{events | EPOLLONESHOT, {.fd = fd}};
  return epoll_ctl(epoll_.get(), operation, fd, &event) == 0 ? 0 : errno;
}

void DescriptorSet::Wake(int fd) {
  const auto found = wanted_.find(fd);
  if (found == wanted_.end()) return;
  for (Sleeper* sleeper : found->second.sleepers) sleeper->woken.Cancel();
  wanted_.erase(found);
}

void DescriptorSet::OnEvents(uint32_t events) {
  const std::lock_guard lock(mutex_);
  if (events & kShutdown) {
    shut_down_ = true;
    while (!wanted_.empty()) Wake(wanted_.begin()->first);
    return registration_.Remove(epoll_.get());
  }
  epoll_event ready[kEventsPerTurn];
  const int count = epoll_wait(epoll_.get(), ready, kEventsPerTurn, 0);
  for (int i = 0; i < count; ++i) Wake(ready[i].data.fd);
  if (count == kEventsPerTurn) registration_.Raise(EPOLLIN);
}

}  // namespace flare::internal
