#include "flare/http/internal/http2_session.h"

#include <fmt/core.h>
#include <nghttp2/nghttp2.h>

#include <algorithm>
#include <array>
#include <new>
#include <utility>

#include "flare/fiber/internal/current.h"
#include "flare/http/internal/syntax.h"
#include "flare/io/internal/connection.h"

namespace flare::internal {
namespace {

// A stream's window is what one that is not being read may hold. The connection's is given back as
// bytes arrive, so that a stalled stream holds up no other.
constexpr uint32_t kStreamWindowBytes = 1 << 20;
constexpr int32_t kConnectionWindowBytes = 16 << 20;

constexpr size_t kRoomBytes = size_t{128} * 1024;  // A stream's unsent output: two full writes.
constexpr size_t kFieldOverheadBytes = 32;         // RFC 9113, section 6.5.2.
constexpr size_t kFrameHeaderBytes = 9;

// A block of fields that is too large fails its stream. One that goes on to this ends the
// connection.
constexpr size_t kMaxDiscardedFieldBytes = size_t{1} << 20;
// How many more of its streams a client may have reset than it has let end.
constexpr size_t kMaxExcessResets = 10000;
// A peer that asks for acknowledgements with this much unread will not read them.
constexpr size_t kMaxBacklogToAcknowledge = size_t{512} << 20;

constexpr std::string_view kOmittedFields[] = {
    "connection", "keep-alive", "proxy-connection", "transfer-encoding",
    "upgrade",    "te",         "content-length"};

// Fewer bytes are copied, as a slice keeps its whole block alive and takes an entry of a write.
constexpr size_t kMinSharedBytes = 2048;

void Move(NoncontiguousBuffer& from, size_t bytes, NoncontiguousBuffer& to) {
  if (bytes >= kMinSharedBytes) return to.Append(from.Cut(bytes));
  while (bytes != 0) {
    const std::string_view part = from.FirstContiguous().substr(0, bytes);
    to.Append(part);
    from.Skip(part.size());
    bytes -= part.size();
  }
}

std::string_view View(const uint8_t* bytes, size_t size) {
  return {reinterpret_cast<const char*>(bytes), size};
}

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

void AppendCompactly(NoncontiguousBuffer piece, NoncontiguousBuffer* to) {
  to->Empty() ? void(*to = std::move(piece)) : Move(piece, piece.ByteSize(), *to);
}

// nghttp2 lowers the case of the names that it copies.
void Http2Fields::Add(std::string_view name, std::string_view value) {
  constexpr size_t kUsualBytes = 256;
  if (added_.empty()) added_.reserve(kUsualBytes);
  added_.append(name).append(1, '\0').append(TrimBlanks(value)).append(1, '\0');
}

void Http2Fields::Add(const HttpHeaders& headers) {
  for (const HttpHeaders::Field& field : headers) {
    const auto is_named = [&](std::string_view name) {
      return EqualsIgnoringCase(field.name, name);
    };
    if (std::ranges::none_of(kOmittedFields, is_named)) Add(field.name, field.value);
  }
}

bool Http2Stream::HasRoom() {
  if (unsent_bytes_.load() < kRoomBytes) return true;
  room_wanted_ = true;
  return unsent_bytes_.load() < kRoomBytes;
}

// What nghttp2 calls.
struct Http2Session::Callbacks {
  static const nghttp2_session_callbacks* Table() {
    static const nghttp2_session_callbacks* const table = [] {
      nghttp2_session_callbacks* made = nullptr;
      if (nghttp2_session_callbacks_new(&made) != 0) throw std::bad_alloc();
      nghttp2_session_callbacks_set_on_begin_headers_callback(made, BeginFields);
      nghttp2_session_callbacks_set_on_header_callback(made, Field);
      nghttp2_session_callbacks_set_on_data_chunk_recv_callback(made, Data);
      nghttp2_session_callbacks_set_on_frame_recv_callback(made, FrameReceived);
      nghttp2_session_callbacks_set_on_frame_send_callback(made, FrameSent);
      nghttp2_session_callbacks_set_on_stream_close_callback(made, StreamClosed);
      nghttp2_session_callbacks_set_send_data_callback(made, WriteData);
      return made;
    }();
    return table;
  }

  static Http2Session& Self(void* self) { return *static_cast<Http2Session*>(self); }
  static Http2Stream* Find(nghttp2_session* session, int32_t id) {
    return static_cast<Http2Stream*>(nghttp2_session_get_stream_user_data(session, id));
  }
  static bool EndsStream(const nghttp2_frame& frame) {
    return (frame.hd.type == NGHTTP2_HEADERS || frame.hd.type == NGHTTP2_DATA) &&
           (frame.hd.flags & NGHTTP2_FLAG_END_STREAM);
  }

  static int BeginFields(nghttp2_session* session, const nghttp2_frame* frame, void* user) {
    Http2Session& self = Self(user);
    const int32_t id = frame->hd.stream_id;
    if (frame->hd.type == NGHTTP2_HEADERS && frame->headers.cat == NGHTTP2_HCAT_REQUEST) {
      if (const RefPtr<Http2Stream> stream = self.NewStream()) {
        self.Adopt(*stream, id);
        nghttp2_session_set_stream_user_data(session, id, stream.get());
      } else {
        nghttp2_submit_rst_stream(session, 0, id, NGHTTP2_REFUSED_STREAM);
      }
    }
    self.receiving_ = Find(session, id);
    self.field_bytes_ = 0;
    return 0;
  }

  static int Field(nghttp2_session* /*session*/, const nghttp2_frame* /*frame*/,
                   const uint8_t* name, size_t name_size, const uint8_t* value, size_t value_size,
                   uint8_t /*flags*/, void* user) {
    Http2Session& self = Self(user);
    self.field_bytes_ += name_size + value_size + kFieldOverheadBytes;
    if (self.field_bytes_ > kMaxDiscardedFieldBytes) {
      return self.Fail(Http2Error::kEnhanceYourCalm, "a block of header fields exceeds 1 MiB");
    }
    if (self.receiving_ && self.field_bytes_ <= kMaxFieldBytes) {
      self.receiving_->OnField(View(name, name_size), View(value, value_size));
    }
    return 0;
  }

  static int Data(nghttp2_session* session, uint8_t /*flags*/, int32_t id, const uint8_t* bytes,
                  size_t size, void* user) {
    Http2Session& self = Self(user);
    nghttp2_session_consume_connection(session, size);
    Http2Stream* stream = Find(session, id);
    if (!stream || size == 0) return 0;
    NoncontiguousBuffer data;
    self.slice_.Skip(View(bytes, size).data() - self.slice_.FirstContiguous().data());
    Move(self.slice_, size, data);
    stream->OnData(std::move(data));
    stream->withheld_bytes_ += size;
    self.GrantWindow(*stream);
    return 0;
  }

  static int FrameReceived(nghttp2_session* session, const nghttp2_frame* frame, void* user) {
    Http2Session& self = Self(user);
    const uint8_t type = frame->hd.type;
    if (type == NGHTTP2_GOAWAY) self.OnGoAway();
    if ((type == NGHTTP2_PING || type == NGHTTP2_SETTINGS) &&
        self.connection_.backlog_hint() > kMaxBacklogToAcknowledge) {
      return self.Fail(Http2Error::kEnhanceYourCalm, "the peer sends, and does not read");
    }
    const int32_t id = frame->hd.stream_id;
    Http2Stream* stream = Find(session, id);
    if (!stream) return 0;
    if (type == NGHTTP2_HEADERS) stream->OnFieldsEnd(self.field_bytes_ > kMaxFieldBytes);
    if (!EndsStream(*frame)) return 0;
    stream->OnEnd();
    const bool has_sent_all = nghttp2_session_get_stream_local_close(session, id) == 1;
    if (self.role_ == Role::kClient && !has_sent_all) {
      nghttp2_submit_rst_stream(session, 0, id, NGHTTP2_NO_ERROR);
    } else if (self.role_ == Role::kServer && has_sent_all) {
      // curl 7.88 sees that a request which was answered early is over only when more bytes come.
      nghttp2_submit_ping(session, 0, nullptr);
    }
    return 0;
  }

  static int FrameSent(nghttp2_session* session, const nghttp2_frame* frame, void* user) {
    Http2Session& self = Self(user);
    const int32_t id = frame->hd.stream_id;
    if (frame->hd.type == NGHTTP2_GOAWAY && frame->goaway.error_code != 0 && self.failure_.ok()) {
      self.failure_ = Status(
          EPROTO, fmt::format("HTTP/2 {}: {}", NameOf(Http2Error{frame->goaway.error_code}),
                              View(frame->goaway.opaque_data, frame->goaway.opaque_data_len)));
    }
    if (self.role_ == Role::kServer && EndsStream(*frame) &&
        !nghttp2_session_get_stream_remote_close(session, id)) {
      const Http2Stream* stream = Find(session, id);
      if (stream && stream->IsOpenEnded())
        nghttp2_submit_rst_stream(session, 0, id, NGHTTP2_NO_ERROR);
    }
    return 0;
  }

  static int StreamClosed(nghttp2_session* session, int32_t id, uint32_t error, void* user) {
    Http2Session& self = Self(user);
    Http2Stream* stream = Find(session, id);
    if (!stream || !stream->output_ended_) {
      ++self.excess_resets_;
    } else if (self.excess_resets_ != 0) {
      --self.excess_resets_;
    }
    if (stream) self.Close(*stream, Http2Error{error});
    return 0;
  }

  // Says how much the next DATA frame holds. WriteData then moves those bytes.
  static ssize_t MeasureData(nghttp2_session* session, int32_t id, uint8_t* /*buffer*/,
                             size_t at_most, uint32_t* flags, nghttp2_data_source* source,
                             void* /*user*/) {
    auto& stream = *static_cast<Http2Stream*>(source->ptr);
    const size_t size = std::min(at_most, stream.output_.ByteSize());
    if (stream.output_.Empty() && !stream.output_ended_) {
      stream.deferred_ = true;
      return NGHTTP2_ERR_DEFERRED;
    }
    *flags |= NGHTTP2_DATA_FLAG_NO_COPY;
    if (stream.output_ended_ && size == stream.output_.ByteSize()) {
      *flags |= NGHTTP2_DATA_FLAG_EOF;
      if (!stream.trailers_.empty()) {
        *flags |= NGHTTP2_DATA_FLAG_NO_END_STREAM;
        const NameValues fields(stream.trailers_);
        if (nghttp2_submit_trailer(session, id, fields.data(), fields.size()) != 0) {
          return NGHTTP2_ERR_TEMPORAL_CALLBACK_FAILURE;
        }
      }
    }
    return static_cast<ssize_t>(size);
  }

  static int WriteData(nghttp2_session* /*session*/, nghttp2_frame* /*frame*/,
                       const uint8_t* header, size_t size, nghttp2_data_source* source,
                       void* user) {
    Http2Session& self = Self(user);
    auto& stream = *static_cast<Http2Stream*>(source->ptr);
    self.frames_.Append(View(header, kFrameHeaderBytes));
    Move(stream.output_, size, self.frames_);
    self.NoteSent(stream, size);
    return 0;
  }
};

Http2Session::Http2Session(Connection& connection, Role role)
    : connection_(connection), role_(role) {
  nghttp2_option* option = nullptr;
  if (nghttp2_option_new(&option) != 0) throw std::bad_alloc();
  nghttp2_option_set_no_auto_window_update(option, 1);
  nghttp2_option_set_no_closed_streams(option, 1);
  // gRPC's own servers leave the spaces at the ends of a status text.
  nghttp2_option_set_no_rfc9113_leading_and_trailing_ws_validation(option, 1);
  // Its limit of 33 resets a second would cut off a busy client that hedges. See kMaxExcessResets.
  nghttp2_option_set_stream_reset_rate_limit(option, UINT32_MAX, UINT32_MAX);
  const auto make =
      role == Role::kServer ? nghttp2_session_server_new2 : nghttp2_session_client_new2;
  const int error = make(&session_, Callbacks::Table(), this, option);
  nghttp2_option_del(option);
  if (error != 0) throw std::bad_alloc();

  const nghttp2_settings_entry settings[] = {
      role == Role::kServer
          ? nghttp2_settings_entry{NGHTTP2_SETTINGS_MAX_CONCURRENT_STREAMS, kMaxStreams}
          : nghttp2_settings_entry{NGHTTP2_SETTINGS_ENABLE_PUSH, 0},
      {NGHTTP2_SETTINGS_INITIAL_WINDOW_SIZE, kStreamWindowBytes},
      {NGHTTP2_SETTINGS_MAX_HEADER_LIST_SIZE, kMaxFieldBytes},
      {NGHTTP2_SETTINGS_NO_RFC7540_PRIORITIES, 1}};
  nghttp2_submit_settings(session_, 0, settings, std::size(settings));
  nghttp2_session_set_local_window_size(session_, 0, 0, kConnectionWindowBytes);
}

Http2Session::~Http2Session() { nghttp2_session_del(session_); }

// Any thread.

void Http2Session::Send(Http2Stream& stream, Http2Output output) {
  stream.unsent_bytes_ += output.data.ByteSize();
  unsent_bytes_.fetch_add(output.data.ByteSize(), std::memory_order_relaxed);
  Queue({RefPtr<Http2Stream>(&stream), Command::Kind::kSend, {}, std::move(output)});
}

void Http2Session::Reset(Http2Stream& stream, Http2Error error) {
  Queue({RefPtr<Http2Stream>(&stream), Command::Kind::kReset, error, {}});
}

void Http2Session::ResumeReceiving(Http2Stream& stream) {
  if (!stream.window_withheld_.load() || !stream.window_withheld_.exchange(false)) return;
  Queue({RefPtr<Http2Stream>(&stream), Command::Kind::kGrantWindow, {}, {}});
}

void Http2Session::Queue(Command command) {
  lock_.lock();
  const bool first = queue_.empty();
  queue_.push_back(std::move(command));
  lock_.unlock();
  if (first) Wake();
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

Status Http2Session::Receive(NoncontiguousBuffer& input) {
  while (!input.Empty() && failure_.ok()) {
    const std::string_view bytes = input.FirstContiguous();
    const NoncontiguousBuffer held = slice_ = input.Cut(bytes.size());
    const ssize_t read = nghttp2_session_mem_recv(
        session_, reinterpret_cast<const uint8_t*>(bytes.data()), bytes.size());
    slice_.Clear();
    if (read < 0) Fail(Http2Error::kInternal, nghttp2_strerror(static_cast<int>(read)));
    if (role_ == Role::kServer && excess_resets_ > kMaxExcessResets) {
      Fail(Http2Error::kEnhanceYourCalm,
           fmt::format("over {} more streams were reset than were answered", kMaxExcessResets));
    }
  }
  // For a fault that nghttp2 has found by itself, only the GOAWAY that it sends has the cause.
  if (failure_.ok() && !nghttp2_session_want_read(session_)) Flush();
  return failure_;
}

int Http2Session::Fail(Http2Error error, std::string why) {
  if (failure_.ok()) {
    failure_ = Status(EPROTO, "HTTP/2: " + std::move(why));
    nghttp2_session_terminate_session(session_, static_cast<uint32_t>(error));
  }
  return NGHTTP2_ERR_CALLBACK_FAILURE;
}

void Http2Session::Flush() {
  lock_.lock();
  batch_.swap(queue_);
  lock_.unlock();
  for (Command& command : batch_) Execute(command);
  batch_.clear();

  const uint8_t* bytes = nullptr;
  ssize_t size = 0;
  while ((size = nghttp2_session_mem_send(session_, &bytes)) > 0) frames_.Append(View(bytes, size));
  if (size < 0) connection_.Close(Status(EPROTO, nghttp2_strerror(static_cast<int>(size))));
  if (!frames_.Empty()) connection_.Write(std::exchange(frames_, {}));
}

void Http2Session::Execute(Command& command) {
  Http2Stream& stream = *command.stream;
  if (stream.closed_) return NoteSent(stream, command.output.data.ByteSize());
  switch (command.kind) {
    case Command::Kind::kSend:
      return Submit(stream, command.output);
    case Command::Kind::kReset:
      nghttp2_submit_rst_stream(session_, 0, stream.id_, static_cast<uint32_t>(command.error));
      return;
    case Command::Kind::kGrantWindow:
      return GrantWindow(stream);
  }
}

void Http2Session::Submit(Http2Stream& stream, Http2Output& output) {
  const bool has_data = !output.data.Empty();
  AppendCompactly(std::move(output.data), &stream.output_);
  stream.trailers_ = std::move(output.trailers);
  stream.output_ended_ = output.last;
  if (!output.head.empty()) {
    SubmitHead(stream, output.head, output.last && !has_data && stream.trailers_.empty());
  } else if (std::exchange(stream.deferred_, false)) {
    nghttp2_session_resume_data(session_, stream.id_);
  }
}

void Http2Session::SubmitHead(Http2Stream& stream, const Http2Fields& head, bool alone) {
  const NameValues fields(head);
  const nghttp2_data_provider provider{{.ptr = &stream}, Callbacks::MeasureData};
  const nghttp2_data_provider* const data = alone ? nullptr : &provider;
  if (role_ == Role::kServer) {
    if (nghttp2_submit_response(session_, stream.id_, fields.data(), fields.size(), data) != 0) {
      nghttp2_submit_rst_stream(session_, 0, stream.id_, NGHTTP2_INTERNAL_ERROR);
    }
    return;
  }
  const int32_t id =
      nghttp2_submit_request(session_, nullptr, fields.data(), fields.size(), data, &stream);
  Adopt(stream, id);
  if (id > 0) return;
  OnGoAway();  // The connection has used up its stream ids.
  Close(stream, Http2Error::kRefusedStream);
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
  stream.OnClosed(error);
  NoteSent(stream, std::exchange(stream.output_, {}).ByteSize());
  streams_.back()->index_ = stream.index_;
  std::swap(streams_[stream.index_], streams_.back());
  streams_.pop_back();
}

void Http2Session::AnnounceGoAway() {
  nghttp2_submit_shutdown_notice(session_);
  Flush();
}

void Http2Session::GoAway() {
  nghttp2_session_terminate_session(session_, NGHTTP2_NO_ERROR);
  Flush();
}

bool Http2Session::finished() const {
  return !nghttp2_session_want_read(session_) && !nghttp2_session_want_write(session_);
}

}  // namespace flare::internal
