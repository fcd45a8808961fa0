#pragma once

#include <memory>
#include <utility>

#include "flare/base/internal/function.h"
#include "flare/rpc/internal/client/channel.h"
#include "flare/rpc/internal/client/stand_in.h"

namespace flare::internal {

// A call on a fiber of its own, which inherits its caller's deadline and cancellation. It needs
// neither the caller's channel nor its controller to last.
class AsyncCall {
 public:
  // Has `body` Run the call, on a new fiber. If the runtime takes no work or the channel is at its
  // limit, `body` runs here, and the call fails. `controller` may be null.
  static void Start(const std::shared_ptr<Channel>& channel,
                    const google::protobuf::MethodDescriptor* method,
                    RpcClientController* controller, Function<void(AsyncCall&)> body);

  // Once. When it returns, the controller has the outcome, and the call's place is free again.
  Status Run(const google::protobuf::Message& request, google::protobuf::Message* response);

  bool over_limit() const { return over_limit_; }

 private:
  AsyncCall(Channel& channel, const google::protobuf::MethodDescriptor* method, Channel::Hold hold,
            RpcClientController* controller)
      : channel_(channel), method_(method), hold_(std::move(hold)), controller_(controller) {}

  Channel& channel_;
  const google::protobuf::MethodDescriptor* method_;
  Channel::Hold hold_;
  RpcClientController* controller_;  // The stand-in's, if there is one.
  RefPtr<StandIn> stand_in_;
  bool over_limit_ = false;
};

}  // namespace flare::internal
