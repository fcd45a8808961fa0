// A connection to a server, and the calls that wait on it.
//
// A call ends exactly once, because only one party can take it out of the table: the strand, with
// its reply or because the connection has closed, or the caller, when its time is up.
#pragma once

#include <atomic>
#include <memory>
#include <vector>

#include "flare/base/expected.h"
#include "flare/io/internal/connection.h"
#include "flare/rpc/internal/call/protocol.h"
#include "flare/rpc/internal/call/stream_set.h"
#include "flare/rpc/internal/client/call_table.h"
#include "flare/rpc/naming/internal/uri.h"

namespace flare::internal {

class ClientConnection final : public Connection {
 public:
  // Begins to connect, in the caller's group. Calls may be made at once.
  static Expected<RefPtr<ClientConnection>, Status> Open(const Protocol& protocol,
                                                         const ServerAddress& server);

  ClientConnection(const Protocol& protocol, StreamSocket socket, Endpoint server);

  // Sends `call`, and waits until it has ended. Any number of fibers and threads may at once, if
  // the protocol is multiplexed.
  void Call(ClientCall& call);

  // Ends the call with `why`, and tells the server, unless it has ended. Any thread may call it,
  // and it never waits.
  void Interrupt(uint64_t id, const Status& why);

  // Waits until it is connected, and lists `stream` under the id that it gives `call`, until
  // CloseStream. Returns null if it cannot, and `call` then says why.
  std::unique_ptr<StreamCodec> OpenStream(ClientCall& call, std::shared_ptr<Stream> stream);
  void CloseStream(uint64_t id);
  StreamSet& streams() { return streams_; }

  // Whether new calls should use it.
  bool usable() const { return usable_.load(std::memory_order_relaxed); }

  // Takes no new calls, and closes when those in flight have ended.
  void Retire();

  // For the codec: takes the call out of the table, to fill it in and wake it. Null if it has
  // ended. ClaimOnly is for a protocol that is not multiplexed.
  ClientCall* Claim(uint64_t id);
  ClientCall* ClaimOnly();

  const Protocol& protocol() const { return protocol_; }

  // The largest reply that a codec accepts.
  static constexpr size_t kMaxReplyBytes = size_t{64} << 20;

 private:
  void OnInput(NoncontiguousBuffer& input) override;
  void OnEndOfInput(NoncontiguousBuffer& input) override;
  void OnClosed(const Status& reason) override;
  void OnPoke() override;
  void OnTurnEnd(NoncontiguousBuffer& /*input*/) override { codec_->EndTurn(); }
  void OnRoom() override;
  void OnEstablished() override;
  bool WantsInput() override { return streams_.WantsInput(); }

  Status Register(ClientCall& call);
  void Await(ClientCall& call);
  void AwaitConnection(ClientCall& call);
  void Abandon(ClientCall& call, Status why);

  const Protocol& protocol_;
  const std::unique_ptr<ClientCodec> codec_;
  std::atomic<bool> usable_{true};

  SpinLock lock_;
  CallTable calls_;
  Status refusal_;  // Why it takes no more calls.
  bool connected_ = false;
  std::vector<uint64_t> awaiting_connection_;  // Ids in `calls_`.
  StreamSet streams_;                          // Added to only under `lock_`.
};

}  // namespace flare::internal
