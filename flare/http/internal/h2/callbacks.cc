// The half of Http2Session that nghttp2 calls: what the peer sends, and the limits on it.
#include <dlfcn.h>
#include <fmt/core.h>
#include <nghttp2/nghttp2.h>

#include <algorithm>
#include <chrono>
#include <new>
#include <utility>

#include "flare/base/internal/compact.h"
#include "flare/base/logging.h"
#include "flare/http/internal/h2/session.h"
#include "flare/io/internal/connection.h"

namespace flare::internal {
namespace {

// A stream's window is what one that is not being read may hold. The connection's is given back as
// bytes arrive, so that a stalled stream holds up no other.
constexpr uint32_t kStreamWindowBytes = 1 << 20;
constexpr int32_t kConnectionWindowBytes = 16 << 20;

// The longest frame that is taken, and sent to a peer that takes it. Each frame cuts a message into
// one more slice, and at HTTP/2's default of 16 KiB that adds a tenth to the cost of a large call.
constexpr uint32_t kMaxFrameBytes = 256 << 10;

// Before a server has said how many it allows. It refuses the others, and some close on too many.
constexpr uint32_t kStreamsBeforeSettings = 8;

constexpr size_t kFieldOverheadBytes = 32;  // RFC 9113, section 6.5.2.
constexpr size_t kFrameHeaderBytes = 9;
constexpr size_t kMaxFirstFrameBytes = 16384;  // HTTP/2's default.
constexpr std::string_view kSettingsAck("\0\0\0\4\1\0\0\0\0", kFrameHeaderBytes);

// A block of fields that is too large fails its stream. One that goes on to this ends the
// connection.
constexpr size_t kMaxDiscardedFieldBytes = size_t{1} << 20;
// How many more of its streams a client may have reset unanswered than it has had answered, before
// it must connect again. Time forgives them too.
constexpr size_t kMaxExcessResets = 10000;
constexpr std::chrono::milliseconds kTimeToForgiveAReset{10};
// A peer that asks for acknowledgements with this much unread will not read them.
constexpr size_t kMaxBacklogToAcknowledge = size_t{512} << 20;

std::string_view View(const uint8_t* bytes, size_t size) {
  return {reinterpret_cast<const char*>(bytes), size};
}

// From 1.67 on, nghttp2 ends a connection that gets many frames for closed streams, as one does
// whose replies cross the resets of calls that timed out. The library may be newer than its header.
void LiftGlitchLimit(nghttp2_option* option) {
#if NGHTTP2_VERSION_NUM >= 0x014300
  nghttp2_option_set_glitch_rate_limit(option, UINT32_MAX, UINT32_MAX);
#else
  static const auto set_limit = reinterpret_cast<void (*)(nghttp2_option*, uint64_t, uint64_t)>(
      dlsym(RTLD_DEFAULT, "nghttp2_option_set_glitch_rate_limit"));
  if (set_limit) set_limit(option, UINT32_MAX, UINT32_MAX);
#endif
}

}  // namespace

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
      nghttp2_session_callbacks_set_on_frame_not_send_callback(made, FrameNotSent);
      nghttp2_session_callbacks_set_on_stream_close_callback(made, StreamClosed);
      nghttp2_session_callbacks_set_data_source_read_length_callback(made, DataFrameLimit);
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
    self.NoteRun(id, size);
    NoncontiguousBuffer data;
    self.slice_.Skip(View(bytes, size).data() - self.slice_.FirstContiguous().data());
    MoveCompactly(self.slice_, size, &data);
    stream->OnData(std::move(data));
    stream->withheld_bytes_ += size;
    self.GrantWindow(*stream);
    return 0;
  }

  static int ConnectionFrameReceived(Http2Session& self, const nghttp2_frame& frame) {
    const uint8_t type = frame.hd.type;
    if (type == NGHTTP2_GOAWAY) {
      self.OnGoAway(Http2Error{frame.goaway.error_code},
                    View(frame.goaway.opaque_data, frame.goaway.opaque_data_len));
    }
    if (type != NGHTTP2_PING && type != NGHTTP2_SETTINGS) return 0;
    if (!(frame.hd.flags & NGHTTP2_FLAG_ACK)) {
      if (self.connection_.backlog_hint() > kMaxBacklogToAcknowledge) {
        return self.Fail(Http2Error::kEnhanceYourCalm, "the peer sends, and does not read");
      }
      if (type == NGHTTP2_SETTINGS) self.OnSettings();
    } else if (type == NGHTTP2_PING && self.leaving_ == Leaving::kAnnounced &&
               View(frame.ping.opaque_data, sizeof frame.ping.opaque_data) == kLeavingPing) {
      self.leaving_ = Leaving::kHeard;
    }
    return 0;
  }

  static int FrameReceived(nghttp2_session* session, const nghttp2_frame* frame, void* user) {
    Http2Session& self = Self(user);
    const uint8_t type = frame->hd.type;
    const int32_t id = frame->hd.stream_id;
    if (id == 0) return ConnectionFrameReceived(self, *frame);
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
    if (frame->hd.type == NGHTTP2_GOAWAY && self.failure_.ok() &&
        !self.IsGraceful(Http2Error{frame->goaway.error_code})) {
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

  // nghttp2 closes the stream of a request that it cannot send, but leaves a response's open.
  static int FrameNotSent(nghttp2_session* session, const nghttp2_frame* frame, int error,
                          void* user) {
    Http2Session& self = Self(user);
    if (self.role_ == Role::kServer && error == NGHTTP2_ERR_FRAME_SIZE_ERROR) {
      FLARE_LOG_ERROR_EVERY_SECOND("Failing a call from {}: its response's fields exceed {} bytes",
                                   self.connection_.peer(), kMaxFieldBytes);
      nghttp2_submit_rst_stream(session, 0, frame->hd.stream_id, NGHTTP2_INTERNAL_ERROR);
    }
    return 0;
  }

  static int StreamClosed(nghttp2_session* session, int32_t id, uint32_t error, void* user) {
    Http2Session& self = Self(user);
    Http2Stream* stream = Find(session, id);
    if (!stream || !stream->answered_) {
      ++self.excess_resets_;
    } else if (self.excess_resets_ != 0) {
      --self.excess_resets_;
    }
    if (stream) self.Close(*stream, Http2Error{error});
    return 0;
  }

  // nghttp2 applies the windows and the peer's limit. It also grows a buffer of its own to the
  // result, so that is no more than a stream has had to send.
  static ssize_t DataFrameLimit(nghttp2_session* /*session*/, uint8_t /*type*/, int32_t /*id*/,
                                int32_t /*connection_window*/, int32_t /*stream_window*/,
                                uint32_t /*peer_limit*/, void* user) {
    return static_cast<ssize_t>(std::min<size_t>(Self(user).longest_output_, kMaxFrameBytes));
  }

  static int WriteData(nghttp2_session* /*session*/, nghttp2_frame* /*frame*/,
                       const uint8_t* header, size_t size, nghttp2_data_source* source,
                       void* user) {
    Http2Session& self = Self(user);
    auto& stream = *static_cast<Http2Stream*>(source->ptr);
    self.frames_.Append(View(header, kFrameHeaderBytes));
    MoveCompactly(stream.output_, size, &self.frames_);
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
  nghttp2_option_set_max_send_header_block_length(option, kMaxFieldBytes);
  // gRPC's own servers leave the spaces at the ends of a status text.
  nghttp2_option_set_no_rfc9113_leading_and_trailing_ws_validation(option, 1);
  // Its limit of 33 resets a second would cut off a busy client that hedges. See kMaxExcessResets.
  nghttp2_option_set_stream_reset_rate_limit(option, UINT32_MAX, UINT32_MAX);
  LiftGlitchLimit(option);
  nghttp2_option_set_peer_max_concurrent_streams(option, kStreamsBeforeSettings);
  const auto make =
      role == Role::kServer ? nghttp2_session_server_new2 : nghttp2_session_client_new2;
  const int error = make(&session_, Callbacks::Table(), this, option);
  nghttp2_option_del(option);
  if (error != 0) throw std::bad_alloc();
  SendSettings();
}

Http2Session::~Http2Session() { nghttp2_session_del(session_); }

// A peer may use our settings before its acknowledgement leaves, while nghttp2 applies them only
// when that arrives. So it is first given a copy that is never sent, which ReceiveGreeting
// acknowledges. The copy lacks the first, as a client cannot keep to that before it has heard it.
void Http2Session::SendSettings() {
  const nghttp2_settings_entry settings[] = {
      role_ == Role::kServer
          ? nghttp2_settings_entry{NGHTTP2_SETTINGS_MAX_CONCURRENT_STREAMS, kMaxStreams}
          : nghttp2_settings_entry{NGHTTP2_SETTINGS_ENABLE_PUSH, 0},
      {NGHTTP2_SETTINGS_INITIAL_WINDOW_SIZE, kStreamWindowBytes},
      {NGHTTP2_SETTINGS_MAX_FRAME_SIZE, kMaxFrameBytes},
      {NGHTTP2_SETTINGS_MAX_HEADER_LIST_SIZE, kMaxFieldBytes},
      {NGHTTP2_SETTINGS_NO_RFC7540_PRIORITIES, 1}};
  nghttp2_submit_settings(session_, 0, settings + 1, std::size(settings) - 1);
  for (const uint8_t* unsent = nullptr; nghttp2_session_mem_send(session_, &unsent) > 0;) {
  }
  if (role_ == Role::kClient) frames_.Append(kHttp2Preface);  // It went with the copy.
  nghttp2_submit_settings(session_, 0, settings, std::size(settings));
  nghttp2_session_set_local_window_size(session_, 0, 0, kConnectionWindowBytes);
}

// False until all of it is there. nghttp2 refuses any but SETTINGS by its header.
bool Http2Session::ReceiveGreeting(NoncontiguousBuffer& input) {
  const size_t at = role_ == Role::kServer ? kHttp2Preface.size() : 0;
  size_t size = at + kFrameHeaderBytes;
  if (input.ByteSize() < size) return false;
  uint8_t front[kHttp2Preface.size() + kFrameHeaderBytes];
  FlattenToSlow(input, front, size);
  const size_t length = front[at] << 16 | front[at + 1] << 8 | front[at + 2];
  const bool is_settings = front[at + 3] == NGHTTP2_SETTINGS && length <= kMaxFirstFrameBytes;
  if (is_settings) size += length;
  if (input.ByteSize() < size) return false;
  NoncontiguousBuffer greeting = input.Cut(size);
  if (is_settings) greeting.Append(kSettingsAck);
  Feed(greeting);
  return greeted_ = true;
}

void Http2Session::Feed(NoncontiguousBuffer& input) {
  while (!input.Empty() && failure_.ok()) {
    const std::string_view bytes = input.FirstContiguous();
    const NoncontiguousBuffer held = slice_ = input.Cut(bytes.size());
    const ssize_t read = nghttp2_session_mem_recv(
        session_, reinterpret_cast<const uint8_t*>(bytes.data()), bytes.size());
    slice_.Clear();
    if (read < 0) Fail(Http2Error::kInternal, nghttp2_strerror(static_cast<int>(read)));
    if (role_ == Role::kServer && HasResetTooMany()) GoAway(Http2Error::kEnhanceYourCalm);
  }
}

Status Http2Session::Receive(NoncontiguousBuffer& input) {
  if (!greeted_ && !ReceiveGreeting(input)) return {};
  connection_.ExpectBulk(false);  // Unless NoteRun finds some.
  Feed(input);
  if (leaving_ == Leaving::kHeard) GoAway();
  // For a fault that nghttp2 has found by itself, only the GOAWAY that it sends has the cause.
  if (failure_.ok() && !nghttp2_session_want_read(session_)) Flush();
  return failure_;
}

// Streams that take turns are not bulk: one that outlives the others would pin all of their blocks.
void Http2Session::NoteRun(int32_t id, size_t bytes) {
  run_bytes_ = bytes + (std::exchange(run_id_, id) == id ? run_bytes_ : 0);
  if (run_bytes_ > BufferBlock::kMediumBytes && IsWorthSharing(bytes, BufferBlock::kLargeBytes)) {
    connection_.ExpectBulk(true);
  }
}

// Time is credited only at the limit, so a burst after a long calm may reach twice that.
bool Http2Session::HasResetTooMany() {
  if (excess_resets_ <= kMaxExcessResets) return false;
  const SteadyTime now = ReadSteadyClock();
  const int64_t forgiven = (now - resets_forgiven_at_) / kTimeToForgiveAReset;
  resets_forgiven_at_ += forgiven * kTimeToForgiveAReset;
  excess_resets_ -= std::min<size_t>(forgiven, kMaxExcessResets);
  return excess_resets_ > kMaxExcessResets;
}

// Whether a GOAWAY of ours lets the open streams finish.
bool Http2Session::IsGraceful(Http2Error error) const {
  return error == Http2Error::kNone ||
         (error == Http2Error::kEnhanceYourCalm && leaving_ == Leaving::kGone);
}

int Http2Session::Fail(Http2Error error, std::string why) {
  if (failure_.ok()) {
    failure_ = Status(EPROTO, "HTTP/2: " + std::move(why));
    nghttp2_session_terminate_session(session_, static_cast<uint32_t>(error));
  }
  return NGHTTP2_ERR_CALLBACK_FAILURE;
}

}  // namespace flare::internal
