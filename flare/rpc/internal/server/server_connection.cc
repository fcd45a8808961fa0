#include "flare/rpc/internal/server/server_connection.h"

#include <fmt/core.h>

#include <algorithm>
#include <chrono>

#include "flare/base/logging.h"
#include "flare/fiber/internal/sched/current.h"
#include "flare/rpc/internal/server/server_core.h"
#include "flare/rpc/internal/server/streaming_call.h"

namespace flare::internal {
namespace {

// How long a connection is still read after GoAway. A peer that was told closes it sooner; for any
// other, this only catches a request that was already on its way.
constexpr std::chrono::seconds kTimeToHear{1};
constexpr std::chrono::milliseconds kTimeToCross{100};

// Memory is charged in whole read blocks.
constexpr size_t kChargeUnitBytes = size_t{32} * 1024;
// So much of a request is read however short memory is, so small ones never wait for large ones.
constexpr size_t kFreelyReadBytes = size_t{64} * 1024;
// A peer makes no progress if it moves less than this in this time.
constexpr size_t kMinProgressBytes = size_t{16} * 1024;
constexpr std::chrono::milliseconds kProgressPeriod{5000};

size_t InUnits(size_t bytes) {
  return (bytes + kChargeUnitBytes - 1) / kChargeUnitBytes * kChargeUnitBytes;
}

// For an option whose 0 means never.
SteadyTime DueAt(SteadyTime from, std::chrono::milliseconds timeout) {
  return timeout.count() > 0 ? TimeAfter(timeout, from) : kNever;
}

}  // namespace

ServerConnection::ServerConnection(std::shared_ptr<ServerCore> server, StreamSocket socket,
                                   Endpoint peer, size_t group, bool surplus)
    : Connection(std::move(socket), std::move(peer), Origin::kAccepted),
      server_(std::move(server)),
      group_index_(group),
      surplus_(surplus),
      leaving_(surplus),
      account_(*this, group),
      active_at_(TaskStartTime()) {}

ServerConnection::~ServerConnection() {
  codec_.reset();
  RepayAdvances();
  server_->OnConnectionDestroyed(this);
}

// Requests.

void ServerConnection::OnInput(NoncontiguousBuffer& input) {
  if (draining_.load(std::memory_order_relaxed)) return input.Clear();
  active_at_ = TaskStartTime();
  const Status status = Decode(input);
  if (status.ok()) return;
  input.Clear();
  Reject(status.message());
}

Status ServerConnection::Decode(NoncontiguousBuffer& input) {
  if (!codec_) {
    const auto protocol = DetectProtocol(input, server_->protocols());
    if (!protocol) return protocol.error();
    if (!*protocol) return {};
    protocol_ = *protocol;
    codec_ = protocol_->new_server_codec(*this);
  }
  return codec_->Decode(input);
}

const Method* ServerConnection::LookUpMethod(std::string_view name) {
  return last_method_ = server_->methods().Find(name);
}

void ServerConnection::Dispatch(std::unique_ptr<ServerCall> call) {
  request_due_at_ = kNever;
  has_had_calls_ = true;
  if (const StreamingCall* streaming = call->AsStreaming()) {
    if (!std::exchange(has_had_streams_, true)) AllowPauses();
    streaming->stream()->ShrinkInbox(inboxes_shrunk_);
  }
  if (refuses_calls() && call->status().ok() && !call->method()->limits().exempt) [[unlikely]] {
    if (surplus_) {
      call->Refuse(
          Overloaded(fmt::format("the server has {} connections (max_concurrent_connections)",
                                 server_->limits().max_concurrent_connections)));
    } else if (!codec_->ServesWhileLeaving()) {
      call->Refuse(Status(rpc::STATUS_OUT_OF_SERVICE, "the server is stopping"));
    }
  }
  if (!call->status().ok() || !call->Admit()) return call->Reply();
  if (calls_.Add(call.get())) Ref();
  Post(call.release());
}

bool ServerConnection::refuses_calls() const { return surplus_ || server_->admission().closed(); }

void ServerConnection::EndCall(ServerCall* call) {
  if (backlog_hint() >= kLargeBytes) Poke();
  // Once this call is removed, another may drop the last reference. So only the last one touches
  // the connection afterwards.
  const bool last = calls_.Remove(call);
  call->Release();
  if (!last) return;
  if (draining_ || leaving_) Poke();
  Unref();
}

// Calls in flight are no reason to stop: admission refuses a method's excess, and the calls of
// other methods and the cancellations behind it must get through.
bool ServerConnection::WantsInput() {
  const bool wanted = (backlog_hint() < kMaxUnsentBytes || backlog() < kMaxUnsentBytes) &&
                      streams_.WantsInput() && (!codec_ || codec_->WantsInput());
  if (account_.bytes()[TransitBudget::kArriving] <= kFreelyReadBytes) [[likely]]
    return wanted;
  if (!wanted) budget().StepAside(account_);
  waits_in_line_ = wanted && !budget().MayReceive(account_);
  return wanted && !waits_in_line_;
}

void ServerConnection::OnRoom() {
  active_at_ = TaskStartTime();
  for (const auto& stream : streams_.All()) stream->OnRoom();
}

void ServerConnection::OnTurnEnd(NoncontiguousBuffer& input) {
  const Server::Options& options = server_->options();
  // First, as any other alarm would hide that this one is missing.
  if (alarm_at_ == kNever) AlarmNoLaterThan(DueAt(active_at_, options.idle_timeout));
  if (codec_) codec_->EndTurn();
  const bool draining = draining_.load();
  if (draining) {
    input.Clear();
    if (codec_) codec_->DropPartialRequest();
    for (const auto& stream : streams_.All()) {
      stream->EndIfIncomplete(Status(rpc::STATUS_IO_ERROR, "the client's stream was cut short"));
    }
  }
  KeepMemoryInBounds(input);
  if (PartialBytes(input) == 0 || draining || waits_in_line_) {
    request_due_at_ = kNever;
  } else if (request_due_at_ == kNever) {
    request_due_at_ = DueAt(TaskStartTime(), options.request_read_timeout);
    AlarmNoLaterThan(request_due_at_);
  }
  if (draining || leaving_.load()) AdvanceLeaving();
}

// Memory.

size_t ServerConnection::PartialBytes(const NoncontiguousBuffer& input) const {
  return input.ByteSize() + (codec_ ? codec_->partial_bytes() : 0);
}

TransitBudget& ServerConnection::budget() const { return server_->admission().transit_bytes(); }

// While it waits in line, the window that its peer has granted is not read either.
size_t ServerConnection::ParkedForPeer() const {
  return codec_ && !replies_in_order_ && !waits_in_line_ ? codec_->parked_bytes() : 0;
}

// A stream that has paused parks its last message, and must not hold its neighbours back lightly.
bool ServerConnection::ParksTooMuch(size_t parked) const {
  return parked >= std::max(kMaxUnsentBytes, budget().limit() / 8) &&
         budget().Reaches(TransitBudget::kUnsent, TransitBudget::kFull);
}

// Many handlers may finish before the strand next runs, so replies that will not leave at once are
// counted here.
Status ServerConnection::RoomForReply(size_t bytes) {
  const size_t parked = codec_->parked_bytes();
  const size_t unsent = backlog_hint() + parked;
  if (unsent + bytes < kMaxUnsentBytes && unsent < kLargeBytes &&
      !budget().Reaches(TransitBudget::kUnsent, TransitBudget::kFull)) {
    return {};
  }
  // A peer that is behind loses its replies before it can cost the others theirs.
  const auto level =
      unsent < kMaxUnsentBytes ? TransitBudget::kExhausted : TransitBudget::kOverdrawn;
  if (budget().Reaches(TransitBudget::kUnsent, level)) {
    return Overloaded(fmt::format(
        "no room for a reply of {} bytes to {}, which has {} yet to read (max_buffered_bytes)",
        bytes, peer().ToString(), unsent));
  }
  if (gone_) return {};
  budget().Advance(group_index_, bytes);
  advanced_bytes_ += bytes;
  if (!replies_in_order_ && ParksTooMuch(parked)) parks_too_much_ = true;
  Poke();
  return {};
}

void ServerConnection::RepayAdvances() {
  if (advanced_bytes_.load() != 0) budget().Repay(group_index_, advanced_bytes_.exchange(0));
}

void ServerConnection::KeepMemoryInBounds(const NoncontiguousBuffer& input) {
  const size_t kept = backlog_hint() + (codec_ ? codec_->parked_bytes() : 0);
  // No check of progress is due only if nothing is charged.
  if (progress_due_at_ != kNever || kept >= kLargeBytes || has_had_streams_ || !held_.empty() ||
      PartialBytes(input) > BufferBlock::kSmallBytes || advanced_bytes_.load() != 0 ||
      parks_too_much_.load()) [[unlikely]] {
    ApplyBackPressure(input);
  }
}

void ServerConnection::ApplyBackPressure(const NoncontiguousBuffer& input) {
  const auto parked_bytes = [&] { return codec_ ? codec_->parked_bytes() : 0; };
  const auto unread_bytes = [&] { return has_had_streams_ ? streams_.UnreadBytes() : 0; };
  size_t backlog = 0;
  size_t parked = 0;
  size_t unread = 0;
  if (backlog_hint() + parked_bytes() + unread_bytes() >= kLargeBytes) {
    backlog = WatchBacklog();  // First, so that the strand runs again if any of the three falls.
    parked = parked_bytes();
    unread = unread_bytes();
  }
  RepayAdvances();
  budget().Set(account_, {account_.bytes()[TransitBudget::kArriving], InUnits(unread),
                          InUnits(backlog + parked)});
  BoundArriving(input);
  if (unread != 0 || inboxes_shrunk_) BoundUnread(unread);

  const bool parks_too_much = !replies_in_order_ && ParksTooMuch(parked);
  parks_too_much_ = parks_too_much;
  if (backlog < kMaxUnsentBytes && !parks_too_much && !held_.empty()) ReleaseHeld();
  if (progress_due_at_ == kNever && account_.bytes() != TransitBudget::Bytes{}) {
    CheckProgress(TaskStartTime());
  }
}

void ServerConnection::BoundArriving(const NoncontiguousBuffer& input) {
  const size_t before = account_.bytes()[TransitBudget::kArriving];
  const size_t arriving = ChargeArriving(input);
  if (arriving < before) LeaveLine();  // A request is over.
  if (arriving > std::max(before, kFreelyReadBytes) && codec_) RefuseSurplus(input);
}

size_t ServerConnection::ChargeArriving(const NoncontiguousBuffer& input) {
  const size_t partial = PartialBytes(input);
  const size_t arriving = partial > BufferBlock::kSmallBytes ? InUnits(partial) : 0;
  budget().Set(account_, TransitBudget::kArriving, arriving);
  return arriving;
}

// The line keeps the overdraft to one request, but not on HTTP/2: there a connection may end one
// request, and so leave the line, with many more half sent. So one that grows beyond that
// overdraft, whoever else holds it, keeps a single request. Streams cannot be retried, and are
// spared for longer. A refusal does not cost the connection its place, or all in the line would
// take turns to grow.
void ServerConnection::RefuseSurplus(const NoncontiguousBuffer& input) {
  using enum TransitBudget::Excess;
  do {
    const auto excess = budget().ArrivingExcess(server_->options().maximum_packet_size);
    if (excess == kNone || !codec_->RefuseSurplusRequest(/*any=*/excess == kGreat)) return;
    FLARE_LOG_WARNING_EVERY_SECOND(
        "Refusing a request from {}: the unfinished ones do not fit in max_buffered_bytes", peer());
  } while (ChargeArriving(input) > kFreelyReadBytes);
  LeaveLine();  // What is left is read freely.
}

void ServerConnection::LeaveLine() {
  budget().StepAside(account_);
  if (std::exchange(waits_in_line_, false)) Poke();
}

void ServerConnection::BoundUnread(size_t unread) {
  const bool tight = budget().Reaches(TransitBudget::kUnread, TransitBudget::kTight);
  if (tight != std::exchange(inboxes_shrunk_, tight)) {
    for (const auto& stream : streams_.All()) stream->ShrinkInbox(tight);
  }
  // Even a shrunken inbox takes one message, or the window that HTTP/2 has granted.
  const bool grew = unread > std::exchange(unread_bytes_, unread);
  if (!grew || !budget().Reaches(TransitBudget::kUnread, TransitBudget::kOverdrawn)) return;
  std::shared_ptr<Stream> fullest;
  for (const auto& stream : streams_.All()) {
    if (!fullest || stream->unread_bytes() > fullest->unread_bytes()) fullest = stream;
  }
  if (!fullest || fullest->unread_bytes() < kLargeBytes) return;
  fullest->Abort(Overloaded("streams hold too many unread messages (max_buffered_bytes)"));
  Poke();
}

// This queues the call and then reads gone_; OnClosed sets that and then empties the queue.
void ServerConnection::Hold(ServerCall* call) {
  const RefPtr<ServerConnection> self(this);
  call->held_back_ = true;
  held_.Push(call, TaskStartTime());
  gone_ ? ReleaseHeld() : Poke();
}

void ServerConnection::ReleaseHeld() {
  TaskQueue released;
  held_.MoveAllTo(released);
  while (auto* call = static_cast<ServerCall*>(released.Pop())) {
    if (gone_) call->Cancel(ServerCall::Cancellation::kCallerGone);
    Post(call);
  }
}

// Time.

void ServerConnection::AlarmNoLaterThan(SteadyTime time) {
  if (time < alarm_at_) SetAlarm(alarm_at_ = time);
}

// The alarm is never put off, which would cost each read a timer operation. It rings early instead.
void ServerConnection::OnAlarm() {
  const Server::Options& options = server_->options();
  const SteadyTime now = ReadSteadyClock();
  if (now >= request_due_at_) {
    request_due_at_ = kNever;
    // Unless input is wanted, the delay is not the peer's, and its time starts again.
    if (WantsInput() && !(codec_ && codec_->RefusePartialRequest())) {
      Reject(fmt::format("a request is not complete after {} ms (request_read_timeout)",
                         options.request_read_timeout.count()));
    }
  }
  if (now >= progress_due_at_) CheckProgress(now);
  if (now >= DueAt(active_at_, options.idle_timeout)) {
    active_at_ = now;
    CheckIdleness();
  }
  alarm_at_ = kNever;
  AlarmNoLaterThan(
      std::min({request_due_at_, progress_due_at_, DueAt(active_at_, options.idle_timeout)}));
}

void ServerConnection::CheckProgress(SteadyTime now) {
  const TransitBudget::Bytes& held = account_.bytes();
  const size_t unsent = held[TransitBudget::kUnsent] == 0 ? 0 : backlog() + ParkedForPeer();
  const Progress before = std::exchange(
      progress_, {.received = received_bytes(),
                  .delivered = unsent == 0 ? 0 : DeliveredBytes(),
                  .awaited_input = held[TransitBudget::kArriving] != 0 && !has_input_waiting(),
                  .awaited_delivery = unsent != 0});
  size_t stalled = 0;
  if (before.awaited_input && progress_.awaited_input &&
      progress_.received < before.received + kMinProgressBytes) {
    stalled = held[TransitBudget::kArriving];
  }
  if (before.awaited_delivery && progress_.awaited_delivery &&
      progress_.delivered < before.delivered + kMinProgressBytes) {
    stalled = held[TransitBudget::kArriving] + held[TransitBudget::kUnsent];
  }
  if (stalled != 0 && std::exchange(waits_in_line_, false)) Poke();  // It loses its place.
  if (budget().NoteStalled(account_, stalled)) {
    const std::string why = fmt::format(
        "it holds {} bytes and makes no progress, and max_buffered_bytes is used up", stalled);
    FLARE_LOG_WARNING_EVERY_SECOND("Closing the connection from {}: {}", peer(), why);
    Abort(Status(ENOBUFS, why));
  }
  progress_due_at_ =
      held == TransitBudget::Bytes{}
          ? kNever
          : std::min(now + kProgressPeriod, DueAt(now, server_->options().idle_timeout));
  AlarmNoLaterThan(progress_due_at_);
}

// The reader of a stream may pause for as long as it likes, even when the handler has returned.
void ServerConnection::CheckIdleness() {
  const size_t unsent = backlog() + ParkedForPeer();
  if (unsent == 0) {
    if (calls_.empty() && !waits_in_line_ && !(has_had_streams_ && HasUndelivered())) GoAway();
  } else if (unsent == backlog_when_active_ && !has_had_streams_ &&
             (backlog() != 0 || calls_.empty())) {
    Close(Status(ETIMEDOUT, "the peer stopped reading"));
  }
  backlog_when_active_ = unsent;
}

// Closing.

void ServerConnection::Reject(std::string_view why) {
  FLARE_LOG_WARNING_EVERY_SECOND("Closing the connection from {}: {}", peer(), why);
  Drain();
}

void ServerConnection::Drain() {
  if (!draining_.exchange(true)) Poke();
}

void ServerConnection::GoAway() {
  if (!leaving_.exchange(true)) Poke();
}

// A TLS handshake that is under way has as long as a peer that was told to go.
void ServerConnection::OnPoke() {
  if (!established() && leaving_) AlarmNoLaterThan(TimeAfter(kTimeToHear));
}

// On the strand, so that no call is between its frame and its dispatch.
void ServerConnection::AdvanceLeaving() {
  const SteadyTime now = ReadSteadyClock();
  if (!told_to_go_ && codec_ && codec_->SendGoAway()) {
    told_to_go_ = true;
    leave_at_ = now + kTimeToHear;
  }
  if (leave_at_ == kNever) leave_at_ = now + kTimeToCross;
  if (!draining_ && now < leave_at_) return AlarmNoLaterThan(leave_at_);
  if (!calls_.empty() || (codec_ && !codec_->Finish(/*hurry=*/draining_))) return;
  // A connection that is closing gives a reader only seconds.
  if (has_had_streams_ && !server_->admission().closed() && WatchBacklog() != 0) return;
  budget().StepAside(account_);
  // Lingering keeps a reset from destroying replies. A peer that has had none is not waited for.
  (has_had_calls_ || draining_) ? CloseAfterWriting() : Close({});
}

// This is what a client that has gone looks like, but so does one that has only finished sending.
// So what handlers answer is still sent. They are told, unless the protocol's clients do that.
void ServerConnection::OnEndOfInput(NoncontiguousBuffer& /*input*/) {
  if (codec_ && !codec_->ClientsHalfClose()) {
    calls_.ForEach([](ServerCall& call) {
      if (!call.replied()) call.Discourage();
    });
  } else if (has_had_streams_) {
    calls_.ForEach([](ServerCall& call) {
      if (call.AsStreaming() && !call.replied()) call.AsStreaming()->OnEndOfInput();
    });
  }
  Drain();
}

void ServerConnection::OnClosed(const Status& reason) {
  if (reason.code() == EPROTO) {
    FLARE_LOG_WARNING_EVERY_SECOND("Closing the connection from {}: {}", peer(), reason.message());
  }
  gone_ = true;
  calls_.ForEach([](ServerCall& call) {
    if (!call.replied()) call.Cancel(ServerCall::Cancellation::kCallerGone);
  });
  ReleaseHeld();
  if (codec_) {
    codec_->DropPartialRequest();
    codec_->DropParkedReplies();
  }
  budget().StepAside(account_);
  budget().Set(account_, {});
  RepayAdvances();
  server_->OnConnectionClosed(group_index_);
}

}  // namespace flare::internal
