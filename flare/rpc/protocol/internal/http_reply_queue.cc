#include "flare/rpc/protocol/internal/http_reply_queue.h"

#include <utility>

#include "flare/io/internal/connection.h"

namespace flare::internal {

void HttpReplyQueue::Send(Ticket ticket, std::string_view head, const Payload& body, bool last) {
  if (turn_.load() != ticket) {
    Reply reply{CreateBufferSlow(head), last};
    body.AppendTo(&reply.bytes);
    const SpinGuard guard(lock_);
    if (turn_.load() != ticket) {
      waiting_.emplace(ticket, std::move(reply));
      return;
    }
  }
  if (!ended_) SendFrame(connection_, head, body);
  ended_ |= last;
  PassTurn();
  connection_.ResumeReading();
}

void HttpReplyQueue::PassTurn() {
  while (true) {
    lock_.lock();
    auto next = waiting_.extract(++turn_);
    lock_.unlock();
    if (!next) return;
    if (!ended_) connection_.Write(std::move(next.mapped().bytes));
    ended_ |= next.mapped().last;
  }
}

}  // namespace flare::internal
