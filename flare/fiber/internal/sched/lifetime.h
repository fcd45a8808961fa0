// Whether there is a runtime to take new work, for code that may run before it, after it, or in a
// forked child.
//
// A plain thread counts its hold and then reads the phase; the scheduler sets the phase and then
// waits until no hold is counted. All four steps are seq_cst, so either the thread is refused or
// the scheduler waits for it. A fiber needs no count, as the scheduler waits for the workers
// anyway.
#pragma once

namespace flare::internal {

enum class RuntimePhase { kNotBegun, kRunning, kStopping, kEnded };

// Set by the scheduler.
void SetRuntimePhase(RuntimePhase phase);
RuntimePhase GetRuntimePhase();

// Whether no fiber will run again, so that waiting for one would be for ever.
bool FibersAreGone();

// Why the runtime takes no new work, and what to do about it. Null if it takes some.
const char* WhyNoRuntime();

// Unless it is refused, keeps the runtime from going while the caller gives it work.
class RuntimeHold {
 public:
  RuntimeHold();
  ~RuntimeHold() {
    if (counted_) Uncount();
  }
  RuntimeHold(const RuntimeHold&) = delete;
  RuntimeHold& operator=(const RuntimeHold&) = delete;

  // What WhyNoRuntime said.
  const char* refusal() const { return refusal_; }

  static bool AnyOnPlainThreads();

 private:
  static void Uncount();

  const char* refusal_;
  bool counted_ = false;
};

}  // namespace flare::internal
