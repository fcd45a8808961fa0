#pragma once

#include <google/protobuf/service.h>

#include <chrono>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "flare/base/buffer.h"
#include "flare/base/chrono.h"
#include "flare/base/endpoint.h"
#include "flare/base/status.h"
#include "flare/http/headers.h"
#include "flare/io/tls.h"
#include "flare/rpc/compression_algorithm.h"
#include "flare/rpc/internal/call/response_metadata.h"
#include "flare/rpc/metadata.h"
#include "flare/rpc/status_code.h"

namespace flare {

namespace internal {
class ServerCall;
}  // namespace internal

// A handler's view of its call. It lives until the handler returns, and is not thread-safe. A unit
// test may make one of its own, and call a handler with it.
class RpcServerController final : public google::protobuf::RpcController {
 public:
  RpcServerController() = default;

  // Fails the call: the client gets the code and the text, and no response.
  void SetFailed(const std::string& text) override { SetFailed(rpc::STATUS_FAILED, text); }
  void SetFailed(int code, std::string text = "");
  // With its details, too. Even a `failure` that is ok fails the call.
  void SetFailed(Status failure);
  const Status& GetStatus() const { return status_; }
  bool Failed() const override { return !status_.ok(); }
  int ErrorCode() const { return status_.code(); }
  std::string ErrorText() const override { return status_.message(); }

  const Endpoint& GetRemotePeer() const;
  // Null unless the port asks for a certificate (TlsServerOptions::client_ca_file).
  const PeerIdentity* GetPeerIdentity() const;
  // Who the server's Authenticator found the caller to be. Empty if there is none.
  std::string_view GetPrincipal() const { return principal_ ? *principal_ : std::string_view(); }

  // What the client sent beside the request. Over HTTP, that is its header fields, but for those
  // that the protocol itself uses.
  const Metadata& GetRequestMetadata() const { return metadata_; }

  // For the client, before the first message and after the last, of at most 32 KiB in all. The
  // value is text, or any bytes if the name ends in "-bin". Each replaces an earlier value, and a
  // name that protocols use themselves fails the call.
  void SetResponseMetadata(std::string_view name, std::string_view value);
  void SetResponseTrailer(std::string_view name, std::string_view value);

  // When the client stops waiting, if it said.
  std::optional<SteadyTime> GetTimeout() const {
    return deadline_ == internal::kNever ? std::nullopt : std::optional(deadline_);
  }
  SteadyTime GetTimestampReceived() const { return received_; }
  std::chrono::nanoseconds GetElapsedTime() const { return ReadSteadyClock() - received_; }

  // Bytes that travel beside a message, uncopied. Only flare:// and baidu-std:// carry them.
  const NoncontiguousBuffer& GetRequestAttachment() const { return request_attachment_; }
  const NoncontiguousBuffer& GetResponseAttachment() const { return response_attachment_; }
  void SetResponseAttachment(NoncontiguousBuffer bytes) { response_attachment_ = std::move(bytes); }

  // Compresses the reply, with its attachment. A client that has not said that it can read
  // `algorithm` gets the preferred one instead.
  void SetCompressionAlgorithm(rpc::CompressionAlgorithm algorithm) { compression_ = algorithm; }
  // Of those that the client can read: that of its request, or else the best, or else none.
  rpc::CompressionAlgorithm GetPreferredCompressionAlgorithm() const;

  // Replies now, with the response as it stands. The handler may go on, but changes nothing that
  // the client sees.
  void WriteResponseImmediately();

  // Whether the handler should stop: the deadline has passed, the client has cancelled or
  // disconnected, or Server::Join's time is up. Any fiber or thread may use these two.
  bool IsCanceled() const override;
  // A sleep that ends early once IsCanceled is true. Returns whether it is.
  template <class Rep, class Period>
  bool WaitForCancellation(std::chrono::duration<Rep, Period> at_most) const {
    return WaitForCancellation(internal::TimeAfter(at_most));
  }
  bool WaitForCancellation(SteadyTime until = internal::kNever) const;
  // Runs `callback` exactly once: on cancellation, beside the handler, or else when the handler has
  // returned. The deadline alone does not run it. At most once for a call.
  void NotifyOnCancel(google::protobuf::Closure* callback) override;

 private:
  friend class internal::ServerCall;

  // Protobuf's interface mixes the two sides. These are the client's.
  void Reset() override {}
  void StartCancel() override {}

  void SetResponseField(HttpHeaders internal::ResponseMetadata::*part, std::string_view name,
                        std::string_view value);

  internal::ServerCall* call_ = nullptr;
  Status status_;
  SteadyTime received_;
  SteadyTime deadline_ = internal::kNever;
  NoncontiguousBuffer request_attachment_;
  NoncontiguousBuffer response_attachment_;
  rpc::CompressionAlgorithm compression_ = rpc::COMPRESSION_ALGORITHM_NONE;
  Metadata metadata_;
  std::unique_ptr<internal::ResponseMetadata> response_metadata_;
  std::unique_ptr<const std::string> principal_;
};

}  // namespace flare
