#pragma once

#include <memory>

#include "flare/base/chrono.h"
#include "flare/base/internal/function.h"

namespace flare::internal {

// A fiber that runs until its owner or the runtime goes, whichever is first. So the owner may
// outlive the runtime. It shares no execution-local state with the call that happened to start it.
class BackgroundFiber {
 public:
  BackgroundFiber();
  // Stops the body, and waits for it to return.
  ~BackgroundFiber();

  // At most once. `interrupt`, if there is one, is to end the body's waits other than Sleep.
  // Starts nothing if the runtime is ending.
  void Start(Function<void()> body, Function<void()> interrupt = nullptr);

  // For the body. Returns false, early, if the body should return.
  bool Sleep(Duration time) const;
  bool stopping() const;

  // Stops all that there are, and waits for them.
  static void StopAll();

 private:
  class State;
  const std::shared_ptr<State> state_;
};

}  // namespace flare::internal
