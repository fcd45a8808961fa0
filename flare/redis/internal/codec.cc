// Redis answers a connection's commands in order, each with one reply. A request is written in one
// piece, and its number of replies is queued before that, so the groups that the framer cuts match
// the requests one for one. That holds also for a request whose caller has gone.
//
// A connection begins with a greeting, and keeps all requests back until that has succeeded. Sent
// behind a failed AUTH or SELECT, they would run as the wrong user or in the wrong database.
#include "flare/redis/internal/codec.h"

#include <fmt/core.h>

#include <atomic>
#include <cstddef>
#include <deque>
#include <memory>
#include <span>
#include <string>
#include <utility>

#include "flare/base/internal/spin_lock.h"
#include "flare/redis/internal/errors.h"
#include "flare/redis/internal/reply_framer.h"
#include "flare/redis/internal/reply_parser.h"
#include "flare/redis/internal/request.h"
#include "flare/rpc/internal/client/client_connection.h"
#include "flare/rpc/status_code.h"

namespace flare::internal::resp {
namespace {

constexpr size_t kMaxGreetingBytes = size_t{16} * 1024;  // For each of its replies.

Status Unasked() { return Status(rpc::STATUS_MALFORMED_DATA, "it sent what nothing asked for"); }

// These are about PING alone. Redis refuses it while its disk fails, and yet serves reads.
bool IsHarmlessForPing(const std::string& error) {
  return error.starts_with("NOPERM ") || error.starts_with("MISCONF ");
}

// A failover may have left the server's address to another, which a new connection would reach.
// Redis 6 puts a script's error inside another. A value may say so too, which costs a connection.
bool SaysItIsAReplica(const NoncontiguousBuffer& group_with_error) {
  return FlattenSlow(group_with_error).find("-READONLY ") != std::string::npos;
}

class Codec final : public ClientCodec {
 public:
  explicit Codec(ClientConnection& connection) : connection_(connection) {
    connection_.SetGreeting(true);
  }

  Status Send(const Attempt& attempt) override {
    const auto& request = attempt.request_as<Request>();
    request.handed_over = true;
    lock_.lock();
    reply_counts_.push_back(request.reply_count());
    const bool open = open_;
    lock_.unlock();
    if (!open && Park(request)) return {};
    connection_.Write(request.bytes());
    return {};
  }

  Status Decode(NoncontiguousBuffer& input) override {
    while (fault_.ok() && !input.Empty()) fault_ = DecodeGroup(input);
    return fault_;
  }

  size_t parked_bytes() const override { return parked_bytes_.load(std::memory_order_relaxed); }

 private:
  // False if the connection has opened meanwhile.
  bool Park(const Request& request) {
    if (!std::exchange(greeting_sent_, true)) Greet(request.greeting());
    NoncontiguousBuffer bytes = CreateBufferSlow(request.bytes());
    const SpinGuard guard(lock_);
    if (open_) return false;
    parked_.Append(std::move(bytes));
    parked_bytes_ = parked_.ByteSize();
    return true;
  }

  void Greet(std::span<const redis::Command> greeting) {
    std::string bytes;
    for (const redis::Command& command : greeting) bytes += command.bytes();
    greetings_owed_ = greeting.size();
    connection_.Write(bytes);
  }

  // Senders write for themselves only once nothing is parked, so none overtakes.
  void Open() {
    connection_.SetGreeting(false);
    while (true) {
      lock_.lock();
      NoncontiguousBuffer bytes = std::move(parked_);
      open_ = bytes.Empty();
      parked_bytes_ = 0;
      lock_.unlock();
      if (bytes.Empty()) return;
      connection_.Write(std::move(bytes));
    }
  }

  Status DecodeGroup(NoncontiguousBuffer& input) {
    if (framer_.idle() && !ExpectNext()) return Unasked();
    NoncontiguousBuffer group;
    const ReplyFramer::Result result = framer_.Cut(input, &group);
    if (result == ReplyFramer::Result::kNeedMore) return {};
    if (result == ReplyFramer::Result::kMalformed) {
      return Status(rpc::STATUS_MALFORMED_DATA, "it does not speak Redis's protocol");
    }
    if (!open_) return OnGreetingReply(group);
    Deliver(std::move(group), result == ReplyFramer::Result::kTooLarge);
    return {};
  }

  // A server that has no room says so before it is greeted.
  bool ExpectNext() {
    if (!open_) {
      framer_.Expect(1, kMaxGreetingBytes);
      return true;
    }
    const SpinGuard guard(lock_);
    if (reply_counts_.empty()) return false;
    framer_.Expect(reply_counts_.front(), connection_.options().max_reply_bytes);
    reply_counts_.pop_front();
    return true;
  }

  Status OnGreetingReply(const NoncontiguousBuffer& group) {
    redis::Reply reply;
    if (Status fault = ParseReplies(group, {&reply, 1}); !fault.ok()) return fault;
    const size_t owed = greetings_owed_;
    if (reply.type == redis::Reply::Type::kError && !(owed == 1 && IsHarmlessForPing(reply.text))) {
      return StatusOfError(reply.text);
    }
    if (owed == 0) return Unasked();
    if (--greetings_owed_ == 0) Open();
    return {};
  }

  void Deliver(NoncontiguousBuffer group, bool too_large) {
    if (framer_.has_error() && SaysItIsAReplica(group)) connection_.Retire();
    Attempt* const attempt = connection_.ClaimNext();
    if (!attempt) return;  // It has timed out, or was cancelled.
    attempt->response = std::move(group);
    if (too_large) {
      attempt->status =
          Status(rpc::STATUS_RESOURCE_EXHAUSTED,
                 fmt::format("it has run, but its reply exceeds the limit of {} bytes "
                             "(RpcChannel::Options::max_reply_bytes)",
                             connection_.options().max_reply_bytes));
    }
    attempt->done.Wake();
  }

  ClientConnection& connection_;
  bool greeting_sent_ = false;  // The senders', who come one at a time.
  std::atomic<size_t> greetings_owed_{0};
  std::atomic<size_t> parked_bytes_{0};

  SpinLock lock_;
  bool open_ = false;  // Only the strand writes it, so that reads it without the lock.
  std::deque<size_t> reply_counts_;
  NoncontiguousBuffer parked_;

  // The strand's.
  ReplyFramer framer_;
  Status fault_;
};

}  // namespace

void RegisterRedisProtocol() {
  RegisterProtocol({
      .name = "redis",
      .encoding = Encoding::kBinary,
      .replies = Replies::kInOrder,
      .detect = nullptr,
      .new_server_codec = nullptr,
      .new_client_codec = [](ClientConnection& connection) -> std::unique_ptr<ClientCodec> {
        return std::make_unique<Codec>(connection);
      },
      .kind = &kRedisRequests,
  });
}

}  // namespace flare::internal::resp
