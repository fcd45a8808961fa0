// A connection to a server, and the calls that wait on it.
//
// A call ends exactly once, because only one party can take it out of the table: the strand, with
// its reply or because the connection has closed, or the caller, when its time is up.
//
// A connection without calls expires. It counts from its last input, which is no later than where
// the server counts from, and so costs a call no look at the clock.
//
// One that has calls may be dead, or its server may have stopped reading it. Neither shows until
// megabytes are unsent. So it is retired once calls time out, and it has long said nothing at all.
#pragma once

#include <atomic>
#include <deque>
#include <memory>
#include <optional>
#include <vector>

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
class AttemptStream : public Stream, public std::enable_shared_from_this<AttemptStream> {
 public:
  // Ends it as AttemptOutcome::turned_away says.
  void TurnAway(Status why) {
    if (ended()) return;
    turned_away_ = true;
    End(std::move(why), /*never_started=*/true);
  }
  bool turned_away() const { return turned_away_ && never_started(); }
  bool repeatable() const { return repeatable_; }

 protected:
  explicit AttemptStream(const ClientRequest& request)
      : Stream(Side::kClient), repeatable_(request.repeatable()) {}
  ~AttemptStream() = default;

 private:
  const bool repeatable_;
  std::atomic<bool> turned_away_{false};
};

class ClientConnection final : public Connection {
 public:
  // Begins to connect, in the caller's group, with `attempt` admitted. Null if it cannot, and
  // `attempt` then says why.
  static RefPtr<ClientConnection> Open(const Protocol& protocol, const ServerAddress& server,
                                       const ConnectionOptions& options, Attempt& attempt,
                                       AttemptStream* stream);

  ClientConnection(const Protocol& protocol, StreamSocket socket, Endpoint server,
                   const ConnectionOptions& options = {});

  // Gives `attempt` its id, and lists it, or `stream` if that is not null. Send or OpenStream must
  // follow. Never waits. False, and nothing has happened, if the connection is closing, or if the
  // attempt would queue: it is at its capacity, or clogged with requests that are not yet sent.
  bool Admit(Attempt& attempt, AttemptStream* stream) {
    return unsent_bytes() < kCloggedBytes && List(attempt, stream, /*may_queue=*/false);
  }
  // The same, but false only if it is closing.
  bool AdmitToQueue(Attempt& attempt, AttemptStream* stream) {
    return List(attempt, stream, /*may_queue=*/true);
  }
  size_t unsent_bytes() const { return backlog_hint() + codec_->parked_bytes(); }

  // Any number of fibers and threads may at once, if it is shared(). False if `attempt` has ended
  // unsent. Otherwise Await must follow, which waits until it has ended.
  bool Send(Attempt& attempt);
  void Await(Attempt& attempt);

  // Never waits. Returns null if it cannot, and `attempt` then says why. Either way the stream is
  // listed until CloseStream.
  std::unique_ptr<StreamCodec> OpenStream(Attempt& attempt);
  void CloseStream(uint64_t id);
  StreamSet& streams() { return streams_; }
  // As HasRoom, but false until it is connected, so that a writer cannot outrun a retry.
  bool HasRoomForStream() { return connected_ && HasRoom(); }

  // Whether new calls should use it.
  bool usable() const { return usable_.load(std::memory_order_relaxed); }

  // Whether it can carry several calls at once.
  bool shared() const { return replies() != Replies::kOneAtATime; }
  // For the codec of a protocol whose replies are kByIdOnceProven, on the strand, between replies.
  void AllowSharing() { replies_.store(Replies::kById, std::memory_order_relaxed); }

  // Takes no new calls, and closes when those in flight have ended.
  void Retire();

  // For the codec: takes the attempt that a reply answers out of the table, to fill it in and wake
  // it. Null if it has ended, and the reply is to be dropped. ClaimNext is for replies without ids.
  // Where they come in order, one that nothing asked for closes the connection.
  Attempt* Claim(uint64_t id);
  Attempt* ClaimNext();
  // The id of the latest call or stream: the only one that there can be, unless it is shared().
  uint64_t last_id();

  // For the codec: ends the call or stream with that id, if it is still there.
  void Fail(uint64_t id, Status why);

  // For the codec: ends the call or stream with that id, if it is still there, as
  // AttemptOutcome::turned_away says. The channel then sends it again.
  void TurnAway(uint64_t id, Status why);

  // For the codec, from its OnClosed: of the calls and streams that are left, only these were sent.
  // The others had been admitted and not yet given to it, and are turned away.
  void NoteSentCalls(std::vector<uint64_t> ids);

  // For the codec, from its constructor on: how many calls and streams it can carry at once, which
  // is at first any number. Further ones go to another connection. The codec must still queue those
  // that it is given beyond this: the number may have fallen, or all connections may be full.
  void SetCapacity(size_t calls);

  // For the codec, in its constructor or on the strand: whether it still keeps all requests back,
  // as while it signs in. Until then, closing counts as a failure to connect, and nothing has run.
  void SetGreeting(bool greeting) { greeting_ = greeting; }

  // For the codec, on the strand: has its OnAlarm called once, at `time`, instead of when that was
  // last set for. kNever cancels it.
  void SetCodecAlarm(SteadyTime time);

  // For the codec, on the strand: the server has said that it closes a connection which has been
  // idle for so long.
  void NoteServersIdleTimeout(Duration timeout);

  // How many calls and streams it carries now.
  size_t load();

  // Whether it was accepted, and then lost before the server had sent anything.
  bool hung_up() const { return hung_up_; }

  const Protocol& protocol() const { return protocol_; }
  // The codec's constructor may read them.
  const ConnectionOptions& options() const { return options_; }

 private:
  // So much takes 8 ms to send at 1 Gbit/s, and longer if the peer has stopped reading.
  static constexpr size_t kCloggedBytes = size_t{1} << 20;

  void OnInput(NoncontiguousBuffer& input) override;
  void OnEndOfInput(NoncontiguousBuffer& input) override;
  void OnClosed(const Status& reason) override;
  void OnPoke() override;
  void OnTurnEnd(NoncontiguousBuffer& /*input*/) override { codec_->EndTurn(); }
  void OnRoom() override;
  void OnEstablished() override;
  void OnAlarm() override;
  bool WantsInput() override { return streams_.WantsInput(); }

  Replies replies() const { return replies_.load(std::memory_order_relaxed); }
  bool List(Attempt& attempt, AttemptStream* stream, bool may_queue);
  Status SendInOrder(const Attempt& attempt);
  bool AwaitConnect(Attempt& probe);
  void NoteSilence(const Attempt& timed_out);
  void Cancel(uint64_t id);
  void Forsake(uint64_t id, bool timed_out);
  void Abandon(Attempt& attempt, Status why);
  void ExpireIfIdle(SteadyTime now);
  void ResetAlarm();

  const Protocol& protocol_;
  const ConnectionOptions options_;
  std::atomic<Replies> replies_;  // Never kByIdOnceProven.
  std::atomic<bool> usable_{true};
  std::atomic<bool> connected_{false};
  std::atomic<bool> hung_up_{false};
  std::atomic<SteadyTime> heard_at_{SteadyTime()};  // Of its latest input, if it has had any.
  fiber::Mutex send_mutex_;  // Keeps `unanswered_` in the order in which requests are written.

  SpinLock lock_;
  CallTable calls_;
  std::deque<uint64_t> unanswered_;  // Where replies come in order: ids, also of those given up.
  StreamSet streams_;                // Added to only under `lock_`.
  size_t stream_count_ = 0;
  size_t capacity_ = SIZE_MAX;
  SteadyTime owed_since_;  // When the first call was sent that timed out in the latest silence.

  // The strand's.
  Duration idle_timeout_;
  SteadyTime idle_check_at_ = kNever;
  SteadyTime codec_alarm_at_ = kNever;
  uint64_t last_heard_id_ = 0;  // Unless it is shared: what last_id() was at the latest input.
  bool greeting_ = false;
  std::optional<std::vector<uint64_t>>
      sent_calls_;  // Sorted. Set at its close, if the codec knows.

  const std::unique_ptr<ClientCodec> codec_;  // Last, as its constructor may use the rest.
};

}  // namespace flare::internal
