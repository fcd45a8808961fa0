#include "flare/fiber/internal/sched/poller.h"

#include <fcntl.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>

#include <cerrno>

#include "flare/base/internal/system_calls.h"
#include "flare/base/logging.h"
#include "flare/fiber/internal/sched/current.h"

namespace flare::internal {
namespace {

constexpr uint64_t kWakeKey = UINT64_MAX;
// A batch is read, run and flushed in three passes, so its connections should stay in the cache.
constexpr int kEventsPerPoll = 32;

}  // namespace

class PollSlot final : public Task {
 public:
  static constexpr uint64_t kScheduled = uint64_t{1} << 31;
  static constexpr uint64_t kEvents = kScheduled - 1;

  uint32_t generation() const { return state.load(std::memory_order_relaxed) >> 32; }

  // Returns whether the caller must queue the slot.
  bool Note(uint32_t expected_generation, uint32_t events) {
    uint64_t old = state.load(std::memory_order_relaxed);
    do {
      if (old >> 32 != expected_generation) return false;
    } while (!state.compare_exchange_weak(old, old | events | kScheduled));
    return !(old & kScheduled);
  }

  void Run() override {
    const uint64_t taken = state.fetch_and(~kEvents);
    pollable->OnEvents(taken & kEvents);
    if (!pollable) return Retire();
    // Events that came meanwhile wait their turn, so that a flood starves nobody.
    uint64_t quiet = taken & ~kEvents;
    if (!state.compare_exchange_strong(quiet, quiet & ~kScheduled)) Post(this, poller->group_);
  }

  std::atomic<uint64_t> state{0};
  Pollable* pollable = nullptr;
  Poller* poller = nullptr;
  uint32_t index = 0;
  std::atomic<int> fd{-1};
  bool watched = false;  // Guarded by the poller's mutex.

 private:
  void Retire() {
    const std::lock_guard lock(poller->mutex_);
    state = uint64_t{generation() + 1} << 32;
    watched = false;
    poller->free_.push_back(this);
  }
};

// Under the lock, so that kShutdown neither misses a Pollable nor finds it half set up.
int Registration::Watch(int fd, uint32_t events) const {
  const std::lock_guard lock(slot_->poller->mutex_);
  if (slot_->poller->shut_down_) return ESHUTDOWN;
  if (slot_->generation() != generation_) return EBADF;
  slot_->watched = true;
  slot_->fd = fd;
  return fd < 0 ? 0 : Control(EPOLL_CTL_ADD, fd, events);
}

int Registration::WatchBorrowed(int fd, uint32_t events) const {
  return Control(EPOLL_CTL_ADD, fd, events);
}

int Registration::Rewatch(int fd, uint32_t events) const {
  return Control(EPOLL_CTL_MOD, fd, events);
}

int Registration::Control(int operation, int fd, uint32_t events) const {
  slot_->state.fetch_or(0);  // Publishes the caller's writes to the worker that gets the event.
  epoll_event event{events | EPOLLET, {.u64 = uint64_t{generation_} << 32 | slot_->index}};
  return epoll_ctl(slot_->poller->epoll_.get(), operation, fd, &event) == 0 ? 0 : errno;
}

void Registration::Raise(uint32_t events) const {
  if (slot_->Note(generation_, events)) Post(slot_, slot_->poller->group_);
}

void Registration::Remove(int fd) const {
  // Closing is not enough: a child process may hold a copy of the descriptor.
  if (fd >= 0) Control(EPOLL_CTL_DEL, fd, 0);
  slot_->fd = -1;
  slot_->pollable = nullptr;
}

Poller::Poller(Group& group)
    : group_(group),
      epoll_(epoll_create1(EPOLL_CLOEXEC)),
      wake_(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)) {
  // Each write to an eventfd is an edge, so it never needs to be read.
  epoll_event event{EPOLLIN | EPOLLET, {.u64 = kWakeKey}};
  FLARE_CHECK(epoll_ && wake_ && epoll_ctl(epoll_.get(), EPOLL_CTL_ADD, wake_.get(), &event) == 0,
              "cannot create an epoll set: {}", ErrnoText(errno));
}

Poller::~Poller() {
  for (const auto& chunk : chunks_) delete[] chunk.load();
}

PollSlot& Poller::SlotAt(uint32_t index) {
  return chunks_[index / kSlotsPerChunk].load(std::memory_order_acquire)[index % kSlotsPerChunk];
}

Registration Poller::Add(Pollable* pollable) {
  const std::lock_guard lock(mutex_);
  if (free_.empty()) {
    if (slot_count_ % kSlotsPerChunk == 0) {
      chunks_.at(slot_count_ / kSlotsPerChunk) = new PollSlot[kSlotsPerChunk];
    }
    PollSlot& fresh = SlotAt(slot_count_);
    fresh.poller = this;
    fresh.index = slot_count_++;
    free_.push_back(&fresh);
  }
  Registration registration;
  registration.slot_ = free_.back();
  registration.generation_ = registration.slot_->generation();
  registration.slot_->pollable = pollable;
  free_.pop_back();
  return registration;
}

Poller::Result Poller::Poll(bool wait, TaskQueue& ready) {
  epoll_event events[kEventsPerPoll];
  const int count = epoll_wait(epoll_.get(), events, kEventsPerPoll, wait ? -1 : 0);
  Result result{.now = ReadSteadyClock(), .woken = false, .more = count == kEventsPerPoll};
  TaskList slots;
  for (int i = 0; i < count; ++i) {
    const uint64_t key = events[i].data.u64;
    if (key == kWakeKey) {
      result.woken = true;
    } else if (PollSlot& slot = SlotAt(static_cast<uint32_t>(key));
               slot.Note(key >> 32, events[i].events)) {
      slots.Append({&slot, result.now});
    }
  }
  ready.Append(slots);
  return result;
}

void Poller::Wake() { eventfd_write(wake_.get(), 1); }

size_t Poller::size() {
  const std::lock_guard lock(mutex_);
  return slot_count_ - free_.size();
}

void Poller::ShutDown() {
  const std::lock_guard lock(mutex_);
  shut_down_ = true;
  for (uint32_t i = 0; i < slot_count_; ++i) {
    PollSlot& slot = SlotAt(i);
    if (slot.watched && slot.Note(slot.generation(), Pollable::kShutdown)) Post(&slot, group_);
  }
}

// Closing them would free their numbers, which their owners still have.
void Poller::Disown(int inert) {
  dup3(inert, epoll_.get(), O_CLOEXEC);
  dup3(inert, wake_.get(), O_CLOEXEC);
  for (uint32_t i = 0; i < slot_count_; ++i) {
    if (const int fd = SlotAt(i).fd; fd >= 0) dup3(inert, fd, O_CLOEXEC);
  }
}

}  // namespace flare::internal
