#include "flare/fiber/internal/diagnosis/stall_report.h"

#include <chrono>
#include <cstdint>
#include <string>
#include <vector>

#include "flare/base/internal/system_calls.h"
#include "flare/base/logging.h"
#include "flare/fiber/internal/diagnosis/stack_sample.h"
#include "flare/fiber/internal/diagnosis/symbols.h"
#include "flare/fiber/internal/diagnosis/unwinder.h"

namespace flare::internal {
namespace {

// A computing thread needs a tick of CPU time, and may have to queue for it.
constexpr std::chrono::milliseconds kSampleTimeout{500};
constexpr size_t kMaxLoggedFrames = 64;

std::string DescribeStack(const Worker& worker, Worker::Stint stint) {
  const auto sample = SampleThread(worker.thread_id(), TimeAfter(kSampleTimeout));
  if (worker.stint() != stint) return "It went on before its stack could be read.";
  std::vector<uintptr_t> stack = sample ? Unwinder().Unwind(*sample) : std::vector<uintptr_t>();
  if (stack.empty()) return "Its stack cannot be read.";
  if (stack.size() > kMaxLoggedFrames) stack.resize(kMaxLoggedFrames);
  return (sample->asleep ? "It is blocked in " : "It is computing in ") +
         DescribeFrames(Symbols(stack).FramesOf(stack));
}

}  // namespace

StallReporter::~StallReporter() {
  if (thread_) pthread_join(*thread_, nullptr);
}

bool StallReporter::Report(const Worker& worker, Worker::Stint stint, SteadyTime now) {
  const TaskProfile* profile = worker.profile();
  if (!profile || worker.stint() != stint) return false;
  if (thread_ && pthread_tryjoin_np(*thread_, nullptr) != 0) return false;
  thread_.reset();
  static constinit LogLimiter limiter;
  if (!limiter.EverySecond()) return false;

  worker_ = &worker;
  stint_ = stint;
  name_ = profile->name();
  held_ = now - stint.since();
  const auto main = [](void* self) -> void* {
    pthread_setname_np(pthread_self(), "flare-stall");
    static_cast<const StallReporter*>(self)->Write();
    return nullptr;
  };
  pthread_t thread{};
  if (System().pthread_create(&thread, nullptr, main, this) != 0) return false;
  thread_ = thread;
  return true;
}

void StallReporter::Write() const {
  FLARE_LOG_WARNING("{} has held its worker for {} ms. {}", name_,
                    held_ / std::chrono::milliseconds(1), DescribeStack(*worker_, stint_));
}

}  // namespace flare::internal
