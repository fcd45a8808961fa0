#include "flare/rpc/rpc_server_controller.h"

#include "flare/rpc/internal/server_call.h"
#include "flare/rpc/internal/server_connection.h"

namespace flare {

void RpcServerController::SetFailed(int code, std::string text) {
  status_ = Status(code == rpc::STATUS_SUCCESS ? rpc::STATUS_FAILED : code, std::move(text));
}

const Endpoint& RpcServerController::GetRemotePeer() const {
  static const Endpoint nobody;
  return call_ ? call_->connection().peer() : nobody;
}

bool RpcServerController::IsCanceled() const { return call_ && call_->cancelled(); }

void RpcServerController::NotifyOnCancel(google::protobuf::Closure* callback) {
  if (call_) call_->NotifyOnCancel(callback);
}

void RpcServerController::WriteResponseImmediately() {
  if (call_) call_->ReplyEarly();
}

}  // namespace flare
