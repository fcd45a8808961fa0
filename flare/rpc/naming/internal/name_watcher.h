#pragma once

#include <memory>
#include <string>
#include <vector>

#include "flare/base/internal/backoff.h"
#include "flare/base/internal/function.h"
#include "flare/base/internal/spin_lock.h"
#include "flare/rpc/naming/internal/background_fiber.h"
#include "flare/rpc/naming/name_resolver.h"

namespace flare::internal {

// Keeps asking a resolver, and passes on its good answers.
class NameWatcher {
 public:
  using Listener = Function<void(const std::vector<NameResolver::Server>&)>;

  // Asks once before it returns. `listener` gets no empty list, and no list twice in a row. `uri`
  // is for logs.
  NameWatcher(std::string uri, std::unique_ptr<NameResolver> resolver, Listener listener);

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
  const Listener listener_;
  bool settled_ = false;
  std::vector<NameResolver::Server> servers_;
  Backoff backoff_;

  mutable SpinLock lock_;
  std::string problem_;

  BackgroundFiber fiber_;  // Last, as it uses the rest.
};

}  // namespace flare::internal
