#include "flare/fiber/internal/context/tied_wait.h"

#include <execinfo.h>

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <map>
#include <mutex>
#include <string_view>
#include <vector>

#include "flare/base/logging.h"
#include "flare/base/metrics.h"
#include "flare/fiber/fiber.h"
#include "flare/fiber/internal/context/thread_ties.h"
#include "flare/fiber/internal/diagnosis/symbols.h"

namespace flare::internal {
namespace {

constexpr std::chrono::minutes kLogPeriod{1};  // Naming the frames takes milliseconds.
constexpr int kMaxFrames = 16;

// Returns whether a line is due.
bool Count(const TaskProfile& owner) {
  struct Entry {
    explicit Entry(const char* name)
        : waits("flare_waits_under_lock_total",
                "Waits that kept their thread because the fiber held a std::mutex or the like.",
                {{"method", name}}) {}

    Counter waits;
    SteadyTime log_at;
  };
  static constinit std::mutex mutex;
  static auto& entries = *new std::map<std::string_view, Entry>;
  const SteadyTime now = ReadSteadyClock();
  const std::lock_guard lock(mutex);
  Entry& entry = entries.try_emplace(owner.name(), owner.name()).first->second;
  entry.waits.Add();
  if (now < entry.log_at) return false;
  entry.log_at = now + kLogPeriod;
  return true;
}

void LogPlace(const char* name, const std::vector<void*>& return_addresses) {
  std::vector<uintptr_t> stack;
  stack.reserve(return_addresses.size());
  for (void* address : return_addresses) stack.push_back(reinterpret_cast<uintptr_t>(address) - 1);
  const std::vector<Frame> frames = Symbols(stack).FramesOf(stack);
  const auto place = std::ranges::find_if(
      frames, [](const Frame& frame) { return !frame.function.starts_with("flare::internal::"); });
  FLARE_LOG_WARNING(
      "{} waits while it holds a std::mutex or the like, or initialises a static, so it keeps its "
      "thread meanwhile. With a fiber::Mutex it would not. It waits in {}",
      name, DescribeFrames({place, frames.end()}));
}

}  // namespace

TiedWait::TiedWait() {
  const TaskProfile& owner = *CurrentTask()->owner();
  if (TiesOfThisThread().pins > 0 || !Count(owner)) return;
  std::vector<void*> frames(kMaxFrames);
  frames.resize(backtrace(frames.data(), kMaxFrames));
  // On another fiber, as the lock may be one that logging takes.
  Fiber(LogPlace, owner.name(), std::move(frames)).detach();
}

}  // namespace flare::internal
