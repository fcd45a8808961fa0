#pragma once

#include <chrono>
#include <cstddef>
#include <functional>
#include <memory>
#include <optional>

namespace flare {

namespace internal {
class Scheduler;
}  // namespace internal

// The workers that run fibers, for as long as this object lives. It is for programs and tests that
// have their own main and no flags; others use Start. A process has one at a time. Destroy it from
// a plain thread, after the servers. Calls that are in flight then fail, timers stop, and fibers
// that wait for anything else never go on.
//
// A child that is forked while it lives has no runtime, and cannot start one: its calls fail, and
// its servers do not start.
class Runtime {
 public:
  // The first six are what the --flare_* flags of the same names set.
  struct Options {
    int concurrency_hint = 0;       // Workers. 0: one for each usable CPU.
    int scheduling_group_size = 0;  // 0: chosen from the topology.
    // Unset: bind groups to nodes if there are several, but keep the number of workers.
    std::optional<bool> numa_aware = {};
    int max_spare_workers = -1;   // Negative: 32 for each worker, and at least 512.
    size_t fiber_stack_size = 0;  // Bytes. 0: 8 MiB, or less where address space is limited.
    std::chrono::milliseconds stall_report_threshold{1000};  // 0: report none.

    // Run on each worker thread, spare ones too, before its first fiber and after its last. They
    // are the place for a library's per-thread set-up.
    std::function<void()> on_worker_start = {};
    std::function<void()> on_worker_exit = {};

    // Moves a fiber to another thread whenever it is suspended, to flush out code that depends on
    // its thread. It is slow, and needs two workers in a group. Also --flare_debug_migrate_fibers.
    bool debug_migrate_fibers = false;
  };

  Runtime() : Runtime(Options()) {}
  explicit Runtime(const Options& options);
  ~Runtime();

  Runtime(const Runtime&) = delete;
  Runtime& operator=(const Runtime&) = delete;

 private:
  std::unique_ptr<internal::Scheduler> scheduler_;
};

// The whole of a program's main. Parses the flags, sets up logging, starts a Runtime, exports spans
// if the OTEL_* variables say so, and returns what `entry` does, which gets the arguments that are
// not flags. Flags that are given, or that FLARE_OVERRIDE_FLAG sets, win over `options`.
//
// `entry` runs on the calling thread, so it may block as it likes.
int Start(int argc, char** argv, const std::function<int(int argc, char** argv)>& entry);
int Start(int argc, char** argv, const std::function<int(int argc, char** argv)>& entry,
          Runtime::Options options);

// Whether SIGINT or SIGTERM has come. These signals end the process as usual until one of the two
// functions is first called; after that, only a second one does. Under Start, one that comes after
// Server::Start is kept for them, and ends the process only if neither is called within 5 seconds.
bool CheckForQuitSignal();
void WaitForQuitSignal();

}  // namespace flare
