#include "flare/rpc/naming/internal/name_watcher.h"

#include <algorithm>
#include <utility>

#include "flare/base/logging.h"
#include "flare/rpc/naming/internal/uri.h"

namespace flare::internal {
namespace {

// Keeps a resolver that never waits from spinning, and gathers a burst of changes into one.
constexpr std::chrono::milliseconds kMinInterval{10};

}  // namespace

NameWatcher::NameWatcher(std::string_view uri, std::unique_ptr<NameResolver> resolver,
                         Listener listener, Duration distrust_period)
    : uri_(WithoutPassword(uri)),
      resolver_(std::move(resolver)),
      guard_(uri_, distrust_period, std::move(listener)) {
  SteadyTime next = Ask();
  settled_ = next == kNever;
  if (settled_) return;
  fiber_.Start(
      [this, next]() mutable {
        while (next != kNever && fiber_.Sleep(next - ReadSteadyClock())) next = Ask();
      },
      [this] { resolver_->Cancel(); });
}

std::string NameWatcher::problem() const {
  const SpinGuard guard(lock_);
  return problem_;
}

SteadyTime NameWatcher::Ask() {
  auto answer = resolver_->Resolve();
  if (fiber_.stopping()) return kNever;
  if (!answer) {
    NoteProblem(answer.error().message());
    return TimeAfter(backoff_.Next());
  }
  backoff_.Reset();
  if (answer->why_empty.empty()) answer->why_empty = "its source lists no server";
  NoteProblem(answer->servers.empty() ? answer->why_empty : "");
  guard_.Update(std::move(answer->servers));
  return TimeAfter(std::max(answer->lifetime, kMinInterval));
}

void NameWatcher::NoteProblem(std::string problem) {
  if (problem == problem_) return;
  if (problem.empty()) {
    FLARE_LOG_INFO("Found the servers of {}.", uri_);
  } else {
    FLARE_LOG_WARNING("Cannot find the servers of {}: {}.", uri_, problem);
  }
  const SpinGuard guard(lock_);
  problem_.swap(problem);
}

}  // namespace flare::internal
