// Puts the replies of one HTTP/1 connection into the order of their requests.
//
// Each reply has a ticket, and only the one whose turn it is may write. It then passes the turn on,
// under the lock, and itself writes any successors that were left waiting. A reply is left waiting
// only under that lock and only before its turn, so none is stranded. What waits always has a call
// in flight ahead of it, which keeps the connection open until it is written.
#pragma once

#include <atomic>
#include <cstdint>
#include <map>
#include <string_view>
#include <utility>

#include "flare/base/buffer.h"
#include "flare/base/internal/spin_lock.h"
#include "flare/rpc/internal/call/message_encoding.h"
#include "flare/rpc/internal/server/server_connection.h"

namespace flare::internal {

class HttpReplyQueue {
 public:
  using Ticket = uint64_t;

  explicit HttpReplyQueue(ServerConnection& connection) : connection_(connection) {
    connection.NoteRepliesInOrder();
  }

  // For the strand, which keeps unsent() in bounds. Whenever that falls, reading is resumed.
  Ticket NewTicket() { return issued_++; }
  uint64_t unsent() const { return issued_ - turn_.load(); }

  bool IsNewest(Ticket ticket) const { return ticket + 1 == issued_.load(); }
  // For the strand, before the newest ticket is used: whether its reply will be the next written.
  bool NewestIsNext() const { return unsent() == 1 && !ended_; }

  // Once for each ticket, from any thread. Never waits. Replies behind a `last` one are dropped.
  void Send(Ticket ticket, std::string_view head, const Payload& body,
            const NoncontiguousBuffer& tail, bool last) {
    if (turn_.load() != ticket) {
      Reply reply{CreateBufferSlow(head), last};
      body.AppendTo(&reply.bytes);
      reply.bytes.Append(tail);
      if (TryPark(ticket, std::move(reply))) {
        // The strand charges for them.
        if (waiting_bytes() >= ServerConnection::kLargeBytes) connection_.Poke();
        return;
      }
    }
    if (!ended_) SendFrame(connection_, head, body, tail);
    ended_ |= last;
    PassTurn();
    connection_.ResumeReading();
  }

  size_t waiting_bytes() const { return waiting_bytes_.load(); }
  // For a closed connection: replies that wait for their turn keep no bytes from now on.
  void DropWaiting() {
    const SpinGuard guard(lock_);
    dropping_ = true;
    for (auto& [ticket, reply] : waiting_) {
      waiting_bytes_ -= reply.bytes.ByteSize();
      reply.bytes.Clear();
    }
  }

 private:
  struct Reply {
    NoncontiguousBuffer bytes;
    bool last;
  };

  bool TryPark(Ticket ticket, Reply reply) {
    const SpinGuard guard(lock_);
    if (turn_.load() == ticket) return false;
    if (dropping_) reply.bytes.Clear();
    waiting_bytes_ += reply.bytes.ByteSize();
    waiting_.emplace(ticket, std::move(reply));
    return true;
  }

  void PassTurn() {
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

  Connection& connection_;
  std::atomic<Ticket> issued_{0};
  std::atomic<Ticket> turn_{0};
  bool ended_ = false;  // Belongs to whoever has the turn.

  SpinLock lock_;
  std::map<Ticket, Reply> waiting_;
  std::atomic<size_t> waiting_bytes_{0};
  bool dropping_ = false;
};

}  // namespace flare::internal
