#include "flare/rpc/internal/client/client_connection.h"

#include <fmt/core.h>

#include <algorithm>
#include <cerrno>
#include <mutex>
#include <utility>
#include <vector>

#include "flare/fiber/internal/context/call_scope.h"
#include "flare/fiber/internal/sched/current.h"
#include "flare/io/internal/listener.h"
#include "flare/io/internal/tls_session.h"
#include "flare/rpc/status_code.h"

namespace flare::internal {
namespace {

// Where replies come in order: how many may be owed to calls that were given up.
constexpr size_t kMaxForsaken = 1024;

// How much sooner than its server a client closes an idle connection: time for a request to travel.
constexpr Duration kIdleMargin = std::chrono::seconds(1);

// Shorter than the default timeout, and long enough for a new connection to cost next to nothing.
constexpr Duration kMaxSilence = std::chrono::seconds(1);

// How long a probe waits for its connect. Less would keep a distant server out for good.
constexpr Duration kMinPatience = std::chrono::milliseconds(500);

Duration IdleTimeoutOr(const ConnectionOptions& options, Duration usual) {
  return options.idle_timeout > Duration::zero() ? options.idle_timeout : usual;
}

}  // namespace

RefPtr<ClientConnection> ClientConnection::Open(const Protocol& protocol,
                                                const ServerAddress& server,
                                                const ConnectionOptions& options, Attempt& attempt,
                                                AttemptStream* stream) {
  auto socket = Dial(server.endpoint, server.fallbacks);
  if (!socket) {
    attempt.status = Status(rpc::STATUS_FAIL_TO_CONNECT, socket.error().message());
    attempt.never_ran = true;
    return nullptr;
  }
  auto connection =
      MakeRef<ClientConnection>(protocol, std::move(*socket), server.endpoint, options);
  if (server.tls) connection->UseTls(std::make_unique<TlsSession>(server.tls, server.host));
  connection->AdmitToQueue(attempt, stream);  // Before it can close.
  connection->Start(CurrentGroup());
  return connection;
}

ClientConnection::ClientConnection(const Protocol& protocol, StreamSocket socket, Endpoint server,
                                   const ConnectionOptions& options)
    : Connection(std::move(socket), std::move(server), Origin::kConnecting),
      protocol_(protocol),
      options_(options),
      replies_(protocol.replies == Replies::kByIdOnceProven ? Replies::kOneAtATime
                                                            : protocol.replies),
      idle_timeout_(IdleTimeoutOr(options, protocol.idle_timeout)),
      codec_(protocol.new_client_codec(*this)) {}

bool ClientConnection::List(Attempt& attempt, AttemptStream* stream, bool may_queue) {
  const SpinGuard guard(lock_);
  if (!usable() || (calls_.size() + stream_count_ >= capacity_ && !may_queue)) return false;
  if (stream) {
    ++stream_count_;
    streams_.Add(attempt.id = calls_.NewId(), stream->shared_from_this());
  } else {
    calls_.Add(&attempt);
  }
  return true;
}

bool ClientConnection::Send(Attempt& attempt) {
  WindDown();
  Status sent = replies() == Replies::kInOrder ? SendInOrder(attempt) : codec_->Send(attempt);
  if (sent.ok()) return true;
  Abandon(attempt, std::move(sent));
  return false;
}

// The id is listed first, as the reply may come before Send returns.
Status ClientConnection::SendInOrder(const Attempt& attempt) {
  const std::lock_guard sending(send_mutex_);
  lock_.lock();
  unanswered_.push_back(attempt.id);
  lock_.unlock();
  Status sent = codec_->Send(attempt);
  if (sent.ok()) return sent;
  const SpinGuard guard(lock_);
  if (!unanswered_.empty()) unanswered_.pop_back();
  return sent;
}

// It watches only once the request is written, so that a cancellation cannot overtake that.
void ClientConnection::Await(Attempt& attempt) {
  const auto cancel = [this, id = attempt.id] { Cancel(id); };
  const CancelSignal::Watch own(attempt.cancellation, cancel);
  const CancelSignal::Watch inherited(attempt.request.parent, cancel);
  if (attempt.probes && AwaitConnect(attempt)) return;
  if (attempt.done.WaitUntil(attempt.request.deadline)) return;
  const auto waited =
      std::chrono::round<std::chrono::milliseconds>(attempt.request.deadline - attempt.started);
  Abandon(attempt, Status(rpc::STATUS_TIMEOUT, fmt::format("no reply from {} within {} ms",
                                                           peer().ToString(), waited.count())));
  if (attempt.status.ok()) return;
  // A request that has not left yet will arrive with its timeout as good as new.
  Forsake(attempt.id, /*timed_out=*/backlog() == 0);
  NoteSilence(attempt);
}

// A host that is down does not refuse, and each probe would cost a call. So the connect fails while
// that has time left for another server. Returns whether the attempt has ended.
bool ClientConnection::AwaitConnect(Attempt& probe) {
  const SteadyTime deadline = probe.request.deadline;
  const Duration patience = std::max((deadline - probe.sent) / 2, kMinPatience);
  if (probe.sent + patience >= deadline) return false;
  if (probe.done.WaitUntil(probe.sent + patience)) return true;
  if (!connected_) Close(Status(ETIMEDOUT, "it is still silent"));
  return false;
}

void ClientConnection::NoteSilence(const Attempt& timed_out) {
  const SteadyTime heard_at = heard_at_.load(std::memory_order_relaxed);
  if (!connected_ || heard_at >= timed_out.sent) return;  // A connect has its own limit.
  lock_.lock();
  if (owed_since_ <= heard_at) owed_since_ = timed_out.sent;
  const Duration silence = timed_out.request.deadline - owed_since_;
  lock_.unlock();
  if (silence >= kMaxSilence) Retire();
}

void ClientConnection::Cancel(uint64_t id) {
  Attempt* attempt = Claim(id);
  if (!attempt) return;
  Forsake(id, /*timed_out=*/false);
  attempt->status = Status(rpc::STATUS_CANCELLED, "the call was cancelled");
  attempt->cancelled = true;
  attempt->done.Wake();
}

// Nobody waits for that reply any more, and it must not be taken for another's.
void ClientConnection::Forsake(uint64_t id, bool timed_out) {
  switch (replies()) {
    case Replies::kById:
      return timed_out ? codec_->OnTimedOut(id) : codec_->SendCancel(id);
    case Replies::kInOrder:
      if (const SpinGuard guard(lock_); unanswered_.size() <= calls_.size() + kMaxForsaken) return;
      return Retire();
    case Replies::kOneAtATime:
    case Replies::kByIdOnceProven:
      return Retire();
  }
}

std::unique_ptr<StreamCodec> ClientConnection::OpenStream(Attempt& attempt) {
  auto codec = codec_->OpenStream(attempt);
  if (codec) return std::move(*codec);
  attempt.status = codec.error();
  return nullptr;
}

void ClientConnection::CloseStream(uint64_t id) {
  streams_.Remove(id);
  lock_.lock();
  --stream_count_;
  lock_.unlock();
  usable_ ? ResumeReading() : Poke();
}

void ClientConnection::OnEstablished() {
  connected_ = true;
  idle_check_at_ = TimeAfter(idle_timeout_);
  ResetAlarm();
  OnRoom();
}

void ClientConnection::OnRoom() {
  for (const auto& stream : streams_.All()) stream->OnRoom();
}

void ClientConnection::Abandon(Attempt& attempt, Status why) {
  if (Claim(attempt.id)) {
    attempt.status = std::move(why);
  } else {
    attempt.done.Wait();  // The strand got there first, and is about to say so.
  }
}

Attempt* ClientConnection::Claim(uint64_t id) {
  lock_.lock();
  Attempt* attempt = calls_.Remove(id);
  const bool finished = !usable() && calls_.size() == 0;
  lock_.unlock();
  if (finished) Poke();
  return attempt;
}

Attempt* ClientConnection::ClaimNext() {
  const bool in_order = replies() == Replies::kInOrder;
  lock_.lock();
  uint64_t id = in_order ? 0 : calls_.last_id();
  if (!unanswered_.empty()) {
    id = unanswered_.front();
    unanswered_.pop_front();
  }
  lock_.unlock();
  if (id != 0 || !in_order) return Claim(id);
  Retire();
  Close(Status(rpc::STATUS_MALFORMED_DATA, "it sent a reply that nothing asked for"));
  return nullptr;
}

uint64_t ClientConnection::last_id() {
  const SpinGuard guard(lock_);
  return calls_.last_id();
}

void ClientConnection::Fail(uint64_t id, Status why) {
  if (Attempt* attempt = Claim(id)) {
    attempt->status = std::move(why);
    attempt->done.Wake();
  } else if (const std::shared_ptr<Stream> stream = streams_.Find(id)) {
    stream->End(std::move(why));
  }
}

void ClientConnection::TurnAway(uint64_t id, Status why) {
  if (Attempt* attempt = Claim(id)) {
    attempt->status = std::move(why);
    attempt->never_ran = attempt->turned_away = true;
    attempt->hung_up = hung_up_;
    attempt->done.Wake();
  } else if (const std::shared_ptr<Stream> stream = streams_.Find(id)) {
    static_cast<AttemptStream&>(*stream).TurnAway(std::move(why));
  }
}

void ClientConnection::NoteSentCalls(std::vector<uint64_t> ids) {
  std::ranges::sort(sent_calls_.emplace(std::move(ids)));
}

void ClientConnection::SetCapacity(size_t calls) {
  const SpinGuard guard(lock_);
  capacity_ = calls;
}

void ClientConnection::SetCodecAlarm(SteadyTime time) {
  codec_alarm_at_ = time;
  ResetAlarm();
}

void ClientConnection::NoteServersIdleTimeout(Duration timeout) {
  idle_timeout_ = std::min(IdleTimeoutOr(options_, kUsualIdleTimeout),
                           timeout - std::min(timeout / 2, kIdleMargin));
  if (idle_timeout_ <= Duration::zero()) return Retire();
  const SteadyTime expiry = TimeAfter(idle_timeout_, received_at());
  if (expiry >= idle_check_at_) return;
  idle_check_at_ = expiry;
  ResetAlarm();
}

// Until it is established, the alarm is that of the connect.
void ClientConnection::ResetAlarm() {
  if (established()) SetAlarm(std::min(idle_check_at_, codec_alarm_at_));
}

void ClientConnection::OnAlarm() {
  const SteadyTime now = ReadSteadyClock();
  if (now >= idle_check_at_) ExpireIfIdle(now);
  if (now >= codec_alarm_at_) {
    codec_alarm_at_ = kNever;
    codec_->OnAlarm();
  }
  ResetAlarm();
}

void ClientConnection::ExpireIfIdle(SteadyTime now) {
  idle_check_at_ = usable() ? TimeAfter(idle_timeout_, received_at()) : kNever;
  if (now < idle_check_at_) return;
  if (load() == 0) Retire();
  idle_check_at_ = TimeAfter(idle_timeout_, now);
}

size_t ClientConnection::load() {
  const SpinGuard guard(lock_);
  return calls_.size() + stream_count_;
}

// List looks at the flag under the lock, so OnPoke sees every call that was not refused.
void ClientConnection::Retire() {
  if (usable_.exchange(false)) Poke();
}

void ClientConnection::OnPoke() {
  if (!usable_ && load() == 0) Close({});
}

void ClientConnection::OnInput(NoncontiguousBuffer& input) {
  heard_at_.store(received_at(), std::memory_order_relaxed);
  if (!shared()) last_heard_id_ = last_id();
  Status status = codec_->Decode(input);
  if (status.ok()) return;
  usable_ = false;
  input.Clear();
  Close(std::move(status));
}

void ClientConnection::OnEndOfInput(NoncontiguousBuffer& /*input*/) {
  usable_ = false;
  codec_->OnEndOfInput();
  Close(Status(ECONNRESET, "the server closed it"));
}

void ClientConnection::OnClosed(const Status& reason) {
  const bool reached = established() && !greeting_;
  const std::string server = peer().ToString();
  const Status status =
      reached ? Status(rpc::STATUS_IO_ERROR,
                       fmt::format("lost the connection to {}: {}", server, reason.message()))
              : Status(rpc::STATUS_FAIL_TO_CONNECT,
                       fmt::format("cannot connect to {}: {}", server, reason.message()));
  usable_ = false;
  hung_up_ = reached && heard_at_.load(std::memory_order_relaxed) == SteadyTime();
  if (reached) codec_->OnClosed();
  lock_.lock();
  const std::vector<Attempt*> calls = calls_.RemoveAll();
  // It was used again, and nothing came back: the server may have closed it for being idle.
  const bool idle_close = !shared() && last_heard_id_ != 0 && last_heard_id_ != calls_.last_id();
  lock_.unlock();
  // A stream keeps its first outcome, so those that the next loop turns away were not sent.
  for (const uint64_t id : sent_calls_.value_or(std::vector<uint64_t>())) {
    if (const std::shared_ptr<Stream> stream = streams_.Find(id)) stream->End(status);
  }
  for (const auto& listed : streams_.All()) {
    auto& stream = static_cast<AttemptStream&>(*listed);
    const bool turned_away = sent_calls_ || (idle_close && stream.repeatable());
    turned_away ? stream.TurnAway(status) : stream.End(status, !reached);
  }
  for (Attempt* attempt : calls) {
    attempt->status = status;
    attempt->hung_up = hung_up_;
    attempt->turned_away = sent_calls_ ? !std::ranges::binary_search(*sent_calls_, attempt->id)
                                       : idle_close && attempt->request.repeatable();
    attempt->never_ran = !reached || attempt->turned_away;
    attempt->done.Wake();
  }
}

}  // namespace flare::internal
