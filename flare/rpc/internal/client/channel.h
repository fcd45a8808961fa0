#pragma once

#include <atomic>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "flare/base/internal/spin_lock.h"
#include "flare/rpc/internal/client/call_rules.h"
#include "flare/rpc/internal/client/connection_options.h"
#include "flare/rpc/rpc_channel.h"

namespace flare::internal {

class BackendSet;
class RetryBudget;
class TlsContext;
struct Protocol;

// What the process's flags say about channels and calls that do not say otherwise.
struct ClientDefaults {
  std::chrono::milliseconds timeout{2000};
  int max_connections_per_server = 0;  // 0: one for each group.
  size_t max_reply_bytes = ConnectionOptions().max_reply_bytes;
  TlsClientOptions tls;
  EtcdOptions etcd;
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
  // `tls`, unless it is null, is a context that was made from those same options.
  Channel(std::string_view uri, const RpcChannel::Options& options,
          std::shared_ptr<TlsContext> tls = nullptr);
  ~Channel();

  // The channel that stubs which are made from `uri` share, so that a stub is cheap to make.
  static std::shared_ptr<Channel> Shared(std::string_view uri);
  // For a runtime that is ending.
  static void DropShared();

  // Ends a call whose RuntimeHold was refused, and touches no channel.
  static Status Refuse(const char* why, RpcClientController& controller);

  // Ends an asynchronous call that got no Hold. `controller` may be null.
  Status RefuseExcess(const google::protobuf::MethodDescriptor& method,
                      RpcClientController* controller) const;

  // Only if it is open.
  size_t max_reply_bytes() const;

  const Status& open_status() const { return open_status_; }
  std::span<const std::shared_ptr<ClientInterceptor>> interceptors() const { return interceptors_; }

  // Waits until the call has ended. `controller` may be null.
  Status CallMethod(const google::protobuf::MethodDescriptor* method,
                    const google::protobuf::Message& request, google::protobuf::Message* response,
                    RpcClientController* controller);
  // As RpcChannel::CallHttp, beside which it is defined.
  Expected<HttpResponse> CallHttp(const HttpRequest& request, RpcClientController& controller);

 private:
  // One for each group. It owns the channel exactly while `holds` is not zero.
  struct alignas(kCacheLineBytes) Anchor {
    SpinLock lock;
    size_t holds = 0;
    size_t places = 0;  // What it has taken of the limit. At least `holds`.
    std::shared_ptr<Channel> channel;
  };

  Status Open(std::string_view uri, const RpcChannel::Options& options,
              std::shared_ptr<TlsContext> given_tls);
  Status Exchange(const google::protobuf::MethodDescriptor& method,
                  const google::protobuf::Message& request, google::protobuf::Message* response,
                  RpcClientController& controller);

  const Protocol* protocol_ = nullptr;
  std::string target_;  // As in its URI, for spans.
  std::unique_ptr<BackendSet> backends_;
  std::unique_ptr<RetryBudget> budget_;
  RuleBook rules_;
  std::vector<Anchor> anchors_{1};
  size_t max_holds_ = SIZE_MAX;
  size_t spare_places_ = 0;  // What an anchor takes ahead of need. It keeps up to twice as many.
  Status open_status_;
  std::vector<std::shared_ptr<ClientInterceptor>> interceptors_;
  alignas(kCacheLineBytes) std::atomic<size_t> places_taken_{0};  // By all anchors.
};

// Keeps a channel alive for a call that may outlive its stub. A copy of the shared_ptr would do,
// but all groups would write its count. So the calls of one group share one copy. For the same
// reason a group takes its places under max_async_calls in batches.
class Channel::Hold {
 public:
  Hold() = default;
  // Empty if the channel is at its limit.
  explicit Hold(const std::shared_ptr<Channel>& channel);
  Hold(Hold&& other) noexcept : anchor_(std::exchange(other.anchor_, nullptr)) {}
  // These may close the channel, which may wait.
  ~Hold() { Release(); }
  void Release();

  explicit operator bool() const { return anchor_ != nullptr; }
  Channel& operator*() const { return *anchor_->channel; }

 private:
  Anchor* anchor_ = nullptr;
};

}  // namespace flare::internal
