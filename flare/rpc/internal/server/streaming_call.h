#pragma once

#include <cstdint>
#include <memory>

#include "flare/rpc/internal/call/stream.h"
#include "flare/rpc/internal/server/server_call.h"

namespace flare::internal {

// A call of a method that streams on either side. A codec derives from it, fills it in as any other
// call, and Opens it before it is dispatched. Every request message, even the only one, then goes
// to the stream, which the connection's StreamSet has under the same id until the call is answered.
class StreamingCall : public ServerCall, protected StreamCodec {
 public:
  explicit StreamingCall(ServerConnection& connection);

  // Fails the call if its method is unary, or if the connection cannot take this stream.
  void Open(uint64_t id);

  const std::shared_ptr<Stream>& stream() const { return stream_; }

  // As in OpenCalls::ForEach, these must not wait.
  // Its client has closed the sending half of a connection, on a protocol whose clients do that. A
  // client that has gone looks the same, and no write may come that would show it.
  virtual void OnEndOfInput() { Discourage(); }
  // The server has closed its ports. That does not end the call, but a subclass may.
  virtual void OnServerStopping() {}

 protected:
  // Ends the stream, and fails the call if that has failed.
  void Settle() override;
  // For Settle, once no writer waits any more: why what has been sent is no valid response.
  virtual Status CheckEnd() { return {}; }
  // Ends the call with status(), after one last message unless that is null. Called once, like
  // WriteReply.
  virtual void WriteEnd(const Payload* message) = 0;

  // These defaults suit a protocol whose only flow control is TCP's.
  bool HasRoom() override;
  void OnConsumed(size_t bytes) override;

 private:
  class ServerStream;

  void WriteReply(const Payload& response) final;

  const std::shared_ptr<Stream> stream_;
  uint64_t id_ = 0;
  bool listed_ = false;
};

inline StreamingCall* ServerCall::AsStreaming() {
  return streams_ ? static_cast<StreamingCall*>(this) : nullptr;
}

}  // namespace flare::internal
