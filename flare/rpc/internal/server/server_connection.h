#pragma once

#include <atomic>
#include <cstdint>
#include <memory>

#include "flare/fiber/internal/sched/task_queue.h"
#include "flare/io/internal/connection.h"
#include "flare/rpc/internal/call/protocol.h"
#include "flare/rpc/internal/call/stream_set.h"
#include "flare/rpc/internal/server/admission/transit_budget.h"
#include "flare/rpc/internal/server/open_calls.h"

namespace flare::internal {

class ServerCore;

// A client's connection. It finds out which protocol the client speaks, has that codec cut its
// bytes into calls, and starts those that are admitted. It bounds the memory and the time that the
// client can take. It stays alive until the last of its calls has ended.
//
// When memory runs short it slows whatever makes more: calls wait to start, inboxes shrink, and
// large requests are read in turn. A handler that has finished does not wait, as its response takes
// no less memory than the bytes of it. docs/reference/overload.md has the rules, under
// "Back-pressure".
class ServerConnection final : public Connection {
 public:
  // One that is `surplus`, over the server's limit, lasts only long enough to say so.
  ServerConnection(std::shared_ptr<ServerCore> server, StreamSocket socket, Endpoint peer,
                   size_t group, bool surplus);
  ~ServerConnection() override;

  // For the codec, on the strand: starts `call`, or answers it at once if it has failed or is
  // refused.
  void Dispatch(std::unique_ptr<ServerCall> call);
  // For the codec, on the strand. As MethodTable::Find, but most clients repeat themselves.
  const Method* FindMethod(std::string_view name) {
    return last_method_ && last_method_->name() == name ? last_method_ : LookUpMethod(name);
  }
  // For the codec, on the strand: a frame of a stream is complete, so the peer is not dawdling.
  void NoteProgress() { request_due_at_ = kNever; }
  // For the codec, on the strand: has the strand run, and so EndTurn called, at that time or
  // sooner. It is forgotten once any alarm has rung.
  void AlarmNoLaterThan(SteadyTime time);
  // For a codec, in its constructor: its parked replies wait for earlier calls, not for the peer.
  void NoteRepliesInOrder() { replies_in_order_ = true; }

  // Any thread may call these two. Both close it once the calls in flight have been answered.

  // Discards all further input.
  void Drain();
  // Tells the peer to go elsewhere, and goes on reading until it has had time to hear that.
  void GoAway();

  // For calls.

  // Takes a call that is about to start, if the peer has left too many replies unread, and queues
  // it again when the peer has caught up. Returns whether it did.
  bool HoldBack(ServerCall* call) {
    if (backlog_hint() < kMaxUnsentBytes && !parks_too_much_.load(std::memory_order_relaxed))
        [[likely]]
      return false;
    Hold(call);
    return true;
  }
  // Before a reply or a stream's message of kLargeBytes or more is written. Never waits. Fails if
  // replies have overdrawn the server's memory as far as they may.
  Status RoomForReply(size_t bytes);
  // Deletes the call, and maybe this object.
  void EndCall(ServerCall* call);

  // Whether it refuses calls from now on, but for built-in pages and ServesWhileLeaving.
  bool refuses_calls() const;

  bool draining() const { return draining_.load(); }
  OpenCalls& calls() { return calls_; }
  StreamSet& streams() { return streams_; }
  ServerCore& server() const { return *server_; }
  size_t group_index() const { return group_index_; }
  std::string_view protocol_name() const { return protocol_->name; }  // Once it has had a call.

  // Beyond this, the connection is not read and its calls do not start.
  static constexpr size_t kMaxUnsentBytes = size_t{4} << 20;
  // Less than this of unsent output and unread messages is the normal course of things.
  static constexpr size_t kLargeBytes = size_t{128} * 1024;

 private:
  // What a connection had, and had moved, when it was last looked at for progress.
  struct Progress {
    uint64_t received = 0;
    uint64_t delivered = 0;
    bool awaited_input = false;
    bool awaited_delivery = false;
  };

  void OnInput(NoncontiguousBuffer& input) override;
  void OnEndOfInput(NoncontiguousBuffer& input) override;
  void OnClosed(const Status& reason) override;
  bool WantsInput() override;
  void OnPoke() override;
  void OnEstablished() override { alarm_at_ = kNever; }  // The handshake's alarm is off.
  void OnAlarm() override;
  void OnRoom() override;
  void OnTurnEnd(NoncontiguousBuffer& input) override;

  Status Decode(NoncontiguousBuffer& input);
  const Method* LookUpMethod(std::string_view name);
  void Reject(std::string_view why);
  void Hold(ServerCall* call);
  void ReleaseHeld();
  size_t PartialBytes(const NoncontiguousBuffer& input) const;
  TransitBudget& budget() const;
  size_t ParkedForPeer() const;
  bool ParksTooMuch(size_t parked) const;
  void KeepMemoryInBounds(const NoncontiguousBuffer& input);
  void ApplyBackPressure(const NoncontiguousBuffer& input);
  void BoundArriving(const NoncontiguousBuffer& input);
  size_t ChargeArriving(const NoncontiguousBuffer& input);  // Returns the charge.
  void RefuseSurplus(const NoncontiguousBuffer& input);
  void LeaveLine();
  void BoundUnread(size_t unread);
  void RepayAdvances();
  void CheckProgress(SteadyTime now);
  void CheckIdleness();
  void AdvanceLeaving();

  const std::shared_ptr<ServerCore> server_;
  const size_t group_index_;
  const bool surplus_;
  const Protocol* protocol_ = nullptr;
  std::atomic<bool> draining_{false};
  std::atomic<bool> leaving_;
  std::atomic<bool> gone_{false};  // The socket is closed.
  std::atomic<bool> parks_too_much_{false};
  bool replies_in_order_ = false;
  std::atomic<size_t> advanced_bytes_{0};  // Counted by RoomForReply, and not yet by the strand.
  OpenCalls calls_;  // While there are any, they hold one reference between them.
  TaskQueue held_;
  StreamSet streams_;

  // The strand's.
  std::unique_ptr<ServerCodec> codec_;  // Null until the protocol is known.
  const Method* last_method_ = nullptr;
  TransitBudget::Account account_;
  Progress progress_;
  SteadyTime progress_due_at_ = kNever;  // Set while the account holds anything.
  size_t unread_bytes_ = 0;              // When it was last bounded.
  size_t backlog_when_active_ = 0;
  SteadyTime active_at_;                // When it was last known not to be idle.
  SteadyTime request_due_at_ = kNever;  // For the request that has begun to arrive.
  SteadyTime leave_at_ = kNever;        // After GoAway: when the peer has had its time.
  SteadyTime alarm_at_ = kNever;
  bool told_to_go_ = false;
  bool waits_in_line_ = false;
  bool inboxes_shrunk_ = false;
  bool has_had_calls_ = false;
  bool has_had_streams_ = false;
};

}  // namespace flare::internal
