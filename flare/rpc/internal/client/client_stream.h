// The client's side of a streaming call.
//
// It opens as a unary call does, through Channel::Call, so it gets the same deadline, backend and
// retries. Its attempt sends nothing: it succeeds once there is a connection to Attach to. The call
// is finished by its reader, at the end of the stream or when it is closed.
#pragma once

#include <atomic>
#include <cerrno>
#include <memory>
#include <optional>

#include "flare/fiber/internal/context/call_scope.h"
#include "flare/rpc/internal/call/interception.h"
#include "flare/rpc/internal/call/stream.h"
#include "flare/rpc/internal/client/client_connection.h"
#include "flare/rpc/rpc_client_controller.h"

namespace flare::internal {

class Channel;
class StreamPool;

class ClientStream final : public Stream, public std::enable_shared_from_this<ClientStream> {
 public:
  // Waits for a connection. If there is none, the stream has ended and says why. `controller` may
  // be null.
  static std::shared_ptr<Stream> Open(std::shared_ptr<Channel> channel,
                                      const google::protobuf::MethodDescriptor& method,
                                      RpcClientController* controller);

  ClientStream(std::shared_ptr<Channel> channel, const google::protobuf::MethodDescriptor& method,
               RpcClientController* controller);

  // Makes the attempt `call` on `connection`. That goes back to `pool` when the stream is done with
  // it; without a pool, it is shared with other calls.
  void Attach(ClientCall& call, RefPtr<ClientConnection> connection,
              const std::shared_ptr<StreamPool>& pool);

  bool Read(google::protobuf::Message* message) override;
  void CloseReader() override;
  void DropWriter() override;

  // Keeps the request's metadata, where that is more than the controller's.
  HttpHeaders& traced_metadata() { return traced_metadata_; }

 private:
  struct Canceller {
    void operator()() const;
    ClientStream* stream;
  };

  void Start();
  bool SendLast(const google::protobuf::Message* message) override;
  void OnAborted() override;
  bool ReadOnlyReply(google::protobuf::Message* message);
  void Finish();

  const google::protobuf::MethodDescriptor& method_;

  // Fixed once it is open.
  RefPtr<ClientConnection> connection_;
  HttpHeaders traced_metadata_;
  std::unique_ptr<StreamCodec> codec_;
  std::atomic<bool> attached_{false};  // The peer may abort the stream before it has a codec.
  std::weak_ptr<StreamPool> pool_;
  bool owns_connection_ = false;
  uint64_t id_ = 0;

  std::atomic<bool> sent_last_{false};

  // The reader's, until Finish.
  std::shared_ptr<Channel> channel_;
  RpcClientController default_controller_;
  RpcClientController& controller_;
  std::optional<ClientInterception> interception_;
  RefPtr<CallScope> parent_;
  std::optional<CancelSignal::Watch<Canceller>> own_watch_;
  std::optional<CancelSignal::Watch<Canceller>> parent_watch_;
};

// The part of a codec that is the same wherever a stream has its connection to itself: TCP is its
// flow control, and closing the connection cancels it.
class SoleStreamCodec : public StreamCodec {
 public:
  explicit SoleStreamCodec(ClientConnection& connection) : connection_(connection) {}

  bool HasRoom() final { return connection_.HasRoom(); }
  void OnConsumed(size_t /*bytes*/) final { connection_.ResumeReading(); }
  void Cancel() final { connection_.Abort(Status(ECANCELED, "its stream was cancelled")); }

 protected:
  ClientConnection& connection() const { return connection_; }

 private:
  ClientConnection& connection_;
};

}  // namespace flare::internal
