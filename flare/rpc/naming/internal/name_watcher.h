#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "flare/base/internal/backoff.h"
#include "flare/base/internal/spin_lock.h"
#include "flare/rpc/naming/internal/background_fiber.h"
#include "flare/rpc/naming/internal/collapse_guard.h"
#include "flare/rpc/naming/name_resolver.h"

namespace flare::internal {

// Keeps asking a resolver, and passes on its answers through a CollapseGuard.
class NameWatcher {
 public:
  using Listener = CollapseGuard::Listener;

  // Asks once before it returns. `listener` runs once at a time, and gets no list twice in a row.
  // It may get an empty one. `uri` is for logs.
  NameWatcher(std::string_view uri, std::unique_ptr<NameResolver> resolver, Listener listener,
              Duration distrust_period = std::chrono::seconds(45));

  // Whether the first answer holds for ever.
  bool settled() const { return settled_; }

  // What was wrong with the latest answer; empty if nothing. Thread-safe.
  std::string problem() const;

 private:
  // Returns when to ask again.
  SteadyTime Ask();
  void NoteProblem(std::string problem);

  const std::string uri_;
  const std::unique_ptr<NameResolver> resolver_;
  CollapseGuard guard_;
  bool settled_ = false;
  Backoff backoff_;

  mutable SpinLock lock_;
  std::string problem_;

  BackgroundFiber fiber_;  // Last, as it uses the rest.
};

}  // namespace flare::internal
