#include "flare/io/internal/connection.h"

#include <sys/epoll.h>

#include <algorithm>
#include <chrono>

#include "flare/base/internal/system_calls.h"
#include "flare/fiber/internal/sched/current.h"
#include "flare/fiber/internal/sched/group.h"
#include "flare/io/internal/socket.h"
#include "flare/io/internal/tls_session.h"

namespace flare::internal {
namespace {

constexpr uint32_t kReadEvents = EPOLLIN | EPOLLRDHUP;
constexpr size_t kMinReadBytes = 4096;
constexpr size_t kRoomBytes = size_t{128} * 1024;  // Two full writes.
constexpr std::chrono::seconds kConnectTimeout{5};
constexpr std::chrono::seconds kTlsConnectTimeout{10};    // With the handshake.
constexpr std::chrono::seconds kStalledWriteTimeout{10};  // While closing.
constexpr std::chrono::seconds kLinger{1};
constexpr int kMaxLingers = 10;  // In a row, while the peer is still sending or receiving.

Status ErrnoStatus(int error) { return Status(error, ErrnoText(error)); }
Status RuntimeIsStopping() { return Status(ESHUTDOWN, "the runtime is stopping"); }

}  // namespace

Connection::Connection(StreamSocket socket, Endpoint peer, Origin origin)
    : socket_(std::move(socket)),
      peer_(std::move(peer)),
      origin_(origin),
      outbox_(/*blocked=*/origin == Origin::kConnecting),
      watches_writable_(origin == Origin::kConnecting),
      established_(origin == Origin::kAccepted) {}

Connection::~Connection() = default;

void Connection::Start(Group& group) {
  Ref();
  group_ = &group;
  registration_ = group.poller().Add(this);
  if (!established_) SetAlarm(TimeAfter(tls_ ? kTlsConnectTimeout : kConnectTimeout));
  const uint32_t events = established_ ? kReadEvents : kReadEvents | EPOLLOUT;
  if (const int error = socket_.Watch(registration_, events)) {
    Close(error == ESHUTDOWN ? RuntimeIsStopping() : ErrnoStatus(error));
  }
}

void Connection::Close(Status reason) {
  const SpinGuard guard(reason_lock_);
  if (std::exchange(closed_, true)) return;
  reason_ = std::move(reason);
  registration_.Raise(kClose);
}

void Connection::Abort(Status reason) {
  aborted_ = true;
  Close(std::move(reason));
}

// This sets the flag and then asks again; WriteAll lowers the backlog and then reads the flag.
bool Connection::HasRoom() {
  if (backlog_hint() < kRoomBytes) return true;
  room_wanted_ = true;
  return backlog() < kRoomBytes;
}

void Connection::AllowPauses() {
  if (!std::exchange(allows_pauses_, true)) TolerateClosedWindow(socket_.fd());
}

uint64_t Connection::DeliveredBytes() {
  const uint64_t written = outbox_.written_bytes();
  return written - std::min<uint64_t>(written, UndeliveredBytes(socket_.fd()));
}

bool Connection::HasUndelivered() const { return UndeliveredBytes(socket_.fd()) != 0; }

void Connection::CloseAfterWriting() {
  if (!closing_.exchange(true)) Raise(kCloseAfterWriting);
}

// The scheduler stays until every connection is closed, which the lock puts off.
void Connection::Raise(uint32_t events) {
  const SpinGuard guard(reason_lock_);
  if (!closed_) registration_.Raise(events);
}

void Connection::SetAlarm(SteadyTime time) {
  if (time == kNever) {
    Cancel();
  } else {
    Arm(time, *group_);
  }
}

void Connection::OnExpired() { registration_.Raise(kAlarm); }

void Connection::OnEvents(uint32_t events) {
  if (events & kShutdown) Close(RuntimeIsStopping());
  if (events & (kClose | kShutdown)) return TearDown();
  if (established_ || FinishConnecting(events)) HandleEvents(events);
}

bool Connection::FinishConnecting(uint32_t events) {
  if (events & kCloseAfterWriting) Close({});
  if (events & kPoke) OnPoke();
  if (tls_ && tls_->transport_is_up) {
    AdvanceHandshake(events);
    return false;
  }
  if (!(events & (EPOLLOUT | EPOLLERR | EPOLLHUP))) {
    if (events & kAlarm) Close(ErrnoStatus(ETIMEDOUT));
    return false;
  }
  if (const int error = socket_.TakeError()) {
    Close(ErrnoStatus(error));
    return false;
  }
  if (tls_) {
    tls_->transport_is_up = true;
    AdvanceHandshake(events);
    return false;
  }
  SetAlarm(kNever);
  established_ = true;
  OnEstablished();
  return true;
}

void Connection::NoteSocketEvents(uint32_t events) {
  constexpr uint32_t kBroken = EPOLLERR | EPOLLHUP;
  // Data and the end of the stream can come as one event, and no other follows.
  peer_closed_ |= (events & (EPOLLRDHUP | kBroken)) != 0;
  broken_ |= (events & kBroken) != 0;
  readable_ |= (events & (kReadEvents | kBroken)) != 0;
}

void Connection::HandleEvents(uint32_t events) {
  if (events & EPOLLOUT) Perform(outbox_.OnWritable());
  NoteSocketEvents(events);

  if (events & kPoke) OnPoke();
  if (events & kRoom) OnRoom();
  OfferDeferredInput();
  if (readable_ && !input_ended_ && (closing_ || (!input_deferred_ && MayRead()))) Read();
  OfferDeferredInput();
  // A client that has paused still wants the rest of what its server sent.
  if (broken_ && (!readable_ || input_ended_ || (paused_ && origin_ == Origin::kAccepted))) {
    Close(phase_ == Phase::kLingering ? Status() : ErrnoStatus(ECONNRESET));
  }

  if (closing_) {
    AdvanceClosing(events & kAlarm);
    return;
  }
  if (events & kAlarm) OnAlarm();
  OnTurnEnd(input_);
}

// This sets the flag and then asks again; ResumeReading's caller changes the answer and then reads
// the flag. So one of the two sees the other.
bool Connection::MayRead() {
  if (WantsInput()) return true;
  input_age_.Forget();
  paused_ = true;
  return WantsInput();
}

void Connection::OfferDeferredInput() {
  while (input_deferred_ && !closing_ && MayRead()) {
    input_deferred_ = false;
    received_at_ = TaskStartTime();
    OnInput(input_);
  }
}

// One read for each turn, so that a flooding peer waits behind the calls that it has sent.
void Connection::Read() {
  tls_ ? ReadTls() : ReadPlain();
  if (readable_) registration_.Raise(EPOLLIN);
}

void Connection::ReadPlain() {
  const size_t expected = expects_bulk_ ? BufferBlock::kLargeBytes : input_.ByteSize();
  const ssize_t got = Receive(input_, expected);
  if (got == 0) {
    EndInput();
  } else if (got > 0) {
    closing_ ? input_.Clear() : OfferInput();
  }
}

// Returns what recv did. An error that will last closes the connection.
ssize_t Connection::Receive(NoncontiguousBuffer& into, size_t expected) {
  const std::span<char> space = into.Reserve(kMinReadBytes, expected);
  int error = 0;
  const ssize_t got = socket_.Receive(space, &error);
  into.Commit(got < 0 ? 0 : got);
  received_bytes_ += got < 0 ? 0 : got;
  if (phase_ == Phase::kLingering && got > 0) heard_while_closing_ = true;

  // A short read has emptied the socket, and more data will raise an event.
  readable_ =
      error == EINTR || (got > 0 && (peer_closed_ || static_cast<size_t>(got) == space.size()));
  received_at_ = input_age_.OnRead(socket_.fd(), got < 0 ? 0 : got, !readable_, TaskStartTime());
  if (got < 0 && error != EAGAIN && error != EINTR) Close(ErrnoStatus(error));
  return got;
}

void Connection::OfferInput() {
  // A few bytes move out of the read block, which is then neither pinned nor cold next time.
  if (input_.ByteSize() <= BufferBlock::kSmallBytes) {
    NoncontiguousBuffer copy;
    for (const std::string_view slice : input_) copy.Append(slice);
    input_ = std::move(copy);
  }
  OnInput(input_);
}

void Connection::EndInput() {
  input_ended_ = true;
  if (!closing_) OnEndOfInput(input_);
}

void Connection::AdvanceClosing(bool alarm) {
  if (phase_ == Phase::kLingering) {
    if (input_ended_) return Close({});
    if (!alarm) return;
    const bool undelivered = HasUndelivered();
    if (undelivered && allows_pauses_) return SetAlarm(TimeAfter(kLinger));
    const bool busy = std::exchange(heard_while_closing_, false) || undelivered;
    busy && ++lingers_ < kMaxLingers ? SetAlarm(TimeAfter(kLinger)) : Close({});
    return;
  }
  Flush();
  const size_t backlog = outbox_.backlog();
  if (backlog == 0) {
    phase_ = Phase::kLingering;
    if (tls_) EndTls();
    socket_.ShutDownWriting();
    input_ended_ ? Close({}) : SetAlarm(TimeAfter(kLinger));
  } else if (phase_ == Phase::kOpen || (alarm && backlog < backlog_at_alarm_)) {
    phase_ = Phase::kFinishingWrites;
    backlog_at_alarm_ = backlog;
    SetAlarm(TimeAfter(kStalledWriteTimeout));
  } else if (alarm) {
    Close(Status(ETIMEDOUT, "the peer stopped reading"));
  }
}

void Connection::TearDown() {
  reason_lock_.lock();  // Outwaits the Close that led here.
  reason_lock_.unlock();
  Cancel();
  registration_.Remove(socket_.fd());
  if (aborted_) socket_.Reset();
  if (outbox_.Close()) {
    if (tls_) EndTls();
    socket_ = {};
  }
  input_.Clear();
  OnClosed(reason_);
  Unref();
}

bool Connection::Write(NoncontiguousBuffer bytes, std::span<const Loan> loans) {
  size_t size = bytes.ByteSize();
  for (const Loan& loan : loans) size += loan.bytes.size();
  NoncontiguousBuffer batch;
  const bool seized = !loans.empty() && !tls_ && outbox_.Seize(size, &batch);

  bool flowing = seized;
  size_t cut = 0;
  for (auto [offset, lent] : loans) {
    batch.Append(bytes.Cut(offset - std::exchange(cut, offset)));
    if (flowing) socket_.Send(batch, lent);  // WriteAll meets any error again.
    flowing &= lent.empty();
    batch.Append(lent);
  }
  batch.Append(std::move(bytes));
  if (!seized) return Write(std::move(batch));
  WriteAll(std::move(batch));
  return true;
}

bool Connection::Perform(Outbox::Duty duty) {
  if (duty == Outbox::Duty::kCork) {
    Ref();
    if (!PostAfterBatch(this)) Run();
  } else if (duty == Outbox::Duty::kWrite) {
    WriteAll();
  }
  return duty != Outbox::Duty::kRefused;
}

void Connection::Run() {
  if (outbox_.Uncork() == Outbox::Duty::kWrite) WriteAll();
  Unref();
}

// `batch` goes before all that waits.
void Connection::WriteAll(NoncontiguousBuffer batch) {
  int error = 0;
  Outbox::Next next;
  while ((next = outbox_.Take(batch, error != 0)) == Outbox::Next::kWrite) {
    error = tls_ ? WriteSomeTls(batch) : socket_.Send(batch);
    // Asked for only now, since a Unix socket reports it whenever the peer reads.
    if (error == EAGAIN && !std::exchange(watches_writable_, true)) {
      socket_.Rewatch(registration_, kReadEvents | EPOLLOUT);
    } else if (error != 0 && error != EAGAIN) {
      Raise(EPOLLERR);  // The strand first reads what the peer sent before it went.
    }
  }
  if (next == Outbox::Next::kClosed) {
    socket_ = {};
  } else {
    if (next == Outbox::Next::kDrained && closing_) Raise(kDrained);
    if (room_wanted_.load() && room_wanted_.exchange(false)) Raise(kRoom);
    ResumeReading();
  }
}

}  // namespace flare::internal
