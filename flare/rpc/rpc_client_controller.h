#pragma once

#include <google/protobuf/service.h>

#include <chrono>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "flare/base/buffer.h"
#include "flare/base/chrono.h"
#include "flare/base/endpoint.h"
#include "flare/base/status.h"
#include "flare/fiber/internal/context/call_scope.h"
#include "flare/rpc/compression_algorithm.h"
#include "flare/rpc/metadata.h"
#include "flare/rpc/status_code.h"

namespace flare {

namespace internal {
class Channel;
class ClientStream;
class StandIn;
class UrlCall;
struct ResponseMetadata;
}  // namespace internal

// The settings and the outcome of a call. It serves one at a time; the settings stay for the next,
// until Reset. What is not set here is as RpcChannel::Options says.
//
// It may be destroyed or Reset during an asynchronous call or a stream. That call goes on with the
// settings that it began with, so call StartCancel first if it is no longer wanted.
class RpcClientController final : public google::protobuf::RpcController {
 public:
  RpcClientController() = default;
  ~RpcClientController() override {
    if (stand_in_) DropStandIn();
  }

  // A duration counts from the start of each call. The default is 2 s, or what
  // --flare_rpc_client_default_rpc_timeout_ms says; a stream has none.
  template <class Rep, class Period>
  void SetTimeout(std::chrono::duration<Rep, Period> timeout) {
    settings_.timeout = internal::TimeAfter(timeout, SteadyTime()).time_since_epoch();
    settings_.deadline.reset();
  }
  void SetTimeout(SteadyTime deadline) { settings_.deadline = deadline; }
  void SetTimeout(std::chrono::system_clock::time_point deadline) {
    SetTimeout(internal::TimeAfter(deadline - std::chrono::system_clock::now()));
  }

  // A call that is made by a handler, or by a fiber that it started, gets no more time than the
  // handler's own call has left, and is cancelled with it. This one is to be free of both.
  void DetachFromCaller() { settings_.detached = true; }

  // Ends the call with STATUS_CANCELLED, and so every later one, until Reset. Any thread may call
  // it, and it never waits. The server may have run the call, or may still.
  void StartCancel() override { cancellation_.Cancel(); }

  // Travels beside a protobuf request, as header fields do. The value is text, or any bytes if the
  // name ends in "-bin". Names match in any case, and those that protocols use themselves fail the
  // call. It replaces an earlier value.
  void SetRequestMetadata(std::string_view name, std::string_view value) {
    settings_.metadata.Set(name, value);
  }
  const Metadata& GetRequestMetadata() const { return settings_.metadata; }

  // How many more attempts may follow the first, within the timeout and the channel's budget. The
  // default is 2. Only an attempt that provably did not run is retried, unless the method has
  // protobuf's idempotency_level option.
  void SetMaxRetries(int retries) { settings_.max_retries = retries; }

  // While no server is listed, or can be connected to, or all are stopping, the call waits for one
  // until its deadline instead of failing. That takes none of its retries.
  void SetWaitForReady(bool wait = true) { settings_.wait_for_ready = wait; }

  // If an idempotent method has not answered after `delay`, a second server is asked too, and
  // the first answer counts. That is one of the retries. Other methods are never hedged.
  template <class Rep, class Period>
  void SetHedgingDelay(std::chrono::duration<Rep, Period> delay) {
    settings_.hedging_delay = internal::TimeAfter(delay, SteadyTime()).time_since_epoch();
  }

  // With the "hash" balancer, calls with the same key go to the same server, from every client.
  void SetBalancingKey(std::string_view key);

  // Compresses the request, with its attachment. The server chooses for the reply. A call fails if
  // its protocol lacks the algorithm.
  void SetCompressionAlgorithm(rpc::CompressionAlgorithm algorithm) {
    settings_.compression = algorithm;
  }

  // Bytes that travel beside a message, uncopied. Only flare:// and baidu-std:// carry them.
  void SetRequestAttachment(NoncontiguousBuffer bytes) { settings_.attachment = std::move(bytes); }
  const NoncontiguousBuffer& GetRequestAttachment() const { return settings_.attachment; }

  void Reset() override {
    if (stand_in_) DropStandIn();
    settings_ = {};
    outcome_ = {};
    cancellation_.Reset();
  }

  const Status& GetStatus() const { return outcome_.status; }
  bool Failed() const override { return !outcome_.status.ok(); }
  int ErrorCode() const { return outcome_.status.code(); }
  std::string ErrorText() const override { return outcome_.status.message(); }
  const NoncontiguousBuffer& GetResponseAttachment() const { return outcome_.attachment; }
  // What the server sent before its first message and after its last.
  // A stream has both once it has been read to its end.
  const Metadata& GetResponseMetadata() const { return response_metadata().headers; }
  const Metadata& GetResponseTrailers() const { return response_metadata().trailers; }
  SteadyTime GetTimestampSent() const { return outcome_.sent; }
  SteadyTime GetTimestampReceived() const { return outcome_.received; }

 private:
  friend class internal::Channel;
  friend class internal::ClientStream;
  friend class internal::StandIn;
  friend class internal::UrlCall;

  struct Settings {
    std::optional<internal::Duration> timeout;
    std::optional<SteadyTime> deadline;
    std::optional<int> max_retries;
    rpc::CompressionAlgorithm compression = rpc::COMPRESSION_ALGORITHM_NONE;
    bool detached = false;
    std::optional<bool> wait_for_ready;
    Metadata metadata;
    std::optional<internal::Duration> hedging_delay;
    std::optional<uint64_t> key;
    NoncontiguousBuffer attachment;
  };

  struct Received {
    Metadata headers;
    Metadata trailers;
  };

  struct Outcome {
    Status status;
    SteadyTime sent;
    SteadyTime received;
    NoncontiguousBuffer attachment;
    std::unique_ptr<Received> metadata;
  };

  // Makes it the outcome's. Fails if a binary value is malformed, and keeps the others.
  Status KeepMetadata(const internal::ResponseMetadata& sent);
  const Received& response_metadata() const {
    static const Received none;
    return outcome_.metadata ? *outcome_.metadata : none;
  }

  void DropStandIn();

  // The rest of protobuf's interface, most of which is the server's.
  void SetFailed(const std::string& text) override {
    outcome_.status = Status(rpc::STATUS_FAILED, text);
  }
  bool IsCanceled() const override { return false; }
  void NotifyOnCancel(google::protobuf::Closure* /*callback*/) override {}

  Settings settings_;
  Outcome outcome_;
  internal::CancelSignal cancellation_;
  internal::StandIn* stand_in_ = nullptr;  // Of its latest asynchronous call or stream. Counted.
};

}  // namespace flare
