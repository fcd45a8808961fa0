// A call of a method that streams, in one direction or both.
#pragma once

#include <chrono>
#include <cstdint>
#include <functional>

#include "flare/rpc/rpc_channel.h"
#include "tools/press/input/workload.h"

namespace flare::press {

struct StreamPlan {
  uint32_t requests = 10;                 // To send, if the client streams.
  std::chrono::milliseconds interval{0};  // From the start of one of those to the next.
  uint32_t replies = 0;                   // After which press hangs up. 0: the server ends it.
};

struct StreamCall {
  // Returns when the call has ended. To hang up is no failure.
  Status Run(RpcChannel& channel, RpcClientController& controller, MessageLog& log) const;

  const google::protobuf::MethodDescriptor& method;
  const StreamPlan& plan;
  // May run on another fiber, and at the same time as `on_reply`.
  std::function<const google::protobuf::Message&()> next_request;
  google::protobuf::Message& reply;
  // `reply` has been read. Returns false to hang up.
  std::function<bool()> on_reply;
};

}  // namespace flare::press
