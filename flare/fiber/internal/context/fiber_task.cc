#include "flare/fiber/internal/context/fiber_task.h"

#include "flare/fiber/internal/context/locals.h"
#include "flare/fiber/internal/context/waiter.h"
#include "flare/fiber/internal/sched/current.h"

namespace flare::internal {

FiberTask::FiberTask(TaskProfile* profile) : Task(profile), id_(NewUniqueId()) {
  FiberLocals& locals = FiberLocals::Current();
  execution_ = RefPtr(&locals.ShareExecution());
  if (locals.tether()) tether_ = RefPtr(locals.tether());
  const Task* parent = CurrentTask();
  if (parent && !profile->essential()) DescendFrom(*parent);
}

void FiberTask::Run() {
  FiberContext& fiber = *CurrentFiber();
  FiberLocals locals(std::move(execution_), tether_.get());
  fiber = {.id = id_, .locals = &locals};
  Invoke();
  locals.Clear();  // Before join returns, as with a thread's.
  fiber.locals = nullptr;

  const State state = state_.exchange(State::kFinished, std::memory_order_acq_rel);
  if (state == State::kAwaited) joiner_->Wake();
  if (state == State::kDetached) delete this;
}

bool FiberTask::JoinUntil(SteadyTime deadline) {
  if (!AwaitFinish(deadline)) return false;
  delete this;
  return true;
}

bool FiberTask::AwaitFinish(SteadyTime deadline) {
  Waiter waiter;
  joiner_ = &waiter;
  State state = State::kRunning;
  if (!state_.compare_exchange_strong(state, State::kAwaited, std::memory_order_acq_rel))
    return true;
  if (waiter.WaitUntil(deadline)) return true;
  state = State::kAwaited;
  if (state_.compare_exchange_strong(state, State::kRunning, std::memory_order_acq_rel))
    return false;
  waiter.Wait();
  return true;
}

// Below a tether that is cut none is added, so fibers that each detach the next build no chain.
void FiberTask::StartTethered() {
  owns_tether_ = execution_->root().scope && !(tether_ && tether_->IsCut());
  if (owns_tether_) tether_ = MakeRef<Tether>(std::move(tether_));
  Post(this);
  if (owns_tether_) tether_->Fasten();
}

void FiberTask::CutLoose() {
  if (owns_tether_) tether_->Cut();
  Detach();
}

void FiberTask::Detach() {
  if (state_.exchange(State::kDetached, std::memory_order_acq_rel) == State::kFinished) delete this;
}

}  // namespace flare::internal
