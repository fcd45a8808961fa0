#include "flare/fiber/internal/monitor/monitor.h"

#include <sys/epoll.h>
#include <sys/eventfd.h>

#include <algorithm>
#include <cerrno>
#include <chrono>
#include <cmath>
#include <utility>

#include "flare/base/internal/system_calls.h"
#include "flare/base/logging.h"
#include "flare/fiber/internal/monitor/kernel_thread.h"
#include "flare/fiber/internal/sched/group.h"

namespace flare::internal {
namespace {

constexpr std::chrono::milliseconds kQuotaPeriod{2000};

// Workers that compute or are preempted set the watchdog off, to no purpose. This holds such looks
// to a fixed share of one core, however many workers there are.
class FalseAlarmBudget {
 public:
  // Accounts for the calling thread's CPU time since the last call, and sleeps off any debt.
  void Settle(bool false_alarm) {
    const Duration cpu = CpuTimeOf(thread_);
    const Duration spent = cpu - std::exchange(cpu_, cpu);
    if (!false_alarm) return;
    const SteadyTime now = ReadSteadyClock();
    paid_until_ = std::max(paid_until_, now - kCredit) + spent * kWallPerCpu;
    paid_until_ = std::min(paid_until_, now + Watchdog::kReviewPeriod);
    std::this_thread::sleep_until(paid_until_);
  }

 private:
  static constexpr int kWallPerCpu = 33;  // 3% of a core.
  static constexpr std::chrono::milliseconds kCredit{100};

  const pid_t thread_ = gettid();
  Duration cpu_{};
  SteadyTime paid_until_;
};

}  // namespace

Monitor::Monitor(std::span<const std::unique_ptr<Group>> groups, double usable_cpus,
                 const SchedulerOptions& options)
    : groups_(groups),
      options_(options),
      planned_cpus_(usable_cpus),
      usable_cpus_(usable_cpus),
      epoll_(epoll_create1(EPOLL_CLOEXEC)),
      stop_(eventfd(0, EFD_CLOEXEC)) {
  for (const auto& group : groups) {
    supervisors_.push_back(std::make_unique<Supervisor>(*group, options));
    Watch(group->watchdog().fd(), supervisors_.back().get());
  }
  ShareOutCpus();
  Watch(stop_.get(), nullptr);
  thread_ = std::thread([this] { Run(); });
}

bool Monitor::Stop(SteadyTime deadline) {
  eventfd_write(stop_.get(), 1);
  if (thread_.joinable()) thread_.join();
  bool stopped = true;
  for (const auto& supervisor : supervisors_) stopped &= supervisor->Stop(deadline);
  return stopped;
}

uint64_t Monitor::take_overs() const {
  uint64_t total = 0;
  for (const auto& supervisor : supervisors_) total += supervisor->take_overs();
  return total;
}

void Monitor::Watch(int fd, Supervisor* supervisor) {
  epoll_event event{EPOLLIN, {.ptr = supervisor}};
  FLARE_CHECK(epoll_ctl(epoll_.get(), EPOLL_CTL_ADD, fd, &event) == 0,
              "cannot set up the monitor: {}", ErrnoText(errno));
}

void Monitor::Run() {
  SetUpThisThread("flare-monitor");
  ShortenTimeSlices(0);
  FalseAlarmBudget budget;
  for (SteadyTime quota_due_at = TimeAfter(kQuotaPeriod);;) {
    epoll_event events[16];
    const int count = epoll_wait(epoll_.get(), events, std::size(events), kQuotaPeriod.count());
    bool needed = false;
    for (int i = 0; i < count; ++i) {
      auto* supervisor = static_cast<Supervisor*>(events[i].data.ptr);
      if (!supervisor) return;
      needed |= supervisor->Look();
      looks_.Add();
    }
    if (ReadSteadyClock() >= quota_due_at) {
      FollowQuota();
      quota_due_at = TimeAfter(kQuotaPeriod);
    }
    budget.Settle(/*false_alarm=*/!needed);
  }
}

void Monitor::FollowQuota() {
  if (!options_.read_usable_cpus) return;
  const double cpus = options_.read_usable_cpus();
  if (usable_cpus_.exchange(cpus) == cpus) return;
  FLARE_LOG_INFO("The process can now use {:g} CPUs.", cpus);
  ShareOutCpus();
  for (const auto& group : groups_) group->watchdog().Bark();
}

// The groups stay as they were planned, so each has a worker at least, and can grow only so far.
void Monitor::ShareOutCpus() {
  int planned = 0;
  for (const auto& group : groups_) planned += group->plan().workers;
  for (const auto& group : groups_) {
    int workers = group->plan().workers;
    const double cpus = usable_cpus() * workers / planned;
    if (options_.workers_follow_cpus && usable_cpus() != planned_cpus_) {
      workers = std::min(static_cast<int>(std::ceil(cpus)), std::max(workers, kDefaultGroupSize));
    }
    supervisors_[group->index()]->Plan(cpus, workers);
  }
}

}  // namespace flare::internal
