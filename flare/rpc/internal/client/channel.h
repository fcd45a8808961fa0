#pragma once

#include <chrono>
#include <cstddef>
#include <memory>
#include <span>
#include <string_view>
#include <utility>
#include <vector>

#include "flare/base/internal/spin_lock.h"
#include "flare/rpc/rpc_channel.h"

namespace flare::internal {

class BackendSet;
class RetryBudget;
struct Protocol;

// What the process's flags say about channels and calls that do not say otherwise.
struct ClientDefaults {
  std::chrono::milliseconds timeout{2000};
  int max_connections_per_server = 0;  // 0: one for each group.
  TlsClientOptions tls;
};

// Written only while no runtime is running.
inline ClientDefaults& Defaults() {
  static auto& defaults = *new ClientDefaults;
  return defaults;
}

// What an RpcChannel is made of: a protocol, its servers, and what its calls share. Thread-safe.
class Channel {
 public:
  class Call;  // In call.h.
  class Hold;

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

  // Waits until the call has ended. `controller` may be null.
  Status CallMethod(const google::protobuf::MethodDescriptor* method,
                    const google::protobuf::Message& request, google::protobuf::Message* response,
                    RpcClientController* controller);

 private:
  // One for each group. It owns the channel exactly while `holds` is not zero.
  struct alignas(kCacheLineBytes) Anchor {
    SpinLock lock;
    size_t holds = 0;
    std::shared_ptr<Channel> channel;
  };

  Status Open(std::string_view uri, const RpcChannel::Options& options);
  Status Exchange(const google::protobuf::MethodDescriptor& method,
                  const google::protobuf::Message& request, google::protobuf::Message* response,
                  RpcClientController& controller);

  const Protocol* protocol_ = nullptr;
  std::unique_ptr<BackendSet> backends_;
  std::unique_ptr<RetryBudget> budget_;
  std::vector<Anchor> anchors_{1};
  Status open_status_;
  std::vector<std::shared_ptr<ClientInterceptor>> interceptors_;
};

// Keeps a channel alive for a call that may outlive its stub. A copy of the shared_ptr would do,
// but all groups would write its count. So the calls of one group share one copy.
class Channel::Hold {
 public:
  explicit Hold(const std::shared_ptr<Channel>& channel);
  Hold(Hold&& other) noexcept : anchor_(std::exchange(other.anchor_, nullptr)) {}
  // May close the channel, which may wait.
  ~Hold() {
    if (anchor_) Release();
  }

  Channel& operator*() const { return *anchor_->channel; }

 private:
  void Release();

  Anchor* anchor_;
};

}  // namespace flare::internal
