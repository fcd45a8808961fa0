// What a Connection does differently under TLS.
//
// The outbox holds plain bytes, and stays blocked until the handshake is over, so that until then
// the strand alone writes to the socket. Each step of the handshake runs on a fiber: it takes far
// longer than a strand may, and the monitor hands on the work behind a fiber that is slow.
#include <sys/epoll.h>

#include <cerrno>
#include <utility>

#include "flare/fiber/fiber.h"
#include "flare/fiber/internal/sched/callable_profile.h"
#include "flare/io/internal/connection.h"
#include "flare/io/internal/tls_session.h"

namespace flare::internal {

void Connection::UseTls(std::unique_ptr<TlsSession> session) {
  tls_ = std::move(session);
  if (!tls_->is_server()) tls_->SetServerAddress(peer_);
  outbox_.Block();
  watches_writable_ = true;
  established_ = false;
}

void Connection::AdvanceHandshake(uint32_t events) {
  NoteSocketEvents(events);
  if (events & kAlarm) return Close(Status(ETIMEDOUT, "the TLS handshake timed out"));
  if (events & kHandshakeStepped) tls_->stepping = false;
  if (tls_->stepping) return;

  int error = 0;  // Any but EAGAIN shows again when the socket is read.
  while (error == 0 && !tls_->outgoing().Empty()) error = socket_.Send(tls_->outgoing());
  if (tls_->stage() == TlsSession::Stage::kFailed) return Close(tls_->handshake_failure());
  if (error == EAGAIN) return;
  if (tls_->stage() == TlsSession::Stage::kOpen) {
    tls_->outgoing().Clear();
    SetAlarm(kNever);
    established_ = true;
    OnEstablished();
    return HandleEvents(EPOLLIN | EPOLLOUT);
  }
  if (tls_->stage() == TlsSession::Stage::kNew && !tls_->is_server()) return StartHandshakeStep();
  if (!readable_) return;

  const ssize_t got = Receive(tls_->incoming(), 0);
  if (got > 0) return StartHandshakeStep();
  if (got == 0) {
    Close(Status(ECONNRESET, "the peer closed it during the TLS handshake; does it speak TLS?"));
  } else if (readable_) {
    Raise(EPOLLIN);
  }
}

void Connection::StartHandshakeStep() {
  tls_->stepping = true;
  Fiber(Essential([self = RefPtr<Connection>(this)] {
    self->tls_->StepHandshake();
    self->Raise(kHandshakeStepped);
  })).detach();
}

// One block of records for each turn, which takes some microseconds.
void Connection::ReadTls() {
  const bool socket_ended = Receive(tls_->incoming(), 0) == 0;
  if (closing_) {
    tls_->incoming().Clear();
    input_ended_ = socket_ended;
    return;
  }
  const size_t before = input_.ByteSize();
  Status status = tls_->Decrypt(&input_);
  const bool got_input = input_.ByteSize() != before;
  if (got_input) OfferInput();
  if (!status.ok()) return Close(std::move(status));
  if (!socket_ended && !tls_->input_ended()) return;
  if (got_input) {
    readable_ = true;  // As without TLS, the end has a turn of its own.
  } else if (tls_->input_ended() || tls_->is_server()) {
    readable_ = false;
    EndInput();
  } else {
    // Anybody can forge this end, so it must not pass for the end of a reply.
    Close(Status(ECONNRESET, "the server closed it without ending TLS"));
  }
}

int Connection::WriteSomeTls(NoncontiguousBuffer& batch) {
  if (Status status = tls_->Encrypt(batch); !status.ok()) {
    Close(std::move(status));
    return EPROTO;
  }
  const int error = socket_.Send(tls_->outgoing());
  tls_->DropSent(&batch);
  return error;
}

// One attempt: all data has gone before, so nothing is worth waiting for a full socket.
void Connection::EndTls() {
  if (!established_) return;
  NoncontiguousBuffer last_words = tls_->TakeLastWords();
  if (!last_words.Empty()) socket_.Send(last_words);
}

}  // namespace flare::internal
