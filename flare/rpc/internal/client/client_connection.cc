#include "flare/rpc/internal/client/client_connection.h"

#include <fmt/core.h>

#include "flare/fiber/internal/context/call_scope.h"
#include "flare/fiber/internal/sched/current.h"
#include "flare/io/internal/listener.h"
#include "flare/io/internal/tls_session.h"
#include "flare/rpc/internal/client/interrupter.h"
#include "flare/rpc/status_code.h"

namespace flare::internal {
namespace {

// Requests that the server has not yet taken. Beyond this, new calls fail at once.
constexpr size_t kMaxUnsentBytes = size_t{256} << 20;

}  // namespace

Expected<RefPtr<ClientConnection>, Status> ClientConnection::Open(const Protocol& protocol,
                                                                  const ServerAddress& server) {
  auto socket = Dial(server.endpoint);
  if (!socket) return Status(rpc::STATUS_FAIL_TO_CONNECT, socket.error().message());
  auto connection = MakeRef<ClientConnection>(protocol, std::move(*socket), server.endpoint);
  if (server.tls) connection->UseTls(std::make_unique<TlsSession>(server.tls, server.host));
  connection->Start(CurrentGroup());
  return connection;
}

ClientConnection::ClientConnection(const Protocol& protocol, StreamSocket socket, Endpoint server)
    : Connection(std::move(socket), std::move(server), Origin::kConnecting),
      protocol_(protocol),
      codec_(protocol.new_client_codec(*this)) {}

void ClientConnection::Call(ClientCall& call) {
  if (Status refusal = Register(call); !refusal.ok()) {
    call.status = std::move(refusal);
    call.never_ran = true;
    return;
  }
  WindDown();
  if (Status sent = codec_->Send(call); !sent.ok()) return Abandon(call, std::move(sent));
  // After the request, so that its cancellation cannot overtake it.
  if (call.interrupter) call.interrupter->Attach(*this, call.id);
  Await(call);
}

void ClientConnection::Await(ClientCall& call) {
  const auto cancel = [this, id = call.id] {
    Interrupt(id, Status(rpc::STATUS_CANCELLED, "the call was cancelled"));
  };
  const CancelSignal::Watch own(call.request.cancellation, cancel);
  const CancelSignal::Watch inherited(call.request.parent, cancel);
  if (call.done.WaitUntil(call.request.deadline)) return;
  const auto waited =
      std::chrono::round<std::chrono::milliseconds>(call.request.deadline - call.started);
  Abandon(call, Status(rpc::STATUS_TIMEOUT, fmt::format("no reply from {} within {} ms",
                                                        peer().ToString(), waited.count())));
  if (call.status.ok()) return;
  // Without ids, a late reply would be taken for the next call's.
  if (!protocol_.multiplexed) return Retire();
  // A request that has not left yet will arrive with its timeout as good as new.
  backlog() != 0 ? codec_->SendCancel(call.id) : codec_->OnTimedOut(call.id);
}

void ClientConnection::Interrupt(uint64_t id, const Status& why) {
  ClientCall* call = Claim(id);
  if (!call) return;
  // Without ids, a late reply would be taken for the next call's.
  protocol_.multiplexed ? codec_->SendCancel(id) : Retire();
  call->status = why;
  call->interrupted = true;
  call->done.Wake();
}

std::unique_ptr<StreamCodec> ClientConnection::OpenStream(ClientCall& call,
                                                          std::shared_ptr<Stream> stream) {
  AwaitConnection(call);
  if (!call.status.ok()) return nullptr;
  {
    const SpinGuard guard(lock_);
    call.status = refusal_;
    call.never_ran = !refusal_.ok();
    if (call.never_ran) return nullptr;
    streams_.Add(call.id, std::move(stream));
  }
  auto codec = codec_->OpenStream(call);
  if (codec) return std::move(*codec);
  call.status = codec.error();
  CloseStream(call.id);
  return nullptr;
}

// The attempt waits in the table like any other, so the same things end it.
void ClientConnection::AwaitConnection(ClientCall& call) {
  call.status = Register(call);
  call.never_ran = !call.status.ok();
  if (call.never_ran) return;
  lock_.lock();
  const bool connected = connected_;
  if (!connected) awaiting_connection_.push_back(call.id);
  lock_.unlock();
  connected ? Abandon(call, {}) : Await(call);
  call.never_ran = !call.status.ok() && !call.interrupted;
}

void ClientConnection::OnEstablished() {
  lock_.lock();
  connected_ = true;
  const std::vector<uint64_t> ids = std::move(awaiting_connection_);
  lock_.unlock();
  for (const uint64_t id : ids) {
    if (ClientCall* call = Claim(id)) call->done.Wake();
  }
}

void ClientConnection::CloseStream(uint64_t id) {
  streams_.Remove(id);
  usable_ ? ResumeReading() : Poke();
}

void ClientConnection::OnRoom() {
  for (const auto& stream : streams_.All()) stream->OnRoom();
}

Status ClientConnection::Register(ClientCall& call) {
  if (backlog() > kMaxUnsentBytes) {
    return Status(rpc::STATUS_OVERLOADED, fmt::format("{} has left over {} MiB of requests unread",
                                                      peer().ToString(), kMaxUnsentBytes >> 20));
  }
  const SpinGuard guard(lock_);
  if (refusal_.ok()) calls_.Add(&call);
  return refusal_;
}

void ClientConnection::Abandon(ClientCall& call, Status why) {
  if (Claim(call.id)) {
    call.status = std::move(why);
  } else {
    call.done.Wait();  // The strand got there first, and is about to say so.
  }
}

ClientCall* ClientConnection::Claim(uint64_t id) {
  lock_.lock();
  ClientCall* call = calls_.Remove(id);
  const bool finished = !refusal_.ok() && calls_.size() == 0;
  lock_.unlock();
  if (finished) Poke();
  return call;
}

ClientCall* ClientConnection::ClaimOnly() {
  lock_.lock();
  const uint64_t id = calls_.last_id();
  lock_.unlock();
  return Claim(id);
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
  const std::vector<ClientCall*> calls = calls_.RemoveAll();
  lock_.unlock();
  for (const auto& stream : streams_.All()) stream->End(status);
  for (ClientCall* call : calls) {
    call->status = status;
    call->never_ran = !established();
    call->done.Wake();
  }
}

}  // namespace flare::internal
