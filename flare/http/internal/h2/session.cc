#include "flare/http/internal/h2/session.h"

#include <algorithm>
#include <utility>

#include "flare/base/internal/compact.h"
#include "flare/base/logging.h"
#include "flare/fiber/internal/sched/current.h"
#include "flare/io/internal/connection.h"

namespace flare::internal {
namespace {

using h2::Setting;
using h2::Type;

constexpr size_t kRoomBytes = size_t{128} * 1024;  // A stream's unsent output: two full writes.

}  // namespace

bool Http2Stream::HasRoom() {
  if (unsent_bytes_.load() < kRoomBytes) return true;
  room_wanted_ = true;
  return unsent_bytes_.load() < kRoomBytes;
}

Http2Session::Http2Session(Connection& connection, Role role)
    : connection_(connection), role_(role), awaits_preface_(role == Role::kServer) {
  if (role == Role::kClient) frames_.Append(kHttp2Preface);
  SendSettings();
  SendNumber(Type::kWindowUpdate, 0, kConnectionWindowBytes - h2::kDefaultWindowBytes);
}

// Any thread.

void Http2Session::Send(Http2Stream& stream, Http2Output&& output) {
  stream.unsent_bytes_ += output.data.ByteSize();
  unsent_bytes_.fetch_add(output.data.ByteSize(), std::memory_order_relaxed);
  Queue(stream, Command::Kind::kSend, {}, std::move(output));
}

void Http2Session::Reset(Http2Stream& stream, Http2Error error) {
  stream.reset_queued_.store(true, std::memory_order_relaxed);
  Queue(stream, Command::Kind::kReset, error, {});
}

void Http2Session::SendMore(Http2Stream& stream, std::string_view data) {
  stream.unsent_bytes_ += data.size();
  unsent_bytes_.fetch_add(data.size(), std::memory_order_relaxed);
  if (const SpinGuard guard(lock_); !queue_.empty()) {
    Command& newest = queue_.back();
    if (&*newest.stream == &stream && newest.kind == Command::Kind::kSend && !newest.output.last) {
      return newest.output.data.Append(data);
    }
  }
  Queue(stream, Command::Kind::kSend, {},
        {.head = {}, .data = CreateBufferSlow(data), .trailers = {}});
}

void Http2Session::CutShort(Http2Stream& stream) {
  Queue(stream, Command::Kind::kCutShort, {}, {});
}

void Http2Session::ResumeReceiving(Http2Stream& stream) {
  if (!stream.window_withheld_.load() || !stream.window_withheld_.exchange(false)) return;
  Queue(stream, Command::Kind::kGrantWindow, {}, {});
}

void Http2Session::Queue(Http2Stream& stream, Command::Kind kind, Http2Error error,
                         Http2Output&& output) {
  {
    const SpinGuard guard(lock_);
    if (dropping_) return;
    queue_.emplace_back(stream, kind, error, std::move(output));
    if (queue_.size() != 1) return;
  }
  Wake();
}

void Http2Session::Wake() {
  if (wake_due_.exchange(true)) return;
  connection_.Ref();
  if (!PostAfterBatch(this)) Run();
}

void Http2Session::Run() {
  wake_due_.exchange(false);
  connection_.Poke();
  connection_.Unref();
}

// The strand: what codecs ask for.

void Http2Session::TakeRequests() {
  holds_requests_ = true;
  ExecuteQueue();
  holds_requests_ = false;
}

void Http2Session::Flush() {
  ExecuteQueue();
  do {
    RunTurns();
  } while (AdmitWaiting());
  if (!frames_.Empty()) connection_.Write(std::exchange(frames_, {}));
}

void Http2Session::Refuse(Http2Stream& stream) {
  ScheduleReset(stream, Http2Error::kRefusedStream);
}

void Http2Session::SendContinue(Http2Stream& stream) {
  static constexpr HttpHeaders::Field kContinue[] = {{":status", "100"}};
  SendFields(stream, Http2Fields(kContinue), /*ends_stream=*/false);
}

void Http2Session::Conclude(Http2Stream& stream, Http2Output last) {
  if (!stream.output_.Empty()) {
    ScheduleReset(stream, Http2Error::kCancel);
  } else if (!stream.has_last_ && !stream.reset_) {
    Submit(stream, last);
  }
}

void Http2Session::Ping() {
  constexpr char kAnything[h2::kPingBytes] = {};
  SendFrame(Type::kPing, 0, 0, {kAnything, sizeof kAnything});
}

void Http2Session::RefuseBeyond(size_t streams) {
  TakeRequests();
  while (!waiting_.empty() && streams_.size() > streams) {
    Close(*waiting_.back().stream, Http2Error::kRefusedStream);
  }
}

void Http2Session::DropOutput() {
  lock_.lock();
  dropping_ = true;
  const std::vector<Command> dropped = std::move(queue_);
  lock_.unlock();
  for (const RefPtr<Http2Stream>& stream : streams_) stream->output_.Clear();
}

void Http2Session::AnnounceGoAway() {
  if (leaving_ != Leaving::kNo) return;
  leaving_ = Leaving::kAnnounced;
  SendGoAway(h2::kMax31Bits, Http2Error::kNone, {});
  SendFrame(Type::kPing, 0, 0, kLeavingPing);
  Flush();
}

void Http2Session::GoAway(Http2Error error) {
  if (std::exchange(leaving_, Leaving::kGone) == Leaving::kGone) return;
  SendGoAway(last_accepted_id_, error, {});
  Flush();
}

bool Http2Session::finished() const {
  return !failure_.ok() || ((leaving_ == Leaving::kGone || peer_is_leaving_) && streams_.empty());
}

// From commands to turns.

void Http2Session::ExecuteQueue() {
  lock_.lock();
  batch_.swap(queue_);
  lock_.unlock();
  for (Command& command : batch_) Execute(command);
  batch_.clear();
}

void Http2Session::Execute(Command& command) {
  Http2Stream& stream = *command.stream;
  if (stream.closed_ || stream.reset_) return NoteSent(stream, command.output.data.ByteSize());
  switch (command.kind) {
    case Command::Kind::kSend:
      if (stream.has_last_) return NoteSent(stream, command.output.data.ByteSize());
      return Submit(stream, command.output);
    case Command::Kind::kReset:
      return stream.waiting_ ? Close(stream, command.error) : ScheduleReset(stream, command.error);
    case Command::Kind::kCutShort:
      stream.cut_short_ = true;
      return GiveTurn(stream);
    case Command::Kind::kGrantWindow:
      return GrantWindow(stream);
  }
}

void Http2Session::Submit(Http2Stream& stream, Http2Output& output) {
  AppendCompactly(std::move(output.data), &stream.output_);
  stream.trailers_ = std::move(output.trailers);
  stream.has_last_ = output.last;
  if (output.head.empty()) return GiveTurn(stream);
  if (role_ == Role::kServer) {
    stream.answered_ = true;
    return SendHead(stream, output.head);
  }
  Adopt(stream);
  if (waiting_.empty() && !holds_requests_ && !MustWait() &&
      !stream.reset_queued_.load(std::memory_order_relaxed)) {
    Open(stream, output.head);
  } else {
    stream.waiting_ = waiting_.insert(waiting_.end(), {&stream, std::move(output.head)});
  }
}

bool Http2Session::MayOpenStreams() const {
  return !peer_is_leaving_ && failure_.ok() && last_id_ < h2::kMax31Bits;
}

// A request that can never be sent does not wait to be refused.
bool Http2Session::MustWait() const { return open_.size() >= max_streams() && MayOpenStreams(); }

void Http2Session::Open(Http2Stream& stream, Http2Fields& head) {
  if (!MayOpenStreams()) {
    OnGoAway(Http2Error::kNone, {});  // Or the connection has used up its stream ids.
    return Close(stream, Http2Error::kRefusedStream);
  }
  stream.id_ = last_id_ = last_id_ == 0 ? 1 : last_id_ + 2;
  open_.Add(&stream);
  stream.OnLeaving(&head);
  SendHead(stream, head);
}

// Returns whether there were any to admit.
bool Http2Session::AdmitWaiting() {
  const size_t before = waiting_.size();
  while (!waiting_.empty() && !MustWait()) {
    Http2Stream::Waiting first = std::move(waiting_.front());
    waiting_.pop_front();
    first.stream->waiting_.reset();
    Open(*first.stream, first.head);
  }
  return waiting_.size() != before;
}

void Http2Session::ScheduleReset(Http2Stream& stream, Http2Error error) {
  if (!stream.reset_) stream.reset_ = error;
  GiveTurn(stream);
}

void Http2Session::GiveTurn(Http2Stream& stream) {
  if (stream.id_ != 0 && !std::exchange(stream.has_turn_, true)) turns_.push_back(stream.id_);
}

// From turns to frames.

void Http2Session::RunTurns() {
  while (window_bytes_ > 0 && !starved_.empty()) {
    Http2Stream& stream = *starved_.front();
    starved_.pop_front();
    stream.starved_.reset();
    RunTurn(stream);
  }
  // A turn may add another.
  for (size_t i = 0; i != turns_.size(); ++i) {
    if (Http2Stream* stream = open_.Find(turns_[i])) {
      stream->has_turn_ = false;
      RunTurn(*stream);
    }
  }
  turns_.clear();
}

void Http2Session::RunTurn(Http2Stream& stream) {
  if (!failure_.ok()) return;
  if (stream.reset_) return ResetNow(stream, *stream.reset_);
  SendData(stream);
  if (!stream.output_.Empty()) return;
  if (stream.cut_short_ && !stream.sent_end_) return ResetNow(stream, Http2Error::kInternal);
  if (!stream.has_last_) return;
  if (!stream.sent_end_ && stream.trailers_.empty()) {
    SendFrame(Type::kData, h2::kEndStream, stream.id_, {});
    stream.sent_end_ = true;
  } else if (!stream.sent_end_) {
    SendFields(stream, stream.trailers_, /*ends_stream=*/true);
  }
  if (stream.reset_) return;
  if (stream.received_end_) return Close(stream, Http2Error::kNone);
  if (stream.IsOpenEnded()) ResetNow(stream, Http2Error::kNone);
}

void Http2Session::SendData(Http2Stream& stream) {
  size_t sent = 0;
  while (!stream.output_.Empty()) {
    const int64_t own_window = peer_stream_window_bytes_ + stream.credit_bytes_;
    if (own_window <= 0) break;
    if (window_bytes_ <= 0) {
      if (!stream.starved_) stream.starved_ = starved_.insert(starved_.end(), &stream);
      break;
    }
    const auto size = static_cast<uint32_t>(
        std::min<size_t>(std::min<int64_t>({own_window, window_bytes_, peer_frame_bytes_}),
                         stream.output_.ByteSize()));
    stream.sent_end_ =
        stream.has_last_ && stream.trailers_.empty() && size == stream.output_.ByteSize();
    const uint8_t flags = stream.sent_end_ ? h2::kEndStream : 0;
    const h2::Header header{size, Type::kData, flags, stream.id_};
    header.Write(frames_.Reserve(h2::Header::kBytes).data());
    frames_.Commit(h2::Header::kBytes);
    MoveCompactly(stream.output_, size, &frames_);
    stream.credit_bytes_ -= size;
    window_bytes_ -= size;
    sent += size;
  }
  NoteSent(stream, sent);
}

void Http2Session::SendHead(Http2Stream& stream, const Http2Fields& head) {
  SendFields(stream, head, stream.has_last_ && stream.output_.Empty() && stream.trailers_.empty());
  GiveTurn(stream);
}

void Http2Session::SendFields(Http2Stream& stream, const Http2Fields& fields, bool ends_stream) {
  const std::optional<std::string_view> block = encoder_.Encode(fields, kMaxFieldBytes);
  if (!block) {
    FLARE_LOG_ERROR_EVERY_SECOND("Failing a call with {}: its header fields exceed {} bytes",
                                 connection_.peer(), kMaxFieldBytes);
    return ScheduleReset(stream, Http2Error::kInternal);
  }
  stream.known_to_peer_ = true;
  stream.sent_end_ = ends_stream;
  std::string_view rest = *block;
  Type type = Type::kHeaders;
  uint8_t flags = ends_stream ? h2::kEndStream : 0;
  for (; rest.size() > peer_frame_bytes_; rest.remove_prefix(peer_frame_bytes_)) {
    SendFrame(std::exchange(type, Type::kContinuation), std::exchange(flags, 0), stream.id_,
              rest.substr(0, peer_frame_bytes_));
  }
  SendFrame(type, flags | h2::kEndHeaders, stream.id_, rest);
}

// They only allow more than the defaults, so they hold at once, before they are acknowledged.
void Http2Session::SendSettings() {
  const std::pair<Setting, uint32_t> settings[] = {
      role_ == Role::kServer ? std::pair(Setting::kMaxConcurrentStreams, kMaxStreams)
                             : std::pair(Setting::kEnablePush, 0U),
      {Setting::kInitialWindowSize, kStreamWindowBytes},
      {Setting::kMaxFrameSize, kMaxFrameBytes},
      {Setting::kMaxHeaderListSize, kMaxFieldBytes},
      {Setting::kNoRfc7540Priorities, 1}};
  char body[std::size(settings) * h2::kSettingBytes];
  char* out = body;
  for (const auto& [name, value] : settings) {
    out = h2::WriteNumber(value, h2::WriteNumber<2>(static_cast<uint32_t>(name), out));
  }
  SendFrame(Type::kSettings, 0, 0, {body, sizeof body});
}

void Http2Session::SendGoAway(uint32_t last_stream, Http2Error error, std::string_view text) {
  std::string body(2 * sizeof(uint32_t), 0);
  h2::WriteNumber(static_cast<uint32_t>(error), h2::WriteNumber(last_stream, body.data()));
  SendFrame(Type::kGoAway, 0, 0, body.append(text));
}

void Http2Session::SendNumber(Type type, uint32_t stream, uint32_t number) {
  char body[sizeof number];
  h2::WriteNumber(number, body);
  SendFrame(type, 0, stream, {body, sizeof body});
}

void Http2Session::SendFrame(Type type, uint8_t flags, uint32_t stream, std::string_view body) {
  if (!failure_.ok()) return;
  constexpr size_t kMaxContiguousBytes = 256;
  const std::string_view front = body.substr(0, kMaxContiguousBytes);
  const size_t size = h2::Header::kBytes + front.size();
  const h2::Header header{static_cast<uint32_t>(body.size()), type, flags, stream};
  std::ranges::copy(front, header.Write(frames_.Reserve(size).data()));
  frames_.Commit(size);
  if (front.size() != body.size()) frames_.Append(body.substr(front.size()));
}

// A stream's life.

void Http2Session::ResetNow(Http2Stream& stream, Http2Error error) {
  if (stream.known_to_peer_) SendNumber(Type::kReset, stream.id_, static_cast<uint32_t>(error));
  Close(stream, error);
}

void Http2Session::GrantWindow(Http2Stream& stream) {
  if (!stream.WantsData()) {
    stream.window_withheld_ = true;
    if (!stream.WantsData()) return;
  }
  if (stream.ungranted_bytes_ < kStreamWindowBytes / 2 || stream.received_end_) return;
  SendNumber(Type::kWindowUpdate, stream.id_, std::exchange(stream.ungranted_bytes_, 0));
}

void Http2Session::NoteSent(Http2Stream& stream, size_t bytes) {
  if (bytes == 0) return;
  unsent_bytes_.fetch_sub(bytes, std::memory_order_relaxed);
  if ((stream.unsent_bytes_ -= bytes) >= kRoomBytes) return;
  if (stream.room_wanted_.load() && stream.room_wanted_.exchange(false)) stream.OnRoom();
}

void Http2Session::Adopt(Http2Stream& stream) {
  stream.index_ = static_cast<uint32_t>(streams_.size());
  streams_.emplace_back(&stream);
}

void Http2Session::Close(Http2Stream& stream, Http2Error error) {
  stream.closed_ = true;
  if (stream.id_ != 0) open_.Remove(stream.id_);
  if (stream.waiting_) waiting_.erase(*stream.waiting_);
  if (stream.starved_) starved_.erase(*stream.starved_);
  if (!stream.answered_) {
    ++excess_resets_;
  } else if (excess_resets_ != 0) {
    --excess_resets_;
  }
  stream.OnClosed(error);
  NoteSent(stream, stream.output_.ByteSize());
  stream.output_.Clear();
  streams_.back()->index_ = stream.index_;
  std::swap(streams_[stream.index_], streams_.back());
  streams_.pop_back();
}

}  // namespace flare::internal
