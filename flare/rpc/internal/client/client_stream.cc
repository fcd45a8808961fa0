#include "flare/rpc/internal/client/client_stream.h"

#include <mutex>
#include <utility>

#include "flare/base/internal/abandon.h"
#include "flare/base/internal/forked.h"
#include "flare/fiber/internal/sched/lifetime.h"
#include "flare/rpc/internal/call/parsed_size.h"

namespace flare::internal {
namespace {

// What is kept for a retry, beside the one message that exceeds it.
constexpr size_t kMaxKeptBytes = size_t{256} * 1024;
constexpr size_t kMinFramingBytes = 5;  // So that empty messages count too.

}  // namespace

class ClientStream::Leg final : public AttemptStream {
 public:
  Leg(ClientStream& owner, Ticket ticket, SteadyTime now)
      : AttemptStream(*owner.request_),
        attempt(*owner.request_, owner.controller_.cancellation_, now),
        owner_(owner),
        ticket_(std::move(ticket)) {}

  using Stream::ended;
  using Stream::Reject;
  using Stream::TakeMetadata;

  void Open() {
    const Protocol& protocol = ticket_.backend().protocol();
    reply_encoding_ = protocol.encoding;
    max_reply_bytes_ = ticket_.backend().options().max_reply_bytes;
    lease_ = ticket_.backend().Connect(attempt, *this);
    if (lease_.connection) codec_ = lease_.connection->OpenStream(attempt);
    if (!codec_) return End(attempt.status, attempt.never_ran);
    attached_ = true;
    Connect(codec_.get(), protocol.encoding, attempt.request.deadline);
  }

  void Put(const Payload* message, bool last) {
    if (ended()) return;
    codec_->Send(message, last);
    sent_last_ = last;
  }

  void NoteAnswer() { ticket_.NoteAnswer(attempt); }

  // Once it has ended: gives back its connection, and tells the balancing how it went. False if
  // that has been done.
  bool Close() {
    if (!ticket_) return false;
    attempt.status = status();
    attempt.never_ran = never_started();
    attempt.turned_away = turned_away();
    if (lease_.connection) {
      attempt.hung_up = !aborted() && lease_.connection->hung_up();
      lease_.connection->CloseStream(attempt.id);
      ticket_.backend().Return(lease_, attempt, sent_last_ && !aborted());
    }
    const int code = attempt.status.code();
    // That is how a stream which could go on for ever ends well.
    if (heard() && (code == rpc::STATUS_CANCELLED || code == rpc::STATUS_TIMEOUT)) {
      attempt.status = {};
    }
    attempt.cancelled = !heard() && code == rpc::STATUS_CANCELLED;
    std::exchange(ticket_, {}).Report(attempt, /*timed=*/false);
    return true;
  }

  Attempt attempt;

 private:
  bool SendLast(const google::protobuf::Message* message) override { return Send(message, true); }
  void Transmit(const Payload* message, bool last) override { owner_.Transmit(message, last); }
  Status MakeRoom(const NoncontiguousBuffer& bytes,
                  const google::protobuf::Message& message) override {
    return CheckParsedReply(bytes, reply_encoding_, message, max_reply_bytes_);
  }
  void OnAborted() override {
    if (attached_ && !InForkedChild()) codec_->Cancel();
  }

  ClientStream& owner_;
  Ticket ticket_;
  Backend::Lease lease_;  // Keeps the connection for as long as the codec.
  std::unique_ptr<StreamCodec> codec_;
  std::atomic<bool> attached_{false};  // The peer may abort the stream before it has a codec.
  bool sent_last_ = false;
  Encoding reply_encoding_ = Encoding::kBinary;
  size_t max_reply_bytes_ = 0;
};

ClientStream::ClientStream(std::shared_ptr<Channel> channel, RpcClientController* controller)
    : channel_(std::move(channel)), controller_(controller ? *controller : default_controller_) {}

ClientStream::~ClientStream() = default;

void ClientStream::Open(ClientRequest& request) {
  request_ = &request;
  RpcClientController::Outcome& outcome = controller_.outcome_ = {};
  const RuntimeHold hold;
  outcome.status =
      hold.refusal() ? Channel::Refuse(hold.refusal(), controller_) : OnOpening(*channel_);
  if (outcome.status.ok() && !controller_.GetRequestAttachment().Empty()) {
    outcome.status = Status(rpc::STATUS_NOT_SUPPORTED, "streams carry no attachment");
  }
  Ticket ticket;
  if (outcome.status.ok()) {
    ticket = call_.emplace(*channel_, request, controller_).Begin(Duration::max());
  }
  parent_ = RefPtr<CallScope>(request.parent);
  if (ticket) return AddLeg(std::move(ticket));
  AddEndedLeg(outcome.status);
  Finish();
}

void ClientStream::AddEndedLeg(const Status& why) {
  Leg* const last = legs_.emplace_back(std::make_shared<Leg>(*this, Ticket(), SteadyTime())).get();
  last->End(why);
  leg_ = last;
}

void ClientStream::AddLeg(Ticket ticket) {
  const SteadyTime now = ticket.time();
  Leg* const fresh = legs_.emplace_back(std::make_shared<Leg>(*this, std::move(ticket), now)).get();
  fresh->Open();
  controller_watch_.emplace(&controller_.cancellation_, Canceller{fresh});
  parent_watch_.emplace(parent_.get(), Canceller{fresh});
  for (const auto& [message, last] : *written_) fresh->Put(message ? &*message : nullptr, last);
  leg_ = fresh;
  std::erase_if(legs_, [&](const std::shared_ptr<Leg>& old) {
    return old.get() != fresh && old.get() != readers_leg_ && old.get() != writers_leg_;
  });
}

// A side announces a leg and then sees that it is still the current one; AddLeg replaces the
// current one and then reads the announcements. All is seq_cst, so a leg that is returned is not
// freed.
ClientStream::Leg& ClientStream::Use(std::atomic<Leg*>& announced) {
  Leg* current = leg_;
  for (; current != announced; current = leg_) announced = current;
  return *current;
}

void ClientStream::Canceller::operator()() const {
  leg->Abort(Status(rpc::STATUS_CANCELLED, "the call was cancelled"));
}

// Returns whether another leg has taken its place.
bool ClientStream::Replace(Leg& ended) {
  if (InForkedChild() || !ended.never_started()) return false;
  const RuntimeHold hold;
  const std::lock_guard lock(mutex_);
  if (&ended != &leg()) return true;
  if (!ended.Close() || !written_ || hold.refusal()) return false;
  Status why;
  if (controller_.cancellation_.cancelled() || (parent_ && parent_->cancelled())) {
    why = Status(rpc::STATUS_CANCELLED, "the call was cancelled");
  } else if (Ticket ticket = call_->retries().After(ended.attempt, ReadSteadyClock(), &why)) {
    AddLeg(std::move(ticket));
    return true;
  }
  if (!why.ok()) AddEndedLeg(why);
  return !why.ok();
}

bool ClientStream::Write(const google::protobuf::Message* message, bool last, bool compressible) {
  if (wrote_last_) return false;
  while (true) {
    Leg& tried = Use(writers_leg_);
    if (tried.Write(message, last, compressible)) break;
    if (!Replace(tried)) return false;
  }
  wrote_last_ = last;
  return true;
}

bool ClientStream::WriteBytes(const NoncontiguousBuffer& bytes, Duration patience) {
  while (true) {
    Leg& tried = Use(writers_leg_);
    if (tried.WriteBytes(bytes, patience)) return true;
    if (!Replace(tried)) return false;
  }
}

void ClientStream::Transmit(const Payload* message, bool last) {
  const std::lock_guard lock(mutex_);
  if (message && written_bytes_ > kMaxKeptBytes) written_.reset();
  if (!written_) return leg().Put(message, last);
  std::optional<Payload>& kept = written_->emplace_back(Written{{}, last}).message;
  if (message) {
    NoncontiguousBuffer bytes;
    message->AppendTo(&bytes);
    kept.emplace(std::move(bytes)).set_compressible(message->compressible());
    written_bytes_ += kept->size() + kMinFramingBytes;
  }
  leg().Put(kept ? &*kept : nullptr, last);
}

Stream::Arrival ClientStream::Receive(NoncontiguousBuffer* bytes, SteadyTime until) {
  while (true) {
    Leg& tried = Use(readers_leg_);
    const Stream::Arrival arrival = tried.Receive(bytes, until);
    if (arrival == Stream::Arrival::kEnd && Replace(tried)) continue;
    if (arrival == Stream::Arrival::kMessage && !std::exchange(answered_, true)) {
      const std::lock_guard lock(mutex_);
      written_.reset();
      tried.NoteAnswer();
    }
    return arrival;
  }
}

bool ClientStream::ReadMessage(google::protobuf::Message* message) {
  NoncontiguousBuffer bytes;
  return Receive(&bytes, kNever) == Stream::Arrival::kMessage && leg().Parse(&bytes, message);
}

bool ClientStream::Read(google::protobuf::Message* message) {
  if (ReadMessage(message)) return true;
  Finish();
  return false;
}

Status ClientStream::status() {
  // A refusal that a retry will mend is no failure of the call.
  while (true) {
    Leg& tried = Use(readers_leg_);
    if (Status status = tried.status(); status.ok() || !Replace(tried)) return status;
  }
}

void ClientStream::Reject(const Status& why) { leg().Reject(why); }

void ClientStream::CloseReader() {
  if (finished()) return;
  GiveUp(Status(rpc::STATUS_CANCELLED, "the reader was closed before the call ended"));
  Finish();
  leg().CloseReader();
}

void ClientStream::DropWriter() {
  if (wrote_last_) return;
  GiveUp(Status(rpc::STATUS_CANCELLED, "the writer was destroyed without being closed"));
}

void ClientStream::GiveUp(Status why) {
  if (InForkedChild()) return;
  if (call_) call_->retries().GiveUp();  // The other side may be waiting there, under the mutex.
  const std::lock_guard lock(mutex_);
  written_.reset();
  if (!leg().ended()) leg().Abort(std::move(why));
}

void ClientStream::Finish() {
  if (finished()) return;
  RpcClientController::Outcome& outcome = controller_.outcome_;
  if (!InForkedChild()) {
    const std::lock_guard lock(mutex_);
    leg().Close();
    if (const std::unique_ptr<ResponseMetadata> metadata = leg().TakeMetadata()) {
      if (const Status fault = controller_.KeepMetadata(*metadata); !fault.ok()) Reject(fault);
    }
  } else if (call_) {
    Abandon(legs_.back());  // Its connection is the parent's.
    call_.reset();
  }
  controller_watch_.reset();
  parent_watch_.reset();
  outcome.status = leg().status();
  outcome.received = ReadSteadyClock();
  if (call_) call_->End();
  OnFinished(&outcome.status);
  channel_.reset();
}

}  // namespace flare::internal
