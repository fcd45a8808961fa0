#include "flare/rpc/internal/call/stream.h"

#include <algorithm>
#include <utility>

#include "flare/base/internal/compact.h"
#include "flare/base/internal/forked.h"
#include "flare/fiber/internal/sched/current.h"
#include "flare/fiber/internal/sched/lifetime.h"
#include "flare/rpc/internal/call/transcoder.h"
#include "flare/rpc/status_code.h"

namespace flare::internal {
namespace {

// What a message counts for beyond its bytes, so that empty ones fill an inbox too.
constexpr size_t kMessageOverheadBytes = 256;

// A writer whose reader keeps up never waits. It lets other work run this often, which is every few
// hundred microseconds.
constexpr size_t kBytesBetweenYields = size_t{64} * 1024;

// Copying this much costs less than counting a reference to its block, up and down.
constexpr size_t kMaxCopiedBytes = 512;

}  // namespace

void Stream::Connect(StreamCodec* codec, Encoding encoding, SteadyTime deadline,
                     Transcoder* transcoder) {
  codec_ = codec;
  transcoder_ = transcoder;
  encoding_ = encoding;
  deadline_ = deadline;
}

void Stream::Deliver(NoncontiguousBuffer message) {
  const size_t size = message.ByteSize();
  Deliver(std::move(message), {&size, 1});
}

void Stream::Deliver(NoncontiguousBuffer messages, std::span<const size_t> sizes) {
  WaitList::Guard guard(waiters_);
  if (input_ended_ || discarding_) return;
  heard_ = true;
  const size_t bytes = messages.ByteSize();
  MoveCompactly(messages, bytes, &inbox_);
  for (const size_t size : sizes) sizes_.push_back(size);
  charged_bytes_ += bytes + sizes.size() * kMessageOverheadBytes;
  guard.WakeAll();
}

void Stream::EndInput() {
  WaitList::Guard guard(waiters_);
  input_ended_ = true;
  guard.WakeAll();
}

void Stream::End(Status status, bool never_started, std::unique_ptr<ResponseMetadata> metadata) {
  WaitList::Guard guard(waiters_);
  if (ended_.exchange(true)) return;
  input_ended_ = true;
  if (!metadata_) {
    metadata_ = std::move(metadata);
  } else if (metadata) {
    metadata_->trailers = std::move(metadata->trailers);
  }
  never_started_ = never_started && !status.ok() && !heard_;
  status_ = std::move(status);
  guard.WakeAll();
}

void Stream::KeepMetadata(std::unique_ptr<ResponseMetadata> metadata) {
  const WaitList::Guard guard(waiters_);
  if (!ended_) metadata_.swap(metadata);
}

void Stream::EndIfIncomplete(Status status) {
  if (const WaitList::Guard guard(waiters_); input_ended_) return;
  End(std::move(status));
}

void Stream::Abort(Status why) {
  bool was_running = false;
  {
    WaitList::Guard guard(waiters_);
    was_running = !ended_.exchange(true);
    aborted_ |= was_running;
    // A call that has ended well still fails if its last messages are lost.
    if (was_running || (status_.ok() && !sizes_.empty())) status_ = std::move(why);
    input_ended_ = true;
    inbox_.Clear();
    sizes_.clear();
    charged_bytes_ = 0;
    guard.WakeAll();
  }
  if (was_running) OnAborted();
}

void Stream::OnRoom() {
  WaitList::Guard guard(waiters_);
  ++room_events_;
  guard.WakeAll();
}

Status Stream::status() {
  if (InForkedChild()) return Status(rpc::STATUS_INVALID_CHANNEL, WhyNoRuntime());
  const WaitList::Guard guard(waiters_);
  return status_;
}

bool Stream::ended() {
  if (InForkedChild()) return true;
  if (!ended_) return false;
  const WaitList::Guard guard(waiters_);  // Whoever is ending it has then said why.
  return true;
}

bool Stream::aborted() {
  const WaitList::Guard guard(waiters_);
  return aborted_;
}

bool Stream::heard() {
  const WaitList::Guard guard(waiters_);
  return heard_;
}

void Stream::TimeOut() {
  if (!ended()) Abort(Status(rpc::STATUS_TIMEOUT, "the stream's deadline has passed"));
}

bool Stream::Read(google::protobuf::Message* message) {
  NoncontiguousBuffer bytes;
  return Receive(&bytes, kNever) == Arrival::kMessage && Parse(&bytes, message);
}

Stream::Arrival Stream::Receive(NoncontiguousBuffer* bytes, SteadyTime until) {
  if (!std::exchange(has_listened_, true) && !ended()) codec_->OnListening();
  const Arrival arrival = InForkedChild() ? Arrival::kEnd : Take(bytes, until);
  if (arrival == Arrival::kMessage) codec_->OnConsumed(bytes->ByteSize());
  return arrival;
}

bool Stream::Parse(NoncontiguousBuffer* bytes, google::protobuf::Message* message) {
  Status parsed = codec_->Unwrap(bytes);
  if (const Status room = parsed.ok() ? MakeRoom(*bytes, *message) : Status(); !room.ok()) {
    Reject(room);
    return false;
  }
  if (parsed.ok()) {
    parsed = transcoder_ ? transcoder_->Decode(*bytes, message)
                         : DecodeMessage(*bytes, encoding_, message);
  }
  if (parsed.ok()) return true;
  Reject(Status(side_ == Side::kServer ? rpc::STATUS_PARSE_REQUEST : rpc::STATUS_PARSE_RESPONSE,
                "cannot parse a message of the stream: " + parsed.message()));
  return false;
}

void Stream::Reject(const Status& why) {
  Abort(why);
  const WaitList::Guard guard(waiters_);
  if (status_.ok()) status_ = why;
}

Stream::Arrival Stream::Take(NoncontiguousBuffer* message, SteadyTime until) {
  while (true) {
    WaitList::Entry entry;
    const bool late = IsLate();
    {
      WaitList::Guard guard(waiters_);
      if (!sizes_.empty() && (ended_ || !late)) {
        PopFront(message);
        return Arrival::kMessage;
      }
      if (sizes_.empty() && (input_ended_ || discarding_)) return Arrival::kEnd;
      if (!late) guard.PushBack(entry);
    }
    if (!late && waiters_.Wait(entry, std::min(until, deadline_))) continue;
    if (!late && until < deadline_) return Arrival::kNotYet;
    TimeOut();
  }
}

// Under the lock.
void Stream::PopFront(NoncontiguousBuffer* message) {
  const size_t size = sizes_.front();
  sizes_.pop_front();
  if (const std::string_view first = inbox_.FirstContiguous();
      size <= kMaxCopiedBytes && size < first.size()) {
    message->Clear();
    message->Append(first.substr(0, size));
    inbox_.Skip(size);
  } else {
    *message = inbox_.Cut(size);
  }
  // A protocol that has paused must see the store that ends full(), or be seen to have paused, and
  // that takes seq_cst. The limit is kInboxBytes or 1, so few stores can be that one.
  const size_t before = charged_bytes_.load(std::memory_order_relaxed);
  const size_t after = before - size - kMessageOverheadBytes;
  if (after == 0 || (before >= kInboxBytes && after < kInboxBytes)) {
    charged_bytes_.store(after);
  } else {
    charged_bytes_.store(after, std::memory_order_release);
  }
}

void Stream::CloseReader() {
  if (InForkedChild()) return;
  size_t dropped = 0;
  {
    const WaitList::Guard guard(waiters_);
    discarding_ = true;
    dropped = inbox_.ByteSize();
    inbox_.Clear();
    sizes_.clear();
    if (charged_bytes_.exchange(0) == 0) return;
  }
  codec_->OnConsumed(dropped);
}

bool Stream::Write(const google::protobuf::Message* message, bool last, bool compressible) {
  if (output_ended_ || InForkedChild()) return false;
  output_ended_ = last;
  if (message && !AwaitRoom()) return false;
  return last ? SendLast(message) : Send(message, /*last=*/false, compressible);
}

bool Stream::WriteBytes(NoncontiguousBuffer bytes, Duration patience) {
  if (output_ended_ || InForkedChild() || !AwaitRoom(patience)) return false;
  const Payload payload(std::move(bytes));
  Transmit(&payload, /*last=*/false);
  bytes_since_yield_ += payload.size() + kMessageOverheadBytes;
  return true;
}

bool Stream::Send(const google::protobuf::Message* message, bool last, bool compressible) {
  Payload payload;
  const Status encoded = !message      ? Status()
                         : transcoder_ ? transcoder_->Encode(*message, &payload)
                                       : payload.Encode(*message, encoding_);
  if (!encoded.ok()) {
    Abort(Status(
        side_ == Side::kServer ? rpc::STATUS_SERIALIZE_RESPONSE : rpc::STATUS_SERIALIZE_REQUEST,
        "cannot serialise a message of the stream: " + encoded.message()));
  }
  if (ended()) return false;
  payload.set_compressible(compressible);
  Transmit(message ? &payload : nullptr, last);
  bytes_since_yield_ += payload.size() + kMessageOverheadBytes;
  return true;
}

bool Stream::AwaitRoom(Duration patience) {
  if (bytes_since_yield_ >= kBytesBetweenYields) {
    bytes_since_yield_ = 0;
    Yield();
  }
  if (IsLate()) TimeOut();
  if (!ended_ && codec_->HasRoom()) return true;
  SteadyTime until = kNever;
  while (true) {
    uint64_t seen = 0;
    {
      const WaitList::Guard guard(waiters_);
      if (ended_) return false;
      seen = room_events_;
    }
    if (codec_->HasRoom()) return true;
    WaitList::Entry entry;
    {
      WaitList::Guard guard(waiters_);
      if (ended_ || room_events_ != seen) continue;
      guard.PushBack(entry);
    }
    if (until == kNever && patience != Duration::max()) until = TimeAfter(patience);
    if (waiters_.Wait(entry, std::min(until, deadline_))) continue;
    until < deadline_ ? Abort(Status(rpc::STATUS_TIMEOUT, "the peer has stopped reading"))
                      : TimeOut();
  }
}

}  // namespace flare::internal
