#include "example/echo/workload.h"

#include <gflags/gflags.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>
#include <ctime>
#include <random>
#include <thread>

DEFINE_uint32(work_us, 0,
              "Block the thread for a Poisson(N) number of microseconds, 1000 at most.");
DEFINE_uint32(stall_every, 0, "Every Nth call blocks its thread for --stall_us.");
DEFINE_uint32(stall_us, 0, "See --stall_every.");
DEFINE_uint32(spin_us, 0, "Burn this much CPU time.");
DEFINE_uint32(spin_every, 1, "Only every Nth call spins.");

namespace example {
namespace {

using std::chrono::microseconds;

// From a table that is drawn once: std::poisson_distribution calls lgamma, which writes a global.
microseconds DrawWork() {
  static const auto draws = [] {
    std::array<int, 4096> table{};
    std::minstd_rand source;
    std::poisson_distribution<int> work(FLAGS_work_us);
    for (int& draw : table) draw = std::min(work(source), 1000);
    return table;
  }();
  thread_local std::minstd_rand random(std::hash<std::thread::id>()(std::this_thread::get_id()));
  return microseconds(draws[random() % draws.size()]);
}

std::chrono::nanoseconds ThreadCpuTime() {
  timespec time{};
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
  return std::chrono::seconds(time.tv_sec) + std::chrono::nanoseconds(time.tv_nsec);
}

// In CPU time, so that a call costs the same when its thread is preempted.
void Spin(microseconds time) {
  for (const auto end = ThreadCpuTime() + time; ThreadCpuTime() < end;) {
  }
}

}  // namespace

void OccupyThread() {
  static std::atomic<uint64_t> stall_turn{0};
  static std::atomic<uint64_t> spin_turn{0};
  if (FLAGS_work_us != 0) std::this_thread::sleep_for(DrawWork());
  if (FLAGS_stall_every != 0 && ++stall_turn % FLAGS_stall_every == 0) {
    std::this_thread::sleep_for(microseconds(FLAGS_stall_us));
  }
  if (FLAGS_spin_us != 0 && (FLAGS_spin_every <= 1 || ++spin_turn % FLAGS_spin_every == 0)) {
    Spin(microseconds(FLAGS_spin_us));
  }
}

}  // namespace example
