// Loads the things of which a process has only one. With --log_lines it logs from many threads, and
// prints what that took as JSON. Otherwise it is a server with much to report in its metrics.
#include <fmt/core.h>
#include <gflags/gflags.h>
#include <sys/resource.h>
#include <unistd.h>

#include <chrono>
#include <ctime>
#include <latch>
#include <thread>
#include <vector>

#include "example/echo/serve.h"
#include "flare/base/logging.h"
#include "flare/init.h"
#include "flare/rpc/internal/call/call_metrics.h"
#include "tools/bench/programs/loopback.h"

DEFINE_uint32(threads, 1, "Threads that log, or that have served every method.");
DEFINE_uint32(log_lines, 0, "Lines to log, in all.");
DEFINE_uint32(methods, 1, "Methods that have metrics.");
DEFINE_uint32(descriptors, 0, "Descriptors to keep open, as connections would.");

namespace flare::bench {
namespace {

using internal::CallMetrics;

// Runs `function` on --threads threads, none of which ends before all have returned.
template <class F>
void OnThreads(F function) {
  std::latch done(FLAGS_threads);
  std::vector<std::jthread> threads;
  threads.reserve(FLAGS_threads);
  for (uint32_t i = 0; i != FLAGS_threads; ++i) {
    threads.emplace_back([&] {
      function();
      done.arrive_and_wait();
    });
  }
}

int Log() {
  const uint32_t each = FLAGS_log_lines / FLAGS_threads;
  const SteadyTime began = ReadSteadyClock();
  const clock_t cpu_before = clock();
  OnThreads([each] {
    for (uint32_t i = 0; i != each; ++i) FLARE_LOG_INFO("Order {} has been shipped.", i);
  });
  const std::chrono::duration<double> time = ReadSteadyClock() - began;
  rusage usage{};
  getrusage(RUSAGE_SELF, &usage);
  fmt::print(R"({{"lines": {}, "seconds": {}, "cpu_s": {}, "sleeps": {}}})", each * FLAGS_threads,
             time.count(), static_cast<double>(clock() - cpu_before) / CLOCKS_PER_SEC,
             usage.ru_nvcsw);
  return 0;
}

int ServeMetrics() {
  OnThreads([] {
    for (uint32_t i = 0; i != FLAGS_methods; ++i) {
      const std::chrono::microseconds time(10);
      CallMetrics::Of(CallMetrics::Side::kServer, fmt::format("example.Service.Method{}", i))
          .Record(0, time, time);
    }
  });
  for (uint32_t i = 0; i != FLAGS_descriptors; ++i) {
    if (dup(STDERR_FILENO) < 0) Die("out of descriptors");
  }
  Server server;
  return example::ServeUntilQuit(server);
}

int Main(int /*argc*/, char** /*argv*/) { return FLAGS_log_lines != 0 ? Log() : ServeMetrics(); }

}  // namespace
}  // namespace flare::bench

int main(int argc, char** argv) { return flare::Start(argc, argv, flare::bench::Main); }
