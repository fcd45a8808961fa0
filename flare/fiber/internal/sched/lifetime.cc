#include "flare/fiber/internal/sched/lifetime.h"

#include <atomic>

#include "flare/base/internal/forked.h"
#include "flare/base/internal/spin_lock.h"
#include "flare/fiber/internal/sched/worker.h"

namespace flare::internal {
namespace {

// Apart, as every call reads the first.
alignas(kCacheLineBytes) std::atomic<RuntimePhase> current_phase{RuntimePhase::kNotBegun};
alignas(kCacheLineBytes) std::atomic<int> holds{0};

}  // namespace

void SetRuntimePhase(RuntimePhase phase) { current_phase = phase; }

RuntimePhase GetRuntimePhase() { return current_phase; }

bool FibersAreGone() { return current_phase == RuntimePhase::kEnded; }

const char* WhyNoRuntime() {
  const RuntimePhase phase = current_phase;
  if (phase == RuntimePhase::kRunning) [[likely]]
    return nullptr;
  if (InForkedChild()) {
    return "this process was forked while flare's runtime was up, and lacks its threads: fork or "
           "call daemon() before flare::Start, or exec in the child";
  }
  return phase == RuntimePhase::kNotBegun
             ? "there is no runtime: call flare::Start, or hold a flare::Runtime"
             : "the runtime has ended: finish before returning to flare::Start, or destroying the "
               "flare::Runtime";
}

RuntimeHold::RuntimeHold() : refusal_(WhyNoRuntime()) {
  if (refusal_ || Worker::Current()) return;
  counted_ = true;
  ++holds;
  refusal_ = WhyNoRuntime();
}

void RuntimeHold::Uncount() { --holds; }

bool RuntimeHold::AnyOnPlainThreads() { return holds != 0; }

}  // namespace flare::internal
