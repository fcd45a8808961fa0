#include "flare/rpc/internal/client/async_call.h"

#include "flare/fiber/internal/context/fiber_task.h"
#include "flare/fiber/internal/sched/current.h"
#include "flare/fiber/internal/sched/lifetime.h"

namespace flare::internal {

void AsyncCall::Start(const std::shared_ptr<Channel>& channel,
                      const google::protobuf::MethodDescriptor* method,
                      RpcClientController* controller, Function<void(AsyncCall&)> body) {
  const RuntimeHold runtime;
  AsyncCall call(*channel, method, runtime.refusal() ? Channel::Hold() : Channel::Hold(channel),
                 controller);
  if (!call.hold_) [[unlikely]] {
    call.over_limit_ = !runtime.refusal();
    return body(call);
  }
  call.stand_in_ = StandIn::For(controller);
  if (call.stand_in_) call.controller_ = &call.stand_in_->controller();
  auto run = [call = std::move(call), body = std::move(body)]() mutable { body(call); };
  FiberTask* const task = new FiberTaskFor<decltype(run)>(std::move(run));
  Post(task);
  task->Detach();
}

Status AsyncCall::Run(const google::protobuf::Message& request,
                      google::protobuf::Message* response) {
  if (over_limit_) return channel_.RefuseExcess(*method_, controller_);
  Status status = channel_.CallMethod(method_, request, response, controller_);
  if (stand_in_) stand_in_->Deliver();
  hold_.Release();
  return status;
}

}  // namespace flare::internal
