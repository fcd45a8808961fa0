#include "flare/init.h"

#include <gflags/gflags.h>
#include <glog/logging.h>

#include <csignal>
#include <random>

#include "flare/base/internal/forked.h"
#include "flare/base/logging.h"
#include "flare/fiber/internal/context/migration.h"
#include "flare/fiber/internal/context/thread_ties.h"
#include "flare/fiber/internal/placement/affinity.h"
#include "flare/fiber/internal/sched/lifetime.h"
#include "flare/fiber/internal/sched/scheduler.h"
#include "flare/init/internal/allocator.h"
#include "flare/init/internal/flags.h"
#include "flare/init/internal/glibc_arenas.h"
#include "flare/init/internal/logging.h"
#include "flare/init/internal/otlp/exporter.h"
#include "flare/init/internal/small_arenas.h"
#include "flare/rpc/internal/client/channel.h"
#include "flare/rpc/naming/internal/background_fiber.h"

namespace flare {
namespace {

constexpr size_t kMinStackBytes = size_t{16} * 1024;

Status Validate(const Runtime::Options& options) {
  if (options.concurrency_hint < 0) return Status(EINVAL, "concurrency_hint must not be negative");
  if (options.scheduling_group_size < 0) {
    return Status(EINVAL, "scheduling_group_size must not be negative");
  }
  if (options.fiber_stack_size != 0 && options.fiber_stack_size < kMinStackBytes) {
    return Status(EINVAL, "fiber_stack_size is in bytes, and must be at least 16384");
  }
  return {};
}

// With a handler that does nothing, as a signal that is ignored stays so in the programs that this
// one runs. A handler of the program's own is kept.
void SurviveBrokenPipes() {
  struct sigaction action {};
  sigaction(SIGPIPE, nullptr, &action);
  if (action.sa_handler != SIG_DFL && action.sa_handler != SIG_IGN) return;
  action.sa_handler = [](int) {};
  action.sa_flags = SA_RESTART;
  sigaction(SIGPIPE, &action, nullptr);
}

// What the monitor does every few seconds.
double FollowCpus() {
  internal::RenewBindings();
  return internal::ReadUsableCpus();
}

}  // namespace

Runtime::Runtime(const Options& options) {
  const Status valid = Validate(options);
  FLARE_CHECK(valid.ok(), "Runtime::Options::{}", valid.message());
  const internal::Placement placement = internal::PlanPlacement(
      internal::Topology::OfThisProcess(), {.concurrency_hint = options.concurrency_hint,
                                            .scheduling_group_size = options.scheduling_group_size,
                                            .numa_aware = options.numa_aware,
                                            .first_node = std::random_device()()});
  FLARE_LOG_INFO("{}", placement.ToString());
  if (!internal::AllLocksAreCounted()) {
    FLARE_LOG_WARNING(
        "flare is in a shared library, so it cannot see all of this program's locks, and one that "
        "is held across a wait may deadlock. Wait in a PinnedRegion, or link flare into the "
        "executable.");
  }
  internal::migrate_at_every_wait = options.debug_migrate_fibers;
  internal::FitArenasIntoAddressSpace();
  internal::KeepSmallArenasOnSmallPages();
  const auto on_worker_start = [programs_own = options.on_worker_start] {
    internal::KeepSmallArenasOnSmallPages();
    if (programs_own) programs_own();
  };
  scheduler_ = std::make_unique<internal::Scheduler>(
      placement,
      internal::SchedulerOptions{.stack_bytes = options.fiber_stack_size,
                                 .max_spare_workers = options.max_spare_workers,
                                 .read_usable_cpus = FollowCpus,
                                 .workers_follow_cpus = options.concurrency_hint == 0,
                                 .stall_report_threshold = options.stall_report_threshold,
                                 .on_worker_start = on_worker_start,
                                 .on_worker_exit = options.on_worker_exit});
}

Runtime::~Runtime() {
  if (internal::InForkedChild()) return;
  internal::BackgroundFiber::StopAll();  // While they can still make calls, to revoke a lease say.
  internal::SetRuntimePhase(internal::RuntimePhase::kStopping);
  internal::BackgroundFiber::StopAll();  // Those of channels that were opened meanwhile.
  internal::Channel::DropShared();
}

int Start(int argc, char** argv, const std::function<int(int, char**)>& entry) {
  return Start(argc, argv, entry, Runtime::Options());
}

int Start(int argc, char** argv, const std::function<int(int, char**)>& entry,
          Runtime::Options options) {
  internal::KeepSmallArenasOnSmallPages();  // Before the log starts its thread.
  internal::ApplyFlagOverrides();
  gflags::ParseCommandLineFlags(&argc, &argv, /*remove_flags=*/true);
  if (!google::IsGoogleLoggingInitialized()) google::InitGoogleLogging(argv[0]);
  const internal::AsyncLogging logging;
  internal::CaptureProtobufLogging();
  SurviveBrokenPipes();
  internal::TuneAllocator();

  internal::ReadFlags(&options, &internal::Defaults());
  if (const Status valid = Validate(options); !valid.ok()) {
    FLARE_LOG_ERROR("--flare_{}", valid.message());
    return 2;
  }
  const Runtime runtime(options);
  const internal::OtlpExport exporting;
  return entry(argc, argv);
}

}  // namespace flare
