#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <span>
#include <string_view>

#include "flare/base/buffer.h"
#include "flare/base/endpoint.h"
#include "flare/base/internal/ref_ptr.h"
#include "flare/base/status.h"
#include "flare/fiber/internal/sched/poller.h"
#include "flare/fiber/internal/sched/task.h"
#include "flare/fiber/internal/sched/timer.h"
#include "flare/io/internal/input_age.h"
#include "flare/io/internal/outbox.h"
#include "flare/io/internal/stream_socket.h"

namespace flare::internal {

class TlsSession;

// Bytes of the caller's, which belong at `offset` among those of a buffer.
struct Loan {
  size_t offset;
  std::string_view bytes;
};

// A stream socket that belongs to one scheduling group. A subclass says what its bytes mean.
//
// Any thread may call the public functions, and none of them waits. The hooks run on the
// connection's *strand*: as inline tasks, one at a time, on whichever worker comes by. They must
// not wait or run user code. From Start until OnClosed, the connection holds a reference to itself.
// It has its cache lines to itself, as one thread makes the connections of all groups.
class alignas(kCacheLineBytes) Connection : public RefCounted<Connection>,
                                            private Pollable,
                                            private Task,
                                            private Timer {
 public:
  enum class Origin : uint8_t { kAccepted, kConnecting };

  Connection(StreamSocket socket, Endpoint peer, Origin origin);
  virtual ~Connection();

  // Before Start: puts TLS below the bytes of this class. It is established after the handshake.
  void UseTls(std::unique_ptr<TlsSession> session);
  // Null without TLS.
  const TlsSession* tls() const { return tls_.get(); }

  // Once, before any of the rest.
  void Start(Group& group);

  // Queues `bytes` behind earlier writes, in one piece. They leave when the calling worker ends its
  // batch, if that is soon, and otherwise now. Fails, and queues nothing, if the connection is
  // closed. The caller keeps backlog() in bounds.
  bool Write(std::string_view bytes) { return Perform(outbox_.Add(bytes)); }
  bool Write(NoncontiguousBuffer bytes) { return Perform(outbox_.Add(std::move(bytes))); }
  // The same, with `loans` put in, which are in order. They are sent from where they lie as far as
  // the socket takes them now, and the rest is copied. So they need only last for this call.
  bool Write(NoncontiguousBuffer bytes, std::span<const Loan> loans);

  // Sends what is corked, now.
  void Flush() { Perform(outbox_.Hurry()); }

  size_t backlog() { return outbox_.backlog(); }
  size_t backlog_hint() const { return outbox_.backlog_hint(); }

  // Whether a writer that can wait should write more now. After a false, OnRoom is called once
  // something has been sent.
  bool HasRoom();

  // Closes it now, and drops what is not yet written. The first reason given is the one reported.
  void Close(Status reason);
  // The same, with a reset, which reaches even a peer that is not reading.
  void Abort(Status reason);

  // Sends all that was written and then an end of stream. It discards input until the peer closes
  // too, as closing with unread input sends a reset, which destroys replies. It waits for that
  // until the peer has been quiet for a second, and ten seconds at most, unless it may pause.
  void CloseAfterWriting();

  // Call it after any change, made with a seq_cst operation, that may turn WantsInput true.
  void ResumeReading() {
    if (paused_.load() && paused_.exchange(false)) Raise(kResume);
  }

  // For OnInput, when it stops short of what it could use. It is called again as soon as WantsInput
  // is true, and nothing is read until then.
  void DeferInput() { input_deferred_ = true; }

  // For OnInput: whether large messages are arriving, which large reads make cheaper. One that
  // leaves a message in `input` until it is whole need not say.
  void ExpectBulk(bool expected) { expects_bulk_ = expected; }

  // On the strand, once it is established: the peer may stop reading for as long as its host
  // answers, as the reader of a stream does.
  void AllowPauses();

  // Has OnPoke called on the strand. Pokes that come before that count as one.
  void Poke() { Raise(kPoke); }

  const Endpoint& peer() const { return peer_; }

  // For OnInput: a time by which the newest of its bytes had reached this host.
  SteadyTime received_at() const { return received_at_; }

 protected:
  // Takes what it can use from the front of `input`; the rest is offered again with what follows.
  virtual void OnInput(NoncontiguousBuffer& input) = 0;
  // The peer has finished sending. It may still be reading.
  virtual void OnEndOfInput(NoncontiguousBuffer& input) = 0;
  // The last hook. The code of `reason` is an errno, unless it came from Close; it is ok after
  // CloseAfterWriting.
  virtual void OnClosed(const Status& reason) = 0;
  // Asked before each read. While it is false, TCP holds the peer back.
  virtual bool WantsInput() { return true; }
  virtual void OnPoke() {}
  virtual void OnRoom() {}
  // Only for one that was connecting.
  virtual void OnEstablished() {}
  virtual void OnAlarm() {}
  // Follows the other hooks each time that the strand runs, until CloseAfterWriting.
  virtual void OnTurnEnd(NoncontiguousBuffer& /*unused_input*/) {}

  // These are for the strand.

  // Has OnAlarm called at `time`, instead of when it was last set for.
  void SetAlarm(SteadyTime time);
  // Returns backlog(), and has the strand run again after the next write.
  size_t WatchBacklog() {
    paused_ = true;
    return backlog();
  }
  // Totals, for telling whether the peer makes progress. The second takes a system call.
  uint64_t received_bytes() const { return received_bytes_; }
  uint64_t DeliveredBytes();
  // Whether the kernel holds output that the peer has yet to take.
  bool HasUndelivered() const;
  // Whether the peer may have sent what has not been read.
  bool has_input_waiting() const { return readable_ && !input_ended_; }
  // Whether it has ever been connected. If not, the peer has seen none of its bytes.
  bool established() const { return established_; }

 private:
  enum Event : uint32_t {
    kClose = kFirstOwnEvent,
    kCloseAfterWriting = kFirstOwnEvent << 1,
    kDrained = kFirstOwnEvent << 2,
    kResume = kFirstOwnEvent << 3,
    kPoke = kFirstOwnEvent << 4,
    kAlarm = kFirstOwnEvent << 5,
    kRoom = kFirstOwnEvent << 6,
    kHandshakeStepped = kFirstOwnEvent << 7,
  };
  enum class Phase : uint8_t { kOpen, kFinishingWrites, kLingering };

  void Raise(uint32_t events);
  void OnEvents(uint32_t events) override;
  void OnExpired() override;
  void HandleEvents(uint32_t events);
  bool FinishConnecting(uint32_t events);
  void NoteSocketEvents(uint32_t events);
  bool MayRead();
  void Read();
  void ReadPlain();
  ssize_t Receive(NoncontiguousBuffer& into, size_t expected);
  void OfferInput();
  void EndInput();
  void OfferDeferredInput();
  void AdvanceClosing(bool alarm);
  void TearDown();

  bool Perform(Outbox::Duty duty);
  void Run() override;  // Uncorks.
  void WriteAll(NoncontiguousBuffer batch = {});
  int WriteSomeTls(NoncontiguousBuffer& batch);

  // In connection_tls.cc.
  void AdvanceHandshake(uint32_t events);
  void StartHandshakeStep();
  void ReadTls();
  void EndTls();

  // The descriptor stays open while the strand runs, and while anybody has the right to write.
  StreamSocket socket_;
  const Endpoint peer_;
  const Origin origin_;
  Group* group_ = nullptr;
  Registration registration_;
  std::unique_ptr<TlsSession> tls_;
  Outbox outbox_;
  bool watches_writable_;  // The writer's.
  std::atomic<bool> paused_{false};
  std::atomic<bool> room_wanted_{false};
  std::atomic<bool> aborted_{false};
  std::atomic<bool> closing_{false};  // CloseAfterWriting was called.

  SpinLock reason_lock_;
  bool closed_ = false;
  Status reason_;

  // The strand's.
  NoncontiguousBuffer input_;
  InputAge input_age_;
  SteadyTime received_at_;
  uint64_t received_bytes_ = 0;
  Phase phase_ = Phase::kOpen;
  bool established_;
  bool readable_ = false;  // The socket may hold input.
  bool peer_closed_ = false;
  bool input_deferred_ = false;
  bool expects_bulk_ = false;
  bool input_ended_ = false;
  bool broken_ = false;  // Nothing more can be sent. It closes once its input is read.
  bool heard_while_closing_ = false;
  bool allows_pauses_ = false;
  uint8_t lingers_ = 0;
  size_t backlog_at_alarm_ = 0;
};

}  // namespace flare::internal
