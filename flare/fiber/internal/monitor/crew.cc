#include "flare/fiber/internal/monitor/crew.h"

#include <fmt/core.h>

#include <algorithm>
#include <chrono>

#include "flare/base/internal/system_calls.h"
#include "flare/base/logging.h"
#include "flare/fiber/internal/diagnosis/overflow_trap.h"
#include "flare/fiber/internal/sched/group.h"
#include "flare/fiber/internal/sched/worker.h"

namespace flare::internal {
namespace {

// Blocking comes in bursts, and unparking costs a tenth of what starting a thread does.
constexpr std::chrono::seconds kRetireAfter{2};
constexpr std::chrono::milliseconds kRetryStartAfter{100};

}  // namespace

struct Crew::Seat {
  enum class State { kEmpty, kActive, kParked, kExited };

  Crew* crew = nullptr;
  Worker* worker = nullptr;
  State state = State::kEmpty;
  pthread_t thread{};
  std::condition_variable unparked;
};

Crew::Crew(Group& group, int size, int max_spares, const SchedulerOptions& options)
    : group_(group), options_(options), size_(size), workers_(size + max_spares) {}

Crew::~Crew() = default;

void Crew::Resize(int target) {
  target = std::clamp(target, size_, max_size());
  target_ = target;
  if (active() > target) group_.idle().WakeOne();  // It will park, and wake the next.
  while (active() < target) {
    const std::lock_guard lock(mutex_);
    if (stopping()) return;
    if (parked_.empty()) {
      if (!StartThread()) return;
      continue;
    }
    Seat* seat = parked_.back();
    parked_.pop_back();
    seat->state = Seat::State::kActive;
    ++active_;
    seat->unparked.notify_one();
  }
}

bool Crew::Rest(Worker& worker) {
  std::unique_lock lock(mutex_);
  if (!has_surplus()) return true;
  Seat& seat = *seats_[worker.index()];
  seat.state = Seat::State::kParked;
  parked_.push_back(&seat);
  --active_;
  if (has_surplus()) group_.idle().WakeOne();
  seat.unparked.wait_for(lock, kRetireAfter,
                         [&] { return seat.state == Seat::State::kActive || stopping(); });
  if (seat.state == Seat::State::kActive) return true;
  std::erase(parked_, &seat);
  return false;
}

void Crew::Stop() {
  const std::lock_guard lock(mutex_);
  stopping_ = true;
  for (Seat* seat : parked_) seat->unparked.notify_one();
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

bool Crew::StartThread() {
  Seat* seat = ReadSteadyClock() >= next_start_ ? FindEmptySeat() : nullptr;
  if (!seat) return false;
  const auto main = [](void* argument) -> void* {
    auto* own = static_cast<Seat*>(argument);
    own->crew->Work(*own);
    return nullptr;
  };
  ++active_;
  if (const int error = System().pthread_create(&seat->thread, nullptr, main, seat)) {
    --active_;
    next_start_ = TimeAfter(kRetryStartAfter);
    FLARE_LOG_WARNING_EVERY_SECOND("Cannot start a worker thread ({}); group {} goes on with {}.",
                                   ErrnoText(error), group_.index(), active());
    return false;
  }
  seat->state = Seat::State::kActive;
  ++threads_;
  ++threads_started_;
  return true;
}

void Crew::Work(Seat& seat) {
  std::string name = fmt::format("flare-{}.{}", group_.index(), seat.worker->index());
  name.resize(std::min<size_t>(name.size(), 15));  // The kernel's limit.
  pthread_setname_np(pthread_self(), name.c_str());
  BindThisThread(group_.plan());
  const OverflowTrap trap;

  if (options_.on_worker_start) options_.on_worker_start();
  seat.worker->Run();
  if (options_.on_worker_exit) options_.on_worker_exit();

  const std::lock_guard lock(mutex_);
  if (seat.state == Seat::State::kActive) --active_;
  seat.state = Seat::State::kExited;
  --threads_;
  thread_exited_.notify_all();
}

}  // namespace flare::internal
