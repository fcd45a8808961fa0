#pragma once

#include <atomic>
#include <cstdint>
#include <memory>

#include "flare/fiber/internal/sched/task_queue.h"
#include "flare/io/internal/connection.h"
#include "flare/rpc/internal/call/protocol.h"
#include "flare/rpc/internal/call/stream_set.h"
#include "flare/rpc/internal/server/open_calls.h"

namespace flare::internal {

class ServerCore;

// A client's connection. It finds out which protocol the client speaks, has that codec cut its
// bytes into calls, and starts those that are admitted. It bounds the memory and the time that the
// client can take. It stays alive until the last of its calls has ended.
class ServerConnection final : public Connection {
 public:
  // One that is `surplus`, over the server's limit, lasts only long enough to say so.
  ServerConnection(std::shared_ptr<ServerCore> server, StreamSocket socket, Endpoint peer,
                   size_t group, bool surplus);
  ~ServerConnection() override;

  // For the codec, on the strand: starts `call`, or answers it at once if it has failed or is
  // refused.
  void Dispatch(std::unique_ptr<ServerCall> call);
  // For the codec, on the strand: a frame of a stream is complete, so the peer is not dawdling.
  void NoteProgress() { request_due_at_ = kNever; }
  // For the codec, on the strand: has the strand run, and so EndTurn called, at that time or
  // sooner. It is forgotten once any alarm has rung.
  void AlarmNoLaterThan(SteadyTime time);
  // For a codec that itself ends the flow of new calls soon after SendGoAway: those that cross it
  // are served, though the server is stopping.
  void ServeWhileLeaving() { serves_while_leaving_ = true; }

  // Any thread may call these two. Both close it once the calls in flight have been answered.

  // Discards all further input.
  void Drain();
  // Tells the peer to go elsewhere, and goes on reading until it has had time to hear that.
  void GoAway();

  // For calls.

  // Takes a call that is about to start, if the peer has left too many replies unread, and queues
  // it again when the peer has caught up. Returns whether it did.
  bool HoldBack(ServerCall* call) {
    if (backlog_hint() < kMaxUnsentBytes) [[likely]]
      return false;
    Hold(call);
    return true;
  }
  // Deletes the call, and maybe this object.
  void EndCall(ServerCall* call);

  // Whether it will admit no call again, but for built-in pages.
  bool refuses_calls() const;

  bool draining() const { return draining_.load(); }
  OpenCalls& calls() { return calls_; }
  StreamSet& streams() { return streams_; }
  ServerCore& server() const { return *server_; }
  size_t group_index() const { return group_index_; }

  // Beyond this, the connection is not read and its calls do not start.
  static constexpr size_t kMaxUnsentBytes = size_t{4} << 20;

 private:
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
  void Reject(std::string_view why);
  void Hold(ServerCall* call);
  void ReleaseHeld();
  bool Charge(size_t bytes);
  size_t PartialBytes(const NoncontiguousBuffer& input) const;
  void KeepMemoryInBounds(const NoncontiguousBuffer& input);
  void AdvanceLeaving();

  const std::shared_ptr<ServerCore> server_;
  const size_t group_index_;
  const bool surplus_;
  std::atomic<bool> draining_{false};
  std::atomic<bool> leaving_;
  std::atomic<bool> gone_{false};  // The socket is closed.
  OpenCalls calls_;                // While there are any, they hold one reference between them.
  TaskQueue held_;
  StreamSet streams_;

  // The strand's.
  std::unique_ptr<ServerCodec> codec_;  // Null until the protocol is known.
  size_t charged_bytes_ = 0;            // Taken from Admission::transit_bytes.
  size_t backlog_when_active_ = 0;
  SteadyTime active_at_;                // When it was last known not to be idle.
  SteadyTime request_due_at_ = kNever;  // For the request that has begun to arrive.
  SteadyTime leave_at_ = kNever;        // After GoAway: when the peer has had its time.
  SteadyTime alarm_at_ = kNever;
  bool told_to_go_ = false;
  bool serves_while_leaving_ = false;
  bool has_had_calls_ = false;
  bool has_had_streams_ = false;
};

}  // namespace flare::internal
