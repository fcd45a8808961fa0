// How a server stops. Stop turns readiness off. After the drain delay the *doors close*: the
// listeners go, each connection is told to go away, and no call is admitted, but for those that
// cross that news on HTTP. The server has finished when the last connection is destroyed, which its
// calls put off. Join waits for that, and is what enforces the deadline.
#include <chrono>
#include <utility>

#include "flare/base/logging.h"
#include "flare/fiber/fiber.h"
#include "flare/fiber/internal/sched/callable_profile.h"
#include "flare/fiber/internal/sched/current.h"
#include "flare/fiber/this_fiber.h"
#include "flare/rpc/internal/server/access_log.h"
#include "flare/rpc/internal/server/server_connection.h"
#include "flare/rpc/internal/server/server_core.h"
#include "flare/rpc/internal/server/streaming_call.h"

namespace flare::internal {
namespace {

constexpr std::chrono::seconds kTimeToHeedCancellation{1};
constexpr std::chrono::seconds kTimeToClose{1};  // Only a starved process needs a part of it.

}  // namespace

void ServerCore::Stop() {
  if (stop_called_.exchange(true)) return;
  if (!started_ || options_.drain_delay.count() <= 0) return CloseDoors();
  Fiber(Essential([self = shared_from_this()] {
    this_fiber::SleepFor(self->options_.drain_delay);
    self->CloseDoors();
  })).detach();
}

void ServerCore::CloseDoors() {
  std::vector<std::unique_ptr<Listener>> listeners;
  {
    const std::lock_guard lock(mutex_);
    if (admission_) admission_->Close();
    cancel_at_ = TimeAfter(options_.shutdown_timeout);
    listeners = std::move(listeners_);
  }
  listeners.clear();  // First, so that a client which is sent away cannot come back.
  VisitConnections([](ServerConnection& connection) {
    connection.GoAway();
    connection.calls().ForEach([](ServerCall& call) {
      if (StreamingCall* streaming = call.AsStreaming()) streaming->OnServerStopping();
    });
  });
  doors_closed_.count_down();
  Release();
}

bool ServerCore::Join() {
  if (IsCalledByHandler()) return false;
  doors_closed_.wait();
  const bool finished = AwaitCalls();
  if (access_log_) access_log_->Close();
  return (!leave_admin_port_ || leave_admin_port_()) && finished;
}

bool ServerCore::IsCalledByHandler() {
  const FiberContext* fiber = CurrentFiber();
  if (!fiber) return false;
  bool found = false;
  VisitConnections([&](ServerConnection& connection) {
    connection.calls().ForEach([&](const ServerCall& call) { found |= call.RunsOn(fiber); });
  });
  return found;
}

bool ServerCore::AwaitCalls() {
  if (gave_up_) return finished_.try_wait();
  if (finished_.wait_until(cancel_at_)) return true;

  size_t cancelled = 0;
  VisitConnections([&](ServerConnection& connection) {
    connection.calls().ForEach([&](ServerCall& call) {
      call.Cancel(ServerCall::Cancellation::kServerStopping);
      ++cancelled;
    });
  });
  if (cancelled != 0) {
    FLARE_LOG_WARNING("Cancelled {} calls that did not end within {} ms (shutdown_timeout).",
                      cancelled, options_.shutdown_timeout.count());
  }
  if (finished_.wait_for(kTimeToHeedCancellation)) return true;

  VisitConnections([](ServerConnection& connection) {
    connection.Close(Status(ESHUTDOWN, "the server has stopped"));
  });
  if (finished_.wait_for(kTimeToClose)) return true;
  FLARE_LOG_WARNING("Some handlers have not heeded their cancellation; leaving them behind.");
  gave_up_ = true;
  return false;
}

void ServerCore::Abandon() {
  static std::mutex mutex;
  static auto& abandoned = *new std::vector<std::shared_ptr<ServerCore>>;
  const std::lock_guard lock(mutex);
  abandoned.push_back(shared_from_this());
}

}  // namespace flare::internal
