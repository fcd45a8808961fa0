#pragma once

#include <functional>
#include <utility>

#include "flare/fiber/internal/context/call_scope.h"
#include "flare/fiber/internal/sched/current.h"
#include "flare/fiber/latch.h"

namespace flare::test {

// Runs `body` on a fiber, with a deadline and a cancellation, as a server runs a handler.
class Call final : private internal::Task, private internal::CallScopeSource {
 public:
  explicit Call(std::function<void()> body, SteadyTime deadline = internal::kNever)
      : Task(internal::TaskProfile::Named("call")),
        body_(std::move(body)),
        scope_(internal::MakeRef<internal::CallScope>(deadline)) {
    internal::Post(this);
  }
  ~Call() { Join(); }

  internal::CallScope& scope() override { return *scope_; }
  void Join() { done_.wait(); }

 private:
  void Run() override {
    internal::CurrentFiber()->call = this;
    body_();
    internal::CurrentFiber()->call = nullptr;
    done_.count_down();
  }

  const std::function<void()> body_;
  const internal::RefPtr<internal::CallScope> scope_;
  fiber::Latch done_{1};
};

}  // namespace flare::test
