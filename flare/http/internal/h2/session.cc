#include "flare/http/internal/h2/session.h"

#include <nghttp2/nghttp2.h>

#include <algorithm>
#include <array>
#include <utility>

#include "flare/base/internal/compact.h"
#include "flare/fiber/internal/sched/current.h"
#include "flare/io/internal/connection.h"

namespace flare::internal {
namespace {

constexpr size_t kRoomBytes = size_t{128} * 1024;  // A stream's unsent output: two full writes.

// Fields as nghttp2 takes them. It lasts as long as they do.
class NameValues {
 public:
  explicit NameValues(const Http2Fields& fields) {
    fields.ForEach([this](std::string_view name, std::string_view value, bool constant) {
      const uint8_t flags =
          constant ? NGHTTP2_NV_FLAG_NO_COPY_NAME | NGHTTP2_NV_FLAG_NO_COPY_VALUE : 0;
      const nghttp2_nv field{Bytes(name), Bytes(value), name.size(), value.size(), flags};
      if (size_ == local_.size()) spilled_.assign(local_.begin(), local_.end());
      size_ < local_.size() ? void(local_[size_] = field) : spilled_.push_back(field);
      ++size_;
    });
  }

  const nghttp2_nv* data() const { return spilled_.empty() ? local_.data() : spilled_.data(); }
  size_t size() const { return size_; }

 private:
  static uint8_t* Bytes(std::string_view text) {
    return reinterpret_cast<uint8_t*>(const_cast<char*>(text.data()));
  }

  std::array<nghttp2_nv, 12> local_;
  std::vector<nghttp2_nv> spilled_;
  size_t size_ = 0;
};

}  // namespace

std::string_view NameOf(Http2Error error) {
  return nghttp2_http2_strerror(static_cast<uint32_t>(error));
}

bool Http2Stream::HasRoom() {
  if (unsent_bytes_.load() < kRoomBytes) return true;
  room_wanted_ = true;
  return unsent_bytes_.load() < kRoomBytes;
}

// nghttp2 asks it how much a stream's next DATA frame holds. Callbacks::WriteData then moves those
// bytes.
struct Http2Session::DataSource : nghttp2_data_provider {
  explicit DataSource(Http2Stream& stream) : nghttp2_data_provider{{.ptr = &stream}, Measure} {}

  static ssize_t Measure(nghttp2_session* /*session*/, int32_t /*id*/, uint8_t* /*buffer*/,
                         size_t at_most, uint32_t* flags, nghttp2_data_source* source, void* self) {
    auto& stream = *static_cast<Http2Stream*>(source->ptr);
    if (stream.output_.Empty() && !stream.output_ended_) {
      stream.deferred_ = true;
      return NGHTTP2_ERR_DEFERRED;
    }
    const size_t size = std::min(at_most, stream.output_.ByteSize());
    *flags |= NGHTTP2_DATA_FLAG_NO_COPY;
    if (stream.output_ended_ && size == stream.output_.ByteSize()) {
      *flags |= NGHTTP2_DATA_FLAG_EOF;
      if (!stream.trailers_.empty()) {
        *flags |= NGHTTP2_DATA_FLAG_NO_END_STREAM;
        static_cast<Http2Session*>(self)->SubmitTrailers(stream);
      }
    }
    return static_cast<ssize_t>(size);
  }
};

// Any thread.

void Http2Session::Send(Http2Stream& stream, Http2Output&& output) {
  stream.unsent_bytes_ += output.data.ByteSize();
  unsent_bytes_.fetch_add(output.data.ByteSize(), std::memory_order_relaxed);
  Queue(stream, Command::Kind::kSend, {}, std::move(output));
}

void Http2Session::Reset(Http2Stream& stream, Http2Error error) {
  Queue(stream, Command::Kind::kReset, error, {});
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

// The strand.

void Http2Session::ExecuteQueue() {
  lock_.lock();
  batch_.swap(queue_);
  lock_.unlock();
  for (Command& command : batch_) Execute(command);
  batch_.clear();
}

void Http2Session::Flush() {
  ExecuteQueue();
  const uint8_t* bytes = nullptr;
  ssize_t size = 0;
  do {
    while ((size = nghttp2_session_mem_send(session_, &bytes)) > 0) {
      frames_.Append(std::string_view(reinterpret_cast<const char*>(bytes), size));
    }
  } while (size == 0 && (AdmitWaiting() || (!cut_short_.empty() && ResetCutShort())));
  if (size < 0) connection_.Close(Status(EPROTO, nghttp2_strerror(static_cast<int>(size))));
  if (!frames_.Empty()) connection_.Write(std::exchange(frames_, {}));
}

void Http2Session::Refuse(Http2Stream& stream) {
  nghttp2_submit_rst_stream(session_, 0, stream.id_, NGHTTP2_REFUSED_STREAM);
}

void Http2Session::SendContinue(Http2Stream& stream) {
  static constexpr HttpHeaders::Field kContinue[] = {{":status", "100"}};
  const NameValues fields{Http2Fields(kContinue)};
  nghttp2_submit_headers(session_, 0, stream.id_, nullptr, fields.data(), fields.size(), nullptr);
}

void Http2Session::Conclude(Http2Stream& stream, Http2Output last) {
  if (!stream.output_.Empty()) {
    nghttp2_submit_rst_stream(session_, 0, stream.id_, NGHTTP2_CANCEL);
  } else if (!stream.has_last_) {
    Submit(stream, last);
  }
  stream.has_last_ = true;
}

void Http2Session::Ping() { nghttp2_submit_ping(session_, 0, nullptr); }

size_t Http2Session::max_streams() const {
  return nghttp2_session_get_remote_settings(session_, NGHTTP2_SETTINGS_MAX_CONCURRENT_STREAMS);
}

void Http2Session::RefuseBeyond(size_t streams) {
  holds_requests_ = true;
  ExecuteQueue();
  holds_requests_ = false;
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

void Http2Session::Execute(Command& command) {
  Http2Stream& stream = *command.stream;
  if (stream.closed_) return NoteSent(stream, command.output.data.ByteSize());
  switch (command.kind) {
    case Command::Kind::kSend:
      if (stream.has_last_) return NoteSent(stream, command.output.data.ByteSize());
      return Submit(stream, command.output);
    case Command::Kind::kReset:
      if (stream.waiting_) return Close(stream, command.error);
      nghttp2_submit_rst_stream(session_, 0, stream.id_, static_cast<uint32_t>(command.error));
      return;
    case Command::Kind::kCutShort:
      return cut_short_.push_back(command.stream);
    case Command::Kind::kGrantWindow:
      return GrantWindow(stream);
  }
}

void Http2Session::Submit(Http2Stream& stream, Http2Output& output) {
  AppendCompactly(std::move(output.data), &stream.output_);
  longest_output_ = std::max(longest_output_, stream.output_.ByteSize());
  stream.trailers_ = std::move(output.trailers);
  stream.has_last_ = output.last;
  // nghttp2 asks for no data without window, so trailers that wait for no data must go round it.
  const bool only_trailers = stream.output_.Empty() && !stream.trailers_.empty();
  stream.output_ended_ = output.last && !only_trailers;
  if (output.head.empty()) {
    if (std::exchange(stream.deferred_, false)) nghttp2_session_resume_data(session_, stream.id_);
  } else if (role_ == Role::kServer) {
    SubmitResponse(stream, output.head);
  } else {
    Adopt(stream, 0);
    if (waiting_.empty() && !holds_requests_ && !MustWait(streams_.size() - 1)) {
      SubmitRequest(stream, output.head);
    } else {
      stream.waiting_ = waiting_.insert(waiting_.end(), {&stream, std::move(output.head)});
    }
  }
  if (only_trailers) SubmitTrailers(stream);
}

void Http2Session::SubmitResponse(Http2Stream& stream, const Http2Fields& head) {
  const NameValues fields(head);
  const DataSource data(stream);
  stream.answered_ = true;
  if (nghttp2_submit_response(session_, stream.id_, fields.data(), fields.size(),
                              stream.output_ended_ && stream.output_.Empty() ? nullptr : &data)) {
    nghttp2_submit_rst_stream(session_, 0, stream.id_, NGHTTP2_INTERNAL_ERROR);
  }
}

void Http2Session::SubmitTrailers(Http2Stream& stream) {
  const NameValues fields(stream.trailers_);
  if (nghttp2_submit_trailer(session_, stream.id_, fields.data(), fields.size()) != 0) {
    nghttp2_submit_rst_stream(session_, 0, stream.id_, NGHTTP2_INTERNAL_ERROR);
  }
}

void Http2Session::SubmitRequest(Http2Stream& stream, Http2Fields& head) {
  if (nghttp2_session_check_request_allowed(session_)) {
    stream.OnLeaving(&head);
    const NameValues fields(head);
    const DataSource data(stream);
    stream.id_ =
        nghttp2_submit_request(session_, nullptr, fields.data(), fields.size(), &data, &stream);
    if (stream.id_ > 0) return;
  }
  OnGoAway(Http2Error::kNone, {});  // Or the connection has used up its stream ids.
  Close(stream, Http2Error::kRefusedStream);
}

// A request that can never be sent does not wait to be refused.
bool Http2Session::MustWait(size_t open_streams) const {
  return open_streams >= max_streams() && nghttp2_session_check_request_allowed(session_);
}

// Returns whether there were any to admit.
bool Http2Session::AdmitWaiting() {
  const size_t before = waiting_.size();
  while (!waiting_.empty() && !MustWait(streams_.size() - waiting_.size())) {
    Http2Stream::Waiting first = std::move(waiting_.front());
    waiting_.pop_front();
    first.stream->waiting_.reset();
    SubmitRequest(*first.stream, first.head);
  }
  return waiting_.size() != before;
}

// Returns whether any was ready for that. nghttp2 drops what it has yet to send of a reset stream.
bool Http2Session::ResetCutShort() {
  return 0 != std::erase_if(cut_short_, [this](const RefPtr<Http2Stream>& stream) {
           if (!stream->output_.Empty()) return false;
           if (!stream->closed_)
             nghttp2_submit_rst_stream(session_, 0, stream->id_, NGHTTP2_INTERNAL_ERROR);
           return true;
         });
}

void Http2Session::GrantWindow(Http2Stream& stream) {
  if (!stream.WantsData()) {
    stream.window_withheld_ = true;
    if (!stream.WantsData()) return;
  }
  nghttp2_session_consume_stream(session_, stream.id_, std::exchange(stream.withheld_bytes_, 0));
}

void Http2Session::NoteSent(Http2Stream& stream, size_t bytes) {
  if (bytes == 0) return;
  unsent_bytes_.fetch_sub(bytes, std::memory_order_relaxed);
  if ((stream.unsent_bytes_ -= bytes) >= kRoomBytes) return;
  if (stream.room_wanted_.load() && stream.room_wanted_.exchange(false)) stream.OnRoom();
}

void Http2Session::Adopt(Http2Stream& stream, int32_t id) {
  stream.id_ = id;
  stream.index_ = streams_.size();
  streams_.emplace_back(&stream);
}

void Http2Session::Close(Http2Stream& stream, Http2Error error) {
  stream.closed_ = true;
  if (receiving_ == &stream) receiving_ = nullptr;
  if (stream.waiting_) waiting_.erase(*stream.waiting_);
  stream.OnClosed(error);
  NoteSent(stream, std::exchange(stream.output_, {}).ByteSize());
  streams_.back()->index_ = stream.index_;
  std::swap(streams_[stream.index_], streams_.back());
  streams_.pop_back();
}

void Http2Session::AnnounceGoAway() {
  if (leaving_ != Leaving::kNo) return;
  leaving_ = Leaving::kAnnounced;
  nghttp2_submit_shutdown_notice(session_);
  Flush();  // Or the ping would overtake it.
  nghttp2_submit_ping(session_, 0, reinterpret_cast<const uint8_t*>(kLeavingPing.data()));
  Flush();
}

// nghttp2 accepts streams until the frame is written, so nothing may be read in between.
void Http2Session::GoAway(Http2Error error) {
  if (std::exchange(leaving_, Leaving::kGone) == Leaving::kGone) return;
  nghttp2_submit_goaway(session_, 0, nghttp2_session_get_last_proc_stream_id(session_),
                        static_cast<uint32_t>(error), nullptr, 0);
  Flush();
}

bool Http2Session::finished() const {
  return !nghttp2_session_want_read(session_) && !nghttp2_session_want_write(session_);
}

}  // namespace flare::internal
