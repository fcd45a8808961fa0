#include "flare/rpc/internal/client/client_connection.h"

#include <fmt/core.h>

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

// Requests that the server has not yet taken. Beyond this, new calls fail at once.
constexpr size_t kMaxUnsentBytes = size_t{256} << 20;

// Where replies come in order: how many may be owed to calls that were given up.
constexpr size_t kMaxForsaken = 1024;

bool Refuse(Attempt& attempt, const Status& why) {
  attempt.status = why;
  attempt.never_ran = true;
  return false;
}

}  // namespace

RefPtr<ClientConnection> ClientConnection::Open(const Protocol& protocol,
                                                const ServerAddress& server,
                                                const ConnectionOptions& options,
                                                Attempt& attempt) {
  auto socket = Dial(server.endpoint, server.fallbacks);
  if (!socket) {
    Refuse(attempt, Status(rpc::STATUS_FAIL_TO_CONNECT, socket.error().message()));
    return nullptr;
  }
  auto connection =
      MakeRef<ClientConnection>(protocol, std::move(*socket), server.endpoint, options);
  if (server.tls) connection->UseTls(std::make_unique<TlsSession>(server.tls, server.host));
  connection->Start(CurrentGroup());
  return connection;
}

ClientConnection::ClientConnection(const Protocol& protocol, StreamSocket socket, Endpoint server,
                                   const ConnectionOptions& options)
    : Connection(std::move(socket), std::move(server), Origin::kConnecting),
      protocol_(protocol),
      options_(options),
      codec_(protocol.new_client_codec(*this)) {}

void ClientConnection::Call(Attempt& attempt) {
  if (!Register(attempt)) return;
  WindDown();
  Status sent =
      protocol_.replies == Replies::kInOrder ? SendInOrder(attempt) : codec_->Send(attempt);
  sent.ok() ? Await(attempt) : Abandon(attempt, std::move(sent));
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
  if (attempt.done.WaitUntil(attempt.request.deadline)) return;
  const auto waited =
      std::chrono::round<std::chrono::milliseconds>(attempt.request.deadline - attempt.started);
  Abandon(attempt, Status(rpc::STATUS_TIMEOUT, fmt::format("no reply from {} within {} ms",
                                                           peer().ToString(), waited.count())));
  // A request that has not left yet will arrive with its timeout as good as new.
  if (!attempt.status.ok()) Forsake(attempt.id, /*timed_out=*/backlog() == 0);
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
  switch (protocol_.replies) {
    case Replies::kById:
      return timed_out ? codec_->OnTimedOut(id) : codec_->SendCancel(id);
    case Replies::kInOrder:
      if (const SpinGuard guard(lock_); unanswered_.size() <= calls_.size() + kMaxForsaken) return;
      return Retire();
    case Replies::kOneAtATime:
      return Retire();
  }
}

std::unique_ptr<StreamCodec> ClientConnection::OpenStream(Attempt& attempt,
                                                          std::shared_ptr<AttemptStream> stream) {
  {
    const SpinGuard guard(lock_);
    attempt.status = refusal_;
    attempt.never_ran = !refusal_.ok();
    if (attempt.never_ran) return nullptr;
    streams_.Add(attempt.id = calls_.NewId(), std::move(stream));
  }
  auto codec = codec_->OpenStream(attempt);
  if (codec) return std::move(*codec);
  attempt.status = codec.error();
  CloseStream(attempt.id);
  return nullptr;
}

void ClientConnection::CloseStream(uint64_t id) {
  streams_.Remove(id);
  usable_ ? ResumeReading() : Poke();
}

void ClientConnection::OnEstablished() {
  connected_ = true;
  OnRoom();
}

void ClientConnection::OnRoom() {
  for (const auto& stream : streams_.All()) stream->OnRoom();
}

bool ClientConnection::Register(Attempt& attempt) {
  if (backlog() > kMaxUnsentBytes) {
    return Refuse(attempt, Status(rpc::STATUS_OVERLOADED,
                                  fmt::format("{} has left over {} MiB of requests unread",
                                              peer().ToString(), kMaxUnsentBytes >> 20)));
  }
  const SpinGuard guard(lock_);
  if (!refusal_.ok()) return Refuse(attempt, refusal_);
  calls_.Add(&attempt);
  return true;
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
  const bool finished = !refusal_.ok() && calls_.size() == 0;
  lock_.unlock();
  if (finished) Poke();
  return attempt;
}

Attempt* ClientConnection::ClaimNext() {
  const bool in_order = protocol_.replies == Replies::kInOrder;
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

void ClientConnection::TurnAway(uint64_t id, Status why) {
  if (Attempt* attempt = Claim(id)) {
    attempt->status = std::move(why);
    attempt->never_ran = attempt->turned_away = true;
    attempt->done.Wake();
  } else if (const std::shared_ptr<Stream> stream = streams_.Find(id)) {
    static_cast<AttemptStream&>(*stream).TurnAway(std::move(why));
  }
}

void ClientConnection::SetCapacity(size_t calls) {
  const SpinGuard guard(lock_);
  capacity_ = calls;
}

void ClientConnection::SetCodecAlarm(SteadyTime time) { SetAlarm(time); }

size_t ClientConnection::load() {
  const SpinGuard guard(lock_);
  return calls_.size() + streams_.size();
}

void ClientConnection::Retire() {
  if (!usable_.exchange(false)) return;
  Status refusal(rpc::STATUS_IO_ERROR,
                 fmt::format("the connection to {} is closing", peer().ToString()));
  {
    const SpinGuard guard(lock_);
    if (refusal_.ok()) refusal_ = std::move(refusal);
  }
  Poke();
}

void ClientConnection::OnPoke() {
  lock_.lock();
  const bool finished = !refusal_.ok() && calls_.size() == 0 && streams_.size() == 0;
  lock_.unlock();
  if (finished) Close({});
}

void ClientConnection::OnInput(NoncontiguousBuffer& input) {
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
  const std::string server = peer().ToString();
  const Status status =
      established() ? Status(rpc::STATUS_IO_ERROR,
                             fmt::format("lost the connection to {}: {}", server, reason.message()))
                    : Status(rpc::STATUS_FAIL_TO_CONNECT,
                             fmt::format("cannot connect to {}: {}", server, reason.message()));
  usable_ = false;
  if (established()) codec_->OnClosed();
  lock_.lock();
  refusal_ = status;
  const std::vector<Attempt*> calls = calls_.RemoveAll();
  lock_.unlock();
  for (const auto& stream : streams_.All()) stream->End(status, !established());
  for (Attempt* attempt : calls) {
    attempt->status = status;
    attempt->never_ran = !established();
    attempt->done.Wake();
  }
}

}  // namespace flare::internal
