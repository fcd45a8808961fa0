#include "flare/rpc/naming/internal/background_fiber.h"

#include <mutex>
#include <set>
#include <utility>

#include "flare/base/internal/forked.h"
#include "flare/fiber/internal/sched/current.h"
#include "flare/fiber/internal/sched/lifetime.h"
#include "flare/fiber/latch.h"
#include "flare/fiber/mutex.h"

namespace flare::internal {

class BackgroundFiber::State final : public Task {
 public:
  struct Started {
    std::mutex mutex;
    std::set<std::shared_ptr<State>> states;
  };

  static Started& started() {
    static auto& started = *new Started;
    return started;
  }

  State() : Task(TaskProfile::Named("naming")) {}

  void Stop() {
    const std::lock_guard lock(mutex_);
    if (!body || stop.try_wait()) return;
    stop.count_down();
    if (interrupt) interrupt();
    done_.wait();
  }

  Function<void()> body;
  Function<void()> interrupt;
  fiber::Latch stop{1};

 private:
  void Run() override {
    body();
    done_.count_down();
  }

  fiber::Mutex mutex_;  // The owner and the runtime may stop it at once.
  fiber::Latch done_{1};
};

BackgroundFiber::BackgroundFiber() : state_(std::make_shared<State>()) {}

BackgroundFiber::~BackgroundFiber() {
  if (InForkedChild()) return;
  state_->Stop();
  const std::lock_guard lock(State::started().mutex);
  State::started().states.erase(state_);
}

void BackgroundFiber::Start(Function<void()> body, Function<void()> interrupt) {
  const std::lock_guard lock(State::started().mutex);
  if (WhyNoRuntime()) return;  // The last StopAll may have come already.
  state_->body = std::move(body);
  state_->interrupt = std::move(interrupt);
  State::started().states.insert(state_);
  Post(state_.get());
}

bool BackgroundFiber::Sleep(Duration time) const { return !state_->stop.wait_for(time); }

bool BackgroundFiber::stopping() const { return state_->stop.try_wait(); }

void BackgroundFiber::StopAll() {
  std::set<std::shared_ptr<State>> states;
  {
    const std::lock_guard lock(State::started().mutex);
    states.swap(State::started().states);
  }
  for (const auto& state : states) state->Stop();
}

}  // namespace flare::internal
