#pragma once

#include <atomic>
#include <memory>
#include <string_view>
#include <vector>

#include "flare/base/internal/spin_lock.h"
#include "flare/rpc/internal/client_call.h"
#include "flare/rpc/rpc_channel.h"

namespace flare::internal {

class Backend;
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
  static void DropShared();

  const Status& open_status() const { return open_status_; }

  // Both wait until the call has ended. `controller` may be null.
  Status CallMethod(const google::protobuf::MethodDescriptor* method,
                    const google::protobuf::Message& request, google::protobuf::Message* response,
                    RpcClientController* controller);
  // Fills in the rest of `request` from the controller, and the reply's body into `response`.
  Status Call(ClientRequest& request, NoncontiguousBuffer* response,
              RpcClientController& controller);

 private:
  struct alignas(kCacheLineBytes) Turn {
    std::atomic<size_t> next{0};
  };

  Status Open(std::string_view uri, const RpcChannel::Options& options);
  size_t PickBackend();

  const Protocol* protocol_ = nullptr;
  std::vector<std::unique_ptr<Backend>> backends_;
  std::vector<Turn> turns_;  // One for each group.
  Status open_status_;
};

}  // namespace flare::internal
