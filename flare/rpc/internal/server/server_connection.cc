#include "flare/rpc/internal/server/server_connection.h"

#include <fmt/core.h>

#include <algorithm>
#include <chrono>

#include "flare/base/logging.h"
#include "flare/fiber/internal/sched/current.h"
#include "flare/rpc/internal/server/server_core.h"

namespace flare::internal {
namespace {

// How long a connection is still read after GoAway. A peer that was told closes it sooner; for any
// other, this only catches a request that was already on its way.
constexpr std::chrono::seconds kTimeToHear{1};
constexpr std::chrono::milliseconds kTimeToCross{100};

// Memory is charged in whole read blocks. Less than this of unsent output and unread messages is
// the normal course of things, and is not charged.
constexpr size_t kChargeUnitBytes = size_t{32} * 1024;
constexpr size_t kMinChargedBacklog = size_t{128} * 1024;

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
      active_at_(TaskStartTime()) {}

ServerConnection::~ServerConnection() {
  codec_.reset();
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
    codec_ = (*protocol)->new_server_codec(*this);
  }
  return codec_->Decode(input);
}

void ServerConnection::Dispatch(std::unique_ptr<ServerCall> call) {
  request_due_at_ = kNever;
  has_had_calls_ = true;
  has_had_streams_ |= call->AsStreaming() != nullptr;
  if (refuses_calls() && call->status().ok() && !call->method()->limits().exempt) [[unlikely]] {
    if (surplus_) {
      call->Refuse(
          Overloaded(fmt::format("the server has {} connections (max_concurrent_connections)",
                                 server_->options().max_concurrent_connections)));
    } else if (!serves_while_leaving_) {
      call->Refuse(Status(rpc::STATUS_OUT_OF_SERVICE, "the server is stopping"));
    }
  }
  if (!call->status().ok() || !call->Admit()) return call->Reply();
  if (calls_.Add(call.get())) Ref();
  Post(call.release());
}

bool ServerConnection::refuses_calls() const { return surplus_ || server_->admission().closed(); }

void ServerConnection::EndCall(ServerCall* call) {
  if (backlog_hint() >= kMinChargedBacklog) Poke();
  // Once this call is removed, another may drop the last reference. So it touches the connection
  // afterwards only with a reference of its own.
  RefPtr<ServerConnection> self;
  bool last = false;
  calls_.Remove(call, [&](bool was_last, bool was_full) {
    last = was_last;
    if (was_last || was_full) {
      self = was_last ? RefPtr<ServerConnection>::Adopt(this) : RefPtr<ServerConnection>(this);
    }
  });
  call->Release();
  if (!self) return;
  ResumeReading();
  if (last && (draining_ || leaving_)) Poke();
}

bool ServerConnection::WantsInput() {
  return !calls_.full() && backlog() < kMaxUnsentBytes && streams_.WantsInput() &&
         (!codec_ || codec_->WantsInput());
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
  if (PartialBytes(input) == 0 || draining) {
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

void ServerConnection::KeepMemoryInBounds(const NoncontiguousBuffer& input) {
  const auto parked_bytes = [&] { return codec_ ? codec_->parked_bytes() : 0; };
  const auto unread_bytes = [&] { return has_had_streams_ ? streams_.UnreadBytes() : 0; };
  size_t unsent = 0;
  size_t parked = 0;
  size_t unread = 0;
  if (backlog_hint() + parked_bytes() + unread_bytes() >= kMinChargedBacklog) {
    unsent = WatchBacklog();  // First, so that the strand runs again if any of the three falls.
    parked = parked_bytes();
    unread = unread_bytes();
  }
  // Parked replies hold no call back, as they may be waiting for that very one.
  if (unsent < kMaxUnsentBytes && !held_.empty()) ReleaseHeld();
  unsent += parked;
  while (true) {
    const size_t partial = PartialBytes(input);
    const size_t requests = unread + (partial > BufferBlock::kSmallBytes ? partial : 0);
    if (Charge(requests + unsent)) [[likely]]
      return;
    const std::string why = fmt::format(
        "{} bytes of requests and {} of unsent replies do not fit in half of max_buffered_bytes",
        requests, unsent);
    if (!codec_ || !codec_->RefusePartialRequest()) {
      Reject(why);
      if (unsent >= kMaxUnsentBytes) Close(Status(ENOBUFS, why));
      return;
    }
    FLARE_LOG_WARNING_EVERY_SECOND("Refusing a request from {}: {}", peer(), why);
  }
}

bool ServerConnection::Charge(size_t bytes) {
  bytes = (bytes + kChargeUnitBytes - 1) / kChargeUnitBytes * kChargeUnitBytes;
  if (bytes == charged_bytes_) return true;
  Quota& quota = server_->admission().transit_bytes();
  if (bytes < charged_bytes_) {
    quota.Give(group_index_, charged_bytes_ - bytes);
  } else if (!quota.Take(group_index_, bytes - charged_bytes_)) {
    return false;
  }
  charged_bytes_ = bytes;
  return true;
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
    if (WantsInput()) {  // Otherwise the delay is not the peer's, and its time starts again.
      Reject(fmt::format("a request is not complete after {} ms (request_read_timeout)",
                         options.request_read_timeout.count()));
    }
  }
  if (now >= DueAt(active_at_, options.idle_timeout)) {
    active_at_ = now;
    // Beside a unary call, parked replies may be waiting for that one and not for the peer.
    const bool peer_is_due = codec_ && (calls_.empty() || streams_.size() != 0);
    const size_t unsent = backlog() + (peer_is_due ? codec_->parked_bytes() : 0);
    if (unsent != 0 && unsent == backlog_when_active_) {
      Close(Status(ETIMEDOUT, "the peer stopped reading"));
    } else if (unsent == 0 && calls_.empty()) {
      GoAway();
    }
    backlog_when_active_ = unsent;
  }
  alarm_at_ = kNever;
  AlarmNoLaterThan(std::min(request_due_at_, DueAt(active_at_, options.idle_timeout)));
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
  Charge(0);
  server_->OnConnectionClosed(group_index_);
}

}  // namespace flare::internal
