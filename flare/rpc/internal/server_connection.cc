#include "flare/rpc/internal/server_connection.h"

#include "flare/base/logging.h"
#include "flare/fiber/internal/current.h"
#include "flare/rpc/internal/server_call.h"
#include "flare/rpc/internal/server_core.h"

namespace flare::internal {
namespace {

// A connection is not read while it is over any of these, so a peer cannot queue without bound.
constexpr uint64_t kMaxCalls = 1 << 17;
constexpr uint64_t kMaxRequestBytes = 32 << 20;
constexpr size_t kMaxUnsentBytes = 4 << 20;

}  // namespace

ServerConnection::ServerConnection(std::shared_ptr<ServerCore> server, UniqueFd fd, Endpoint peer)
    : Connection(std::move(fd), std::move(peer), Origin::kAccepted), server_(std::move(server)) {}

ServerConnection::~ServerConnection() {
  codec_.reset();
  server_->OnConnectionDestroyed();
}

void ServerConnection::OnInput(NoncontiguousBuffer& input) {
  if (draining_.load(std::memory_order_relaxed)) return input.Clear();
  received_at_ = TaskStartTime();
  const Status status = Decode(input);
  if (status.ok()) return;
  FLARE_LOG_WARNING_EVERY_SECOND("Closing the connection from {}: {}", peer(), status.message());
  input.Clear();
  Drain();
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
  if (!call->status().ok()) return call->Reply();
  call->request_bytes_ = call->request().ByteSize() + call->request_attachment().ByteSize();
  if (in_flight_.fetch_add(call->request_bytes_ << kCallBits | 1) == 0) Ref();
  Post(call.release());
}

void ServerConnection::OnCallEnded(size_t request_bytes) {
  const uint64_t weight = request_bytes << kCallBits | 1;
  // Once the count is down, another call may drop the last reference. So a call that others may
  // outlast must not touch the connection afterwards, unless it has taken a reference of its own.
  uint64_t before = in_flight_.load(std::memory_order_relaxed);
  while (before != weight && (before & kCallMask) < kMaxCalls &&
         before >> kCallBits < kMaxRequestBytes) {
    if (in_flight_.compare_exchange_weak(before, before - weight)) return;
  }
  const RefPtr<ServerConnection> self(this);
  const bool last = in_flight_.fetch_sub(weight) == weight;
  ResumeReading();
  if (!last) return;
  if (draining_) Poke();
  Unref();
}

bool ServerConnection::WantsInput() {
  const uint64_t in_flight = in_flight_.load();
  return (in_flight & kCallMask) < kMaxCalls && in_flight >> kCallBits < kMaxRequestBytes &&
         backlog() < kMaxUnsentBytes && (!codec_ || codec_->WantsInput());
}

void ServerConnection::Drain() {
  draining_ = true;
  Poke();
}

// On the strand, so that no call is between its frame and its dispatch.
void ServerConnection::OnPoke() {
  if (draining_ && in_flight_.load() == 0) CloseAfterWriting();
}

void ServerConnection::OnEndOfInput(NoncontiguousBuffer& /*input*/) { Drain(); }

void ServerConnection::OnClosed(const Status& /*reason*/) { server_->Forget(this); }

}  // namespace flare::internal
