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
#include "flare/rpc/internal/client/connection_options.h"
#include "flare/rpc/naming/internal/uri.h"

namespace flare::internal {

// The client's side of one attempt at a stream.
class AttemptStream : public Stream {
 public:
  // Ends it as AttemptOutcome::turned_away says.
  void TurnAway(Status why) {
    if (ended()) return;
    turned_away_ = true;
    End(std::move(why), /*never_started=*/true);
  }
  bool turned_away() const { return turned_away_ && never_started(); }

 protected:
  AttemptStream() : Stream(Side::kClient) {}
  ~AttemptStream() = default;

 private:
  std::atomic<bool> turned_away_{false};
};

class ClientConnection final : public Connection {
 public:
  // Begins to connect, in the caller's group. Calls may be made at once. Null if it cannot, and
  // `attempt` then says why.
  static RefPtr<ClientConnection> Open(const Protocol& protocol, const ServerAddress& server,
                                       const ConnectionOptions& options, Attempt& attempt);

  ClientConnection(const Protocol& protocol, StreamSocket socket, Endpoint server,
                   const ConnectionOptions& options = {});

  // Sends `attempt`, and waits until it has ended. Any number of fibers and threads may at once,
  // unless replies come one at a time.
  void Call(Attempt& attempt);

  // Lists `stream` under the id that it gives `attempt`, until CloseStream. Never waits. Returns
  // null if it cannot, and `attempt` then says why.
  std::unique_ptr<StreamCodec> OpenStream(Attempt& attempt, std::shared_ptr<AttemptStream> stream);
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

  // For the codec: ends the call or stream with that id, if it is still there, as
  // AttemptOutcome::turned_away says. The channel then sends it again.
  void TurnAway(uint64_t id, Status why);

  // For the codec, from its constructor on: how many calls and streams it can carry at once, which
  // is at first any number. Further ones go to another connection. The codec must still queue those
  // that it is given beyond this: the number may have fallen, or all connections may be full.
  void SetCapacity(size_t calls);

  // For the codec, on the strand: has its OnAlarm called once, at `time`, instead of when that was
  // last set for. kNever cancels it.
  void SetCodecAlarm(SteadyTime time);

  // How many calls and streams it carries now.
  size_t load();

  const Protocol& protocol() const { return protocol_; }
  // The codec's constructor may read them.
  const ConnectionOptions& options() const { return options_; }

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
  void OnAlarm() override { codec_->OnAlarm(); }
  bool WantsInput() override { return streams_.WantsInput(); }

  bool Register(Attempt& attempt);
  Status SendInOrder(const Attempt& attempt);
  void Await(Attempt& attempt);
  void Cancel(uint64_t id);
  void Forsake(uint64_t id, bool timed_out);
  void Abandon(Attempt& attempt, Status why);

  const Protocol& protocol_;
  const ConnectionOptions options_;
  std::atomic<bool> usable_{true};
  std::atomic<bool> connected_{false};
  fiber::Mutex send_mutex_;  // Keeps `unanswered_` in the order in which requests are written.

  SpinLock lock_;
  CallTable calls_;
  std::deque<uint64_t> unanswered_;  // Where replies come in order: ids, also of those given up.
  Status refusal_;                   // Why it takes no more calls.
  StreamSet streams_;                // Added to only under `lock_`.
  size_t capacity_ = SIZE_MAX;

  const std::unique_ptr<ClientCodec> codec_;  // Last, as its constructor may use the rest.
};

}  // namespace flare::internal
