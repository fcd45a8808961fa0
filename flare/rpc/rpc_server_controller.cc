#include "flare/rpc/rpc_server_controller.h"

#include <algorithm>

#include "flare/base/internal/base64.h"
#include "flare/io/internal/tls_session.h"
#include "flare/rpc/internal/call/metadata.h"
#include "flare/rpc/internal/server/server_call.h"
#include "flare/rpc/internal/server/server_connection.h"

namespace flare {

void RpcServerController::SetFailed(int code, std::string text) {
  status_ = Status(code == rpc::STATUS_SUCCESS ? rpc::STATUS_FAILED : code, std::move(text));
}

void RpcServerController::SetFailed(Status failure) {
  status_ = failure.ok() ? Status(rpc::STATUS_FAILED) : std::move(failure);
}

const Endpoint& RpcServerController::GetRemotePeer() const {
  static const Endpoint nobody;
  return call_ ? call_->connection().peer() : nobody;
}

bool RpcServerController::IsCanceled() const {
  return (call_ && call_->discouraged()) ||
         (deadline_ != internal::kNever && ReadSteadyClock() >= deadline_);
}

bool RpcServerController::WaitForCancellation(SteadyTime until) const {
  internal::CancelSignal never;
  (call_ ? call_->scope() : never).WaitUntil(std::min(until, deadline_));
  return IsCanceled();
}

void RpcServerController::NotifyOnCancel(google::protobuf::Closure* callback) {
  if (call_) call_->NotifyOnCancel(callback);
}

rpc::CompressionAlgorithm RpcServerController::GetPreferredCompressionAlgorithm() const {
  return call_ ? call_->compression().Preferred() : rpc::COMPRESSION_ALGORITHM_NONE;
}

const PeerIdentity* RpcServerController::GetPeerIdentity() const {
  const internal::TlsSession* tls = call_ ? call_->connection().tls() : nullptr;
  return tls ? tls->peer_identity() : nullptr;
}

void RpcServerController::SetResponseMetadata(std::string_view name, std::string_view value) {
  SetResponseField(&internal::ResponseMetadata::headers, name, value);
}

void RpcServerController::SetResponseTrailer(std::string_view name, std::string_view value) {
  SetResponseField(&internal::ResponseMetadata::trailers, name, value);
}

void RpcServerController::SetResponseField(HttpHeaders internal::ResponseMetadata::*part,
                                           std::string_view name, std::string_view value) {
  if (internal::IsReservedMetadataName(name)) {
    return SetFailed(rpc::STATUS_SERIALIZE_RESPONSE,
                     "the metadata name \"" + std::string(name) + "\" is reserved for protocols");
  }
  if (!response_metadata_) response_metadata_ = std::make_unique<internal::ResponseMetadata>();
  HttpHeaders& fields = (*response_metadata_).*part;
  internal::IsBinaryMetadataName(name) ? fields.Set(name, internal::EncodeBase64(value))
                                       : fields.Set(name, value);
}

void RpcServerController::WriteResponseImmediately() {
  if (call_) call_->Reply(internal::ServerCall::State::kAnswered);
}

}  // namespace flare
