#include "flare/fiber/internal/diagnosis/time_profiles.h"

#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <chrono>
#include <cmath>
#include <cstdlib>
#include <ctime>
#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <system_error>
#include <utility>
#include <vector>

#include "flare/base/internal/backoff.h"
#include "flare/fiber/internal/context/stack_directory.h"
#include "flare/fiber/internal/diagnosis/cpu_sampler.h"
#include "flare/fiber/internal/diagnosis/stack_sample.h"
#include "flare/fiber/internal/diagnosis/unwinder.h"
#include "flare/fiber/internal/monitor/kernel_thread.h"
#include "flare/fiber/internal/sched/group.h"
#include "flare/fiber/internal/sched/scheduler.h"
#include "flare/fiber/internal/sched/worker.h"

namespace flare::internal {
namespace {

using std::chrono::milliseconds;

constexpr Duration kTick = milliseconds(10);
constexpr int kTicksPerThreadList = 10;
constexpr size_t kSamplerCapacity = 256;  // A quarter of a second's worth.
constexpr size_t kMaxFibersPerTick = 128;
constexpr size_t kMaxWorkersPerTick = 16;  // Each costs a read of /proc, and a search.
constexpr int kRestPerWork = 9;            // So looking at waits takes a tenth of a CPU at most.

// One thread unwinds them all, so a large host gets about 1000 a second, and not 100 for each CPU.
Duration CpuPeriod() {
  return std::max<Duration>(kTick, milliseconds(static_cast<int>(Scheduler::Get().usable_cpus())));
}

Status CheckSampling(const CpuSampler& sampler) {
  const int probe = 0;
  if (CopyObject<int>(reinterpret_cast<uintptr_t>(&probe))) return sampler.status();
  return Status(ENOTSUP, "sampling needs process_vm_readv, which a seccomp filter forbids");
}

std::vector<pid_t> OtherThreads() {
  std::vector<pid_t> threads;
  std::error_code error;
  for (std::filesystem::directory_iterator entry("/proc/self/task", error), end; entry != end;
       entry.increment(error)) {
    threads.push_back(static_cast<pid_t>(strtol(entry->path().filename().c_str(), nullptr, 10)));
  }
  std::erase(threads, gettid());
  return threads;
}

Duration CpuTimeOfOtherThreads() {
  timespec all{};
  clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &all);
  return std::chrono::seconds(all.tv_sec) + Duration(all.tv_nsec) - CpuTimeOf(gettid());
}

// Threads whose names differ only in a number count as one.
std::string OriginOf(const CpuSample& sample) {
  if (sample.owner) return sample.owner->name();
  const std::string& name = sample.thread_name;
  return "thread " + name.substr(0, name.find_last_not_of("0123456789.-_") + 1);
}

// Visits every n-th item from a random start, so that each is as likely as any other, and at most
// `limit` are. `visit` also gets n: the number of items that each one stands for.
template <class T, class F>
void VisitSome(const std::vector<T>& items, size_t limit, F visit) {
  const size_t step = std::max<size_t>((items.size() + limit - 1) / limit, 1);
  for (size_t i = RandomBits() % step; i < items.size(); i += step) {
    visit(items[i], static_cast<int64_t>(step));
  }
}

// It looks at fibers and workers now and then, and each look stands for the time since the last. A
// look cannot read the stack of a thread that runs, so that time is dealt out among CPU samples.
class WallProfiler {
 public:
  explicit WallProfiler(const std::set<const TaskProfile*>& owners) : owners_(owners) {}

  Expected<Profile> Run(const ProfileWindow& window) {
    if (Status status = CheckSampling(sampler_); !status.ok()) return status;
    sampler_.Watch(OtherThreads());
    Duration work{};
    for (int tick = 1; window.Pause(RestAfter(work)); ++tick) {
      if (tick % kTicksPerThreadList == 0) sampler_.Watch(OtherThreads());
      TakeCpuSamples();
      const Duration cpu_before = CpuTimeOf(gettid());
      const Duration last = std::exchange(profile_.length, window.elapsed());
      AddWaiting(profile_.length - last);
      AddOnWorkers(profile_.length - last);
      work = CpuTimeOf(gettid()) - cpu_before;
    }
    AddRunning();
    profile_.period = kTick.count();
    return std::move(profile_);
  }

 private:
  struct RunningTime {
    Duration awake{};  // With the time for which it was preempted or throttled.
    Duration on_cpu{};
  };

  // Uneven, so as not to keep step with a load that is periodic too.
  static Duration RestAfter(Duration work) {
    return std::max(kTick / 2 + Duration(RandomBits() % kTick.count()), kRestPerWork * work);
  }

  void TakeCpuSamples() {
    for (const CpuSample& sample : sampler_.Take()) {
      if (!owners_.contains(sample.owner)) continue;
      on_cpu_.Add({sample.owner->name(), "running", unwinder_.Unwind(sample.stack)},
                  {1, sample.cpu_time.count()});
      running_[sample.owner->name()].on_cpu += sample.cpu_time;
    }
  }

  void AddRunning() {
    for (const auto& [stack, weight] : on_cpu_.stacks()) {
      const auto& [awake, on_cpu] = running_[stack.origin];
      const double stretch = std::max(1.0, std::chrono::duration<double>(awake) / on_cpu);
      profile_.Add(stack,
                   {weight.count, std::llround(stretch * static_cast<double>(weight.amount))});
    }
    for (const auto& [method, time] : running_) {
      if (time.on_cpu == Duration()) profile_.Add({method, "running", {}}, {1, time.awake.count()});
    }
  }

  void AddWaiting(Duration time) {
    VisitSome(StackListing::AllLabels(), kMaxFibersPerTick, [&](uintptr_t label, int64_t fibers) {
      const std::optional<SuspendedFiber> fiber = SampleSuspendedFiber(label);
      if (fiber) Add(fiber->owner, "waiting", fiber->stack, fibers * time);
    });
  }

  void AddOnWorkers(Duration time) {
    VisitSome(BusyWorkers(), kMaxWorkersPerTick, [&](const Worker* worker, int64_t workers) {
      const Worker::Stint stint = worker->stint();
      const TaskProfile* owner = worker->owner();
      const std::optional<StackSample> stack = SampleSleeper(worker->thread_id());
      const bool asleep = stack || IsAsleep(worker->thread_id()).value_or(false);
      if (!stint || worker->stint() != stint || !owners_.contains(owner)) return;
      if (asleep) return Add(owner, "blocked", stack, workers * time);
      running_[owner->name()].awake += workers * time;
    });
  }

  std::vector<const Worker*> BusyWorkers() const {
    std::vector<const Worker*> busy;
    for (size_t i = 0; i < Scheduler::Get().group_count(); ++i) {
      for (const auto& worker : Scheduler::Get().group(i).crew().workers()) {
        if (worker->stint() && owners_.contains(worker->owner())) busy.push_back(&*worker);
      }
    }
    return busy;
  }

  void Add(const TaskProfile* owner, const char* state, const std::optional<StackSample>& stack,
           Duration time) {
    if (!owners_.contains(owner)) return;
    profile_.Add(
        {owner->name(), state, stack ? unwinder_.Unwind(*stack) : std::vector<uintptr_t>()},
        {1, time.count()});
  }

  const std::set<const TaskProfile*>& owners_;
  CpuSampler sampler_{CpuPeriod(), kSamplerCapacity};
  Unwinder unwinder_;
  std::map<std::string, RunningTime> running_;  // By method.
  Profile on_cpu_;
  Profile profile_;
};

}  // namespace

Expected<Profile> TakeCpuProfile(const ProfileWindow& window) {
  const Duration period = CpuPeriod();
  CpuSampler sampler(period, kSamplerCapacity);
  if (Status status = CheckSampling(sampler); !status.ok()) return status;
  Unwinder unwinder;
  Profile profile;
  Duration unsampled = -CpuTimeOfOtherThreads();
  int tick = 0;
  for (bool open = true; open;) {
    if (tick++ % kTicksPerThreadList == 0) sampler.Watch(OtherThreads());
    open = window.Pause(kTick);
    for (const CpuSample& sample : sampler.Take()) {
      profile.Add({OriginOf(sample), "", unwinder.Unwind(sample.stack)},
                  {1, sample.cpu_time.count()});
      unsampled -= sample.cpu_time;
    }
  }
  // That of threads which were too brief to be seen, or block the signal.
  unsampled += CpuTimeOfOtherThreads();
  if (unsampled > period) profile.Add({"(not sampled)", "", {}}, {0, unsampled.count()});
  profile.length = window.elapsed();
  profile.period = period.count();
  return profile;
}

Expected<Profile> TakeWallProfile(const std::set<const TaskProfile*>& owners,
                                  const ProfileWindow& window) {
  return WallProfiler(owners).Run(window);
}

}  // namespace flare::internal
