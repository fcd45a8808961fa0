#include "flare/rpc/protocol/internal/http/reply_queue.h"

#include <utility>

#include "flare/io/internal/connection.h"

namespace flare::internal {

namespace {

// From here on, the strand is told of each reply that waits, so that it can charge for them.
constexpr size_t kMinReportedBytes = size_t{128} * 1024;

}  // namespace

void HttpReplyQueue::Send(Ticket ticket, std::string_view head, const Payload& body, bool last) {
  if (turn_.load() != ticket) {
    Reply reply{CreateBufferSlow(head), last};
    body.AppendTo(&reply.bytes);
    if (TryPark(ticket, std::move(reply))) {
      if (waiting_bytes() >= kMinReportedBytes) connection_.Poke();
      return;
    }
  }
  if (!ended_) SendFrame(connection_, head, body);
  ended_ |= last;
  PassTurn();
  connection_.ResumeReading();
}

bool HttpReplyQueue::TryPark(Ticket ticket, Reply reply) {
  const SpinGuard guard(lock_);
  if (turn_.load() == ticket) return false;
  if (dropping_) reply.bytes.Clear();
  waiting_bytes_ += reply.bytes.ByteSize();
  waiting_.emplace(ticket, std::move(reply));
  return true;
}

void HttpReplyQueue::DropWaiting() {
  const SpinGuard guard(lock_);
  dropping_ = true;
  for (auto& [ticket, reply] : waiting_) {
    waiting_bytes_ -= reply.bytes.ByteSize();
    reply.bytes.Clear();
  }
}

void HttpReplyQueue::PassTurn() {
  while (true) {
    lock_.lock();
    auto next = waiting_.extract(++turn_);
    lock_.unlock();
    if (!next) return;
    waiting_bytes_ -= next.mapped().bytes.ByteSize();
    if (!ended_) connection_.Write(std::move(next.mapped().bytes));
    ended_ |= next.mapped().last;
  }
}

}  // namespace flare::internal
