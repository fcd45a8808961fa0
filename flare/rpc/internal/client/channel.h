#pragma once

#include <memory>
#include <span>
#include <string_view>
#include <vector>

#include "flare/rpc/internal/client/channel_hold.h"
#include "flare/rpc/internal/client/client_call.h"
#include "flare/rpc/rpc_channel.h"

namespace flare::internal {

class BackendSet;
class RetryBudget;
struct Protocol;

// What an RpcChannel is made of: the steps of a call that are the same for every protocol. A call
// runs on its caller's fiber from start to end; an asynchronous one is given a fiber. Thread-safe.
class Channel {
 public:
  // One that is not open.
  Channel();
  Channel(std::string_view uri, const RpcChannel::Options& options);
  ~Channel();

  // The channel that stubs which are made from `uri` share, so that a stub is cheap to make.
  static std::shared_ptr<Channel> Shared(std::string_view uri);
  // For a runtime that is ending.
  static void DropShared();

  // Ends a call whose RuntimeHold was refused, and touches no channel.
  static Status Refuse(const char* why, RpcClientController& controller);

  const Status& open_status() const { return open_status_; }
  std::span<const std::shared_ptr<ClientInterceptor>> interceptors() const { return interceptors_; }
  ChannelHold::Anchor& AnchorFor(size_t group) { return anchors_[group % anchors_.size()]; }

  // Both wait until the call has ended. `controller` may be null.
  Status CallMethod(const google::protobuf::MethodDescriptor* method,
                    const google::protobuf::Message& request, google::protobuf::Message* response,
                    RpcClientController* controller);
  // Fills in the rest of `request` from the controller, and the reply's body into `response`. The
  // caller has a RuntimeHold.
  Status Call(ClientRequest& request, NoncontiguousBuffer* response,
              RpcClientController& controller);

 private:
  Status Open(std::string_view uri, const RpcChannel::Options& options);
  Status Exchange(const google::protobuf::MethodDescriptor* method,
                  const google::protobuf::Message& request, google::protobuf::Message* response,
                  RpcClientController* controller);
  Status Begin(ClientRequest& request, NoncontiguousBuffer* response,
               RpcClientController& controller);
  Status BeginTraced(std::string_view name, ClientRequest& request, NoncontiguousBuffer* response,
                     RpcClientController& controller);
  // Makes attempts until one is final, and leaves its reply in `response` and the controller.
  Status Attempt(const ClientRequest& request, NoncontiguousBuffer* response,
                 RpcClientController& controller);

  const Protocol* protocol_ = nullptr;
  std::unique_ptr<BackendSet> backends_;
  std::unique_ptr<RetryBudget> budget_;
  std::vector<ChannelHold::Anchor> anchors_{1};
  Status open_status_;
  std::vector<std::shared_ptr<ClientInterceptor>> interceptors_;
};

}  // namespace flare::internal
