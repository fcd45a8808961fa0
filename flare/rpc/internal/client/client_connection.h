// A connection to a server, and the calls that wait on it.
//
// A call ends exactly once, because only one party can take it out of the table: the strand, with
// its reply or because the connection has closed, or the caller, when its time is up.
#pragma once

#include <atomic>
#include <deque>
#include <memory>

#include "flare/base/expected.h"
#include "flare/fiber/mutex.h"
#include "flare/io/internal/connection.h"
#include "flare/rpc/internal/call/protocol.h"
#include "flare/rpc/internal/call/stream_set.h"
#include "flare/rpc/internal/client/call_table.h"
#include "flare/rpc/naming/internal/uri.h"

namespace flare::internal {

class ClientConnection final : public Connection {
 public:
  // Begins to connect, in the caller's group. Calls may be made at once. Null if it cannot, and
  // `attempt` then says why.
  static RefPtr<ClientConnection> Open(const Protocol& protocol, const ServerAddress& server,
                                       Attempt& attempt);

  ClientConnection(const Protocol& protocol, StreamSocket socket, Endpoint server);

  // Sends `attempt`, and waits until it has ended. Any number of fibers and threads may at once,
  // unless replies come one at a time.
  void Call(Attempt& attempt);

  // Lists `stream` under the id that it gives `attempt`, until CloseStream. Never waits. Returns
  // null if it cannot, and `attempt` then says why.
  std::unique_ptr<StreamCodec> OpenStream(Attempt& attempt, std::shared_ptr<Stream> stream);
  void CloseStream(uint64_t id);
  StreamSet& streams() { return streams_; }
  // As HasRoom, but false until it is connected, so that a writer cannot outrun a retry.
  bool HasRoomForStream() { return connected_ && HasRoom(); }

  // Whether new calls should use it.
  bool usable() const { return usable_.load(std::memory_order_relaxed); }

  // Takes no new calls, and closes when those in flight have ended.
  void Retire();

  // For the codec: takes the attempt that a reply answers out of the table, to fill it in and wake
  // it. Null if it has ended, and the reply is to be dropped. ClaimNext is for replies without ids.
  // Where they come in order, one that nothing asked for closes the connection.
  Attempt* Claim(uint64_t id);
  Attempt* ClaimNext();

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

  bool Register(Attempt& attempt);
  Status SendInOrder(const Attempt& attempt);
  void Await(Attempt& attempt);
  void Cancel(uint64_t id);
  void Forsake(uint64_t id, bool timed_out);
  void Abandon(Attempt& attempt, Status why);

  const Protocol& protocol_;
  const std::unique_ptr<ClientCodec> codec_;
  std::atomic<bool> usable_{true};
  std::atomic<bool> connected_{false};
  fiber::Mutex send_mutex_;  // Keeps `unanswered_` in the order in which requests are written.

  SpinLock lock_;
  CallTable calls_;
  std::deque<uint64_t> unanswered_;  // Where replies come in order: ids, also of those given up.
  Status refusal_;                   // Why it takes no more calls.
  StreamSet streams_;                // Added to only under `lock_`.
};

}  // namespace flare::internal
