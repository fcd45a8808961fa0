#include "flare/fiber/internal/monitor/crew.h"

#include <fmt/core.h>

#include <algorithm>
#include <cerrno>
#include <optional>
#include <utility>

#include "flare/base/internal/system_calls.h"
#include "flare/base/logging.h"
#include "flare/fiber/internal/monitor/kernel_thread.h"
#include "flare/fiber/internal/monitor/thread_policy.h"
#include "flare/fiber/internal/placement/address_space.h"
#include "flare/fiber/internal/placement/huge_pages.h"
#include "flare/fiber/internal/sched/group.h"
#include "flare/fiber/internal/sched/worker.h"

namespace flare::internal {
namespace {

// As many as a method must leave to the others, should these be the last: see ThreadPolicy.
int ParkedBeside(int spares) { return 2 + spares / ThreadPolicy::kHeldPerThreadLeft; }

// Threads that were made until the kernel refused one would leave the heap nothing, and the next
// allocation would end the process. So spare ones leave a quarter of what there was at the start.
size_t HeapReserveBytes() {
  const std::optional<AddressSpace> space = ReadAddressSpace();
  return space ? space->bytes_left / 4 : 0;
}

}  // namespace

struct Crew::Seat {
  enum class State { kEmpty, kParked, kActive, kDismissed, kExited };

  void Order(State next) {
    state = next;
    ordered.notify_one();
  }

  Crew* crew = nullptr;
  Worker* worker = nullptr;
  State state = State::kEmpty;
  pthread_t thread{};
  std::condition_variable ordered;
};

Crew::Crew(Group& group, int size, int max_spares, const SchedulerOptions& options)
    : group_(group),
      options_(options),
      heap_reserve_bytes_(HeapReserveBytes()),
      size_(size),
      workers_(size + max_spares) {}

Crew::~Crew() = default;

void Crew::SetSize(int size) { size_ = std::clamp(size, 1, max_size()); }

int Crew::Recruit(int active) {
  std::unique_lock lock(mutex_);
  wanted_ = std::min(active + ParkedBeside(active - size()), max_size());
  for (; headcount() > wanted_ && !parked_.empty(); parked_.erase(parked_.begin())) {
    parked_.front()->Order(Seat::State::kDismissed);
  }
  while (headcount() < wanted_ && !stopping()) {
    Seat* seat = ReadSteadyClock() >= next_start_ ? FindEmptySeat() : nullptr;
    if (!seat) return headcount();
    if (const int error = HasAddressSpace() ? StartThread(*seat) : ENOMEM) {
      next_start_ = TimeAfter(ThreadPolicy::kMemory);
      const int threads = headcount();
      lock.unlock();
      FLARE_LOG_WARNING_EVERY_SECOND("Cannot start a worker thread ({}); group {} goes on with {}.",
                                     ErrnoText(error), group_.index(), threads);
      return threads;
    }
  }
  return max_size();
}

void Crew::Activate(int target) {
  const std::lock_guard lock(mutex_);
  asked_for_ = target;
  ApplyTarget();
}

void Crew::WantLookout(bool wanted) {
  const std::lock_guard lock(mutex_);
  wants_lookout_ = wanted;  // At any size, as that follows the CPU quota.
  if (size() == 1) ApplyTarget();
}

void Crew::ApplyTarget() {
  const int target = std::max(asked_for_.load(), wants_lookout_ && size() == 1 ? 2 : 0);
  target_ = target;
  if (has_surplus()) group_.idle().WakeOne();  // It will park, and wake the next.
  for (; active() < target && !parked_.empty(); parked_.pop_back()) {
    ++active_;
    parked_.back()->Order(Seat::State::kActive);
  }
}

bool Crew::Rest(Worker& worker) {
  std::unique_lock lock(mutex_);
  if (!has_surplus()) return true;
  Seat& seat = *seats_[worker.index()];
  --active_;
  if (has_surplus()) group_.idle().WakeOne();
  seat.state =
      headcount() < wanted_ && !stopping() ? Seat::State::kParked : Seat::State::kDismissed;
  if (seat.state == Seat::State::kParked) parked_.push_back(&seat);
  return AwaitOrders(seat, lock);
}

bool Crew::AwaitOrders(Seat& seat, std::unique_lock<std::mutex>& lock) {
  seat.ordered.wait(lock, [&] { return seat.state != Seat::State::kParked; });
  return seat.state == Seat::State::kActive;
}

void Crew::Stop() {
  const std::lock_guard lock(mutex_);
  stopping_ = true;
  for (Seat* seat : std::exchange(parked_, {})) seat->Order(Seat::State::kDismissed);
  group_.idle().WakeOne();
}

bool Crew::Join(SteadyTime deadline) {
  std::unique_lock lock(mutex_);
  if (!thread_exited_.wait_until(lock, deadline, [this] { return threads_ == 0; })) return false;
  for (const auto& seat : seats_) {
    if (seat->state == Seat::State::kExited) pthread_join(seat->thread, nullptr);
    seat->state = Seat::State::kEmpty;
  }
  return true;
}

bool Crew::HasAddressSpace() const {
  if (heap_reserve_bytes_ == 0 || headcount() < size()) return true;
  const std::optional<AddressSpace> space = ReadAddressSpace();
  return !space || space->bytes_left > heap_reserve_bytes_;
}

Crew::Seat* Crew::FindEmptySeat() {
  for (const auto& seat : seats_) {
    // The destructors of its thread_locals may block, so never wait for a thread.
    if (seat->state == Seat::State::kExited && pthread_tryjoin_np(seat->thread, nullptr) == 0) {
      seat->state = Seat::State::kEmpty;
    }
    if (seat->state == Seat::State::kEmpty) return seat.get();
  }
  const size_t index = seats_.size();
  if (index == workers_.size()) return nullptr;
  workers_[index] = std::make_unique<Worker>(group_, static_cast<int>(index));
  worker_count_.store(index + 1, std::memory_order_release);
  Seat* seat = seats_.emplace_back(std::make_unique<Seat>()).get();
  seat->crew = this;
  seat->worker = workers_[index].get();
  return seat;
}

// Returns 0 or an errno.
int Crew::StartThread(Seat& seat) {
  const auto main = [](void* argument) -> void* {
    auto* own = static_cast<Seat*>(argument);
    own->crew->Work(*own);
    return nullptr;
  };
  if (const int error = System().pthread_create(&seat.thread, nullptr, main, &seat)) return error;
  seat.state = Seat::State::kParked;
  parked_.insert(parked_.begin(), &seat);
  ++threads_;
  ++threads_started_;
  return 0;
}

void Crew::Work(Seat& seat) {
  SetUpThisThread(fmt::format("flare-{}.{}", group_.index(), seat.worker->index()));
  std::unique_lock lock(mutex_);
  if (AwaitOrders(seat, lock)) {
    lock.unlock();
    {
      const WorkerThread thread(group_, options_);
      seat.worker->Run();
    }
    lock.lock();
  }
  if (seat.state == Seat::State::kActive) --active_;
  seat.state = Seat::State::kExited;
  --threads_;
  thread_exited_.notify_all();
}

WorkerThread::WorkerThread(const Group& group, const SchedulerOptions& options)
    : options_(options) {
  BindThisThread(group.plan());
  ShortenTimeSlices(0);
  if (options_.on_worker_start) options_.on_worker_start();
}

WorkerThread::~WorkerThread() {
  if (options_.on_worker_exit) options_.on_worker_exit();
}

void SetUpThisThread(std::string name) {
  if (HugePagesAreAlwaysOn()) KeepStackOnSmallPages();
  name.resize(std::min<size_t>(name.size(), 15));
  pthread_setname_np(pthread_self(), name.c_str());
}

}  // namespace flare::internal
