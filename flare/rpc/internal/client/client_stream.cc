#include "flare/rpc/internal/client/client_stream.h"

#include <google/protobuf/descriptor.h>
#include <google/protobuf/message.h>

#include "flare/base/internal/forked.h"
#include "flare/fiber/internal/sched/lifetime.h"
#include "flare/rpc/internal/client/channel.h"
#include "flare/rpc/internal/client/stream_pool.h"

namespace flare::internal {

std::shared_ptr<Stream> ClientStream::Open(std::shared_ptr<Channel> channel,
                                           const google::protobuf::MethodDescriptor& method,
                                           RpcClientController* controller) {
  auto stream = std::make_shared<ClientStream>(std::move(channel), method, controller);
  stream->Start();
  return stream;
}

ClientStream::ClientStream(std::shared_ptr<Channel> channel,
                           const google::protobuf::MethodDescriptor& method,
                           RpcClientController* controller)
    : Stream(Side::kClient),
      method_(method),
      channel_(std::move(channel)),
      controller_(controller ? *controller : default_controller_) {}

void ClientStream::Start() {
  controller_.outcome_ = {};
  const RuntimeHold hold;
  Status status =
      hold.refusal()
          ? Channel::Refuse(hold.refusal(), controller_)
          : interception_.emplace(channel_->interceptors(), &method_, controller_).Start();
  if (status.ok() && !controller_.GetRequestAttachment().Empty()) {
    status = Status(rpc::STATUS_NOT_SUPPORTED, "streams carry no attachment");
  }
  ClientRequest request;
  request.method = &method_;
  request.stream = this;
  NoncontiguousBuffer no_response;
  if (status.ok()) status = channel_->Call(request, &no_response, controller_);
  if (!status.ok()) {
    End(std::move(status));
    return Finish();
  }
  parent_ = RefPtr<CallScope>(request.parent);
  own_watch_.emplace(request.cancellation, Canceller{this});
  parent_watch_.emplace(request.parent, Canceller{this});
}

void ClientStream::Attach(ClientCall& call, RefPtr<ClientConnection> connection,
                          const std::shared_ptr<StreamPool>& pool) {
  codec_ = connection->OpenStream(call, shared_from_this());
  if (!codec_) return pool ? connection->Retire() : void();
  attached_ = true;
  Connect(codec_.get(), connection->protocol().encoding, call.request.deadline);
  connection_ = std::move(connection);
  pool_ = pool;
  owns_connection_ = pool != nullptr;
  id_ = call.id;
}

void ClientStream::Canceller::operator()() const {
  stream->Abort(Status(rpc::STATUS_CANCELLED, "the call was cancelled"));
}

bool ClientStream::Read(google::protobuf::Message* message) {
  if (!method_.server_streaming()) return ReadOnlyReply(message);
  if (Stream::Read(message)) return true;
  Finish();
  return false;
}

// The reply counts only once the call has ended well, which may be said after it.
bool ClientStream::ReadOnlyReply(google::protobuf::Message* message) {
  if (!channel_) return false;
  const std::unique_ptr<google::protobuf::Message> another(message->New());
  const bool just_one = Stream::Read(message) && !Stream::Read(another.get());
  if (!just_one && status().ok()) {
    Reject(Status(rpc::STATUS_MALFORMED_DATA, "the server did not send exactly one reply"));
  }
  Finish();
  return status().ok();
}

void ClientStream::CloseReader() {
  if (!channel_) return;
  if (!ended()) Abort(Status(rpc::STATUS_CANCELLED, "the reader was closed before the call ended"));
  Stream::CloseReader();
  Finish();
}

bool ClientStream::SendLast(const google::protobuf::Message* message) {
  const bool sent = Send(message, /*last=*/true);
  sent_last_ = sent;
  return sent;
}

void ClientStream::DropWriter() {
  if (sent_last_ || ended()) return;
  Abort(Status(rpc::STATUS_CANCELLED, "the writer was destroyed without being closed"));
}

void ClientStream::OnAborted() {
  if (attached_ && !InForkedChild()) codec_->Cancel();
}

void ClientStream::Finish() {
  if (!channel_) return;
  own_watch_.reset();
  parent_watch_.reset();
  if (connection_ && !InForkedChild()) {
    controller_.outcome_.metadata = codec_->TakeResponseMetadata();
    connection_->CloseStream(id_);
    const std::shared_ptr<StreamPool> pool = pool_.lock();
    if (pool && sent_last_ && !aborted()) {
      pool->Give(connection_);
    } else if (owns_connection_) {
      connection_->Retire();
    }
  }
  controller_.outcome_.status = status();
  controller_.outcome_.received = ReadSteadyClock();
  interception_.reset();
  channel_.reset();  // Here, as the last reference to the stream may be dropped on a strand.
}

}  // namespace flare::internal
