// The half of Http2Session that reads what the peer sends, and the limits on it. A fault in one
// message resets its stream. A fault in the frames ends the connection. Frames for a stream that
// has closed are dropped, as they may have crossed its reset.
#include <fmt/core.h>

#include <algorithm>
#include <chrono>
#include <optional>
#include <utility>

#include "flare/base/internal/compact.h"
#include "flare/http/internal/h2/session.h"
#include "flare/io/internal/connection.h"

namespace flare::internal {
namespace {

using h2::Header;
using h2::ReadNumber;
using h2::Setting;
using h2::Type;

constexpr size_t kFieldOverheadBytes = 32;  // RFC 9113, section 6.5.2.
constexpr uint32_t kMaxFrameSetting = (1 << 24) - 1;

// A block of fields that is too large fails its stream. One that goes on to this ends the
// connection.
constexpr size_t kMaxDiscardedFieldBytes = size_t{1} << 20;
// How many more of its streams a client may have reset unanswered than it has had answered, before
// it must connect again. Time forgives them too.
constexpr size_t kMaxExcessResets = 10000;
constexpr std::chrono::milliseconds kTimeToForgiveAReset{10};
// A peer that asks for acknowledgements with this much unread will not read them.
constexpr size_t kMaxBacklogToAcknowledge = size_t{512} << 20;

// The first `size` bytes, which must be there. If they are not in one piece, they go to `copy`.
std::string_view Peek(const NoncontiguousBuffer& input, size_t size, std::string* copy) {
  const std::string_view first = input.FirstContiguous();
  if (first.size() >= size) [[likely]]
    return {first.data(), size};
  return *copy = FlattenSlow(input, size);
}

bool HasValidLength(const Header& header) {
  switch (header.type) {
    case Type::kPriority:
      return header.length == h2::kPriorityBytes;
    case Type::kReset:
    case Type::kWindowUpdate:
      return header.length == sizeof(uint32_t);
    case Type::kSettings:
      return header.flags & h2::kAck ? header.length == 0 : header.length % h2::kSettingBytes == 0;
    case Type::kPing:
      return header.length == h2::kPingBytes;
    case Type::kGoAway:
      return header.length >= 2 * sizeof(uint32_t);
    default:
      return true;
  }
}

// Whether it has a stream if it must, and none if it must not.
bool HasValidPlace(const Header& header) {
  switch (header.type) {
    case Type::kData:
    case Type::kHeaders:
    case Type::kPriority:
    case Type::kReset:
    case Type::kContinuation:
      return header.stream != 0;
    case Type::kSettings:
    case Type::kPing:
    case Type::kGoAway:
      return header.stream == 0;
    default:
      return true;
  }
}

// Of a frame that is padded: what lies between the padding's length and the padding.
std::optional<std::string_view> Unpadded(std::string_view body) {
  if (body.empty() || static_cast<uint8_t>(body.front()) >= body.size()) return std::nullopt;
  return body.substr(1, body.size() - 1 - static_cast<uint8_t>(body.front()));
}

bool DependsOnItself(const Header& header, std::string_view priority) {
  return (ReadNumber(priority.data()) & h2::kMax31Bits) == header.stream;
}

}  // namespace

Status Http2Session::Receive(NoncontiguousBuffer& input) {
  connection_.ExpectBulk(false);  // Unless NoteRun finds some.
  while (failure_.ok() && (data_.stream != 0 ? ContinueData(input) : ReceiveNext(input))) {
  }
  if (std::exchange(windows_changed_, false)) ReviewWindows();
  if (role_ == Role::kServer && HasResetTooMany()) GoAway(Http2Error::kEnhanceYourCalm);
  if (leaving_ == Leaving::kHeard) GoAway();
  return failure_;
}

bool Http2Session::ReceiveNext(NoncontiguousBuffer& input) {
  if (awaits_preface_) [[unlikely]] {
    if (input.ByteSize() < kHttp2Preface.size()) return false;
    if (FlattenSlow(input.Cut(kHttp2Preface.size())) != kHttp2Preface) {
      return Fail(Http2Error::kProtocol, "the connection does not begin with the preface");
    }
    awaits_preface_ = false;
  }
  if (input.ByteSize() < Header::kBytes) return false;
  std::string copy;
  const Header header = Header::Read(Peek(input, Header::kBytes, &copy).data());
  if (!MayReceive(header)) return false;
  if (header.type == Type::kData) return BeginData(header, input);
  const size_t size = Header::kBytes + header.length;
  if (input.ByteSize() < size) return false;
  ReceiveWhole(header, Peek(input, size, &copy).substr(Header::kBytes));
  input.Skip(size);
  return true;
}

bool Http2Session::MayReceive(const Header& header) {
  if (awaits_settings_ && (header.type != Type::kSettings || (header.flags & h2::kAck))) {
    return Fail(Http2Error::kProtocol, "its first frame is not SETTINGS; does it speak HTTP/2?");
  }
  if (header.length > kMaxFrameBytes)
    return Fail(Http2Error::kFrameSize, "a frame exceeds 256 KiB");
  if (fields_.stream != (header.type == Type::kContinuation ? header.stream : 0)) {
    return Fail(Http2Error::kProtocol, "the frames of a block of header fields are not in a row");
  }
  if (!HasValidPlace(header)) return Fail(Http2Error::kProtocol, "a frame is on the wrong stream");
  if (!HasValidLength(header)) return Fail(Http2Error::kFrameSize, "a frame has the wrong length");
  const bool needs_stream = header.type == Type::kData || header.type == Type::kReset ||
                            (header.type == Type::kWindowUpdate && header.stream != 0) ||
                            (header.type == Type::kHeaders && role_ == Role::kClient);
  if (needs_stream && IsIdle(header.stream)) {
    return Fail(Http2Error::kProtocol, "a frame is for a stream that was never opened");
  }
  return true;
}

// Servers open no streams.
bool Http2Session::IsIdle(uint32_t id) const { return id > last_id_ || id % 2 == 0; }

// Null if what comes for that stream is to be dropped.
Http2Stream* Http2Session::FindReceiver(uint32_t id) {
  Http2Stream* stream = open_.Find(id);
  if (!stream || stream->reset_) return nullptr;
  if (!stream->received_end_) return stream;
  ResetNow(*stream, Http2Error::kStreamClosed);
  return nullptr;
}

// DATA.

bool Http2Session::BeginData(const Header& header, NoncontiguousBuffer& input) {
  data_ = {.bytes_left = header.length, .ends_stream = (header.flags & h2::kEndStream) != 0};
  size_t front_bytes = Header::kBytes;
  if (header.flags & h2::kPadded) [[unlikely]] {
    if (header.length != 0 && input.ByteSize() < ++front_bytes) return false;
    data_.padding_left = static_cast<uint8_t>(FlattenSlow(input, front_bytes).back());
    if (data_.padding_left >= header.length) {
      return Fail(Http2Error::kProtocol, "a frame is shorter than its padding");
    }
    data_.bytes_left -= 1 + data_.padding_left;
  }
  input.Skip(front_bytes);
  data_.stream = header.stream;

  if ((ungranted_bytes_ += header.length) >= kConnectionWindowBytes / 2) {
    SendNumber(Type::kWindowUpdate, 0, std::exchange(ungranted_bytes_, 0));
  }
  Http2Stream* stream = FindReceiver(header.stream);
  if (!stream) return true;
  if ((stream->ungranted_bytes_ += header.length) > kStreamWindowBytes) {
    ResetNow(*stream, Http2Error::kFlowControl);
  } else if (!stream->rules_.Data(data_.bytes_left)) {
    ResetNow(*stream, Http2Error::kProtocol);
  }
  return true;
}

bool Http2Session::ContinueData(NoncontiguousBuffer& input) {
  Http2Stream* stream = FindReceiver(data_.stream);
  const size_t size = std::min<size_t>(data_.bytes_left, input.ByteSize());
  data_.bytes_left -= static_cast<uint32_t>(size);
  if (stream && size != 0) {
    NoteRun(data_.stream, size);
    NoncontiguousBuffer data;
    MoveCompactly(input, size, &data);
    stream->OnData(std::move(data));
  } else {
    input.Skip(size);
  }
  if (data_.padding_left != 0) [[unlikely]] {
    const size_t padding = std::min<size_t>(data_.padding_left, input.ByteSize());
    data_.padding_left -= static_cast<uint32_t>(padding);
    input.Skip(padding);
  }
  const bool whole = data_.bytes_left == 0 && data_.padding_left == 0;
  if (whole) data_.stream = 0;
  const bool ended = whole && data_.ends_stream;
  if (stream) ended ? ReceiveEnd(*stream) : GrantWindow(*stream);
  return whole;
}

// Streams that take turns are not bulk: one that outlives the others would pin all of their blocks.
void Http2Session::NoteRun(uint32_t id, size_t bytes) {
  run_bytes_ = bytes + (std::exchange(run_id_, id) == id ? run_bytes_ : 0);
  if (run_bytes_ > BufferBlock::kMediumBytes && IsWorthSharing(bytes, BufferBlock::kLargeBytes)) {
    connection_.ExpectBulk(true);
  }
}

void Http2Session::ReceiveEnd(Http2Stream& stream) {
  if (!stream.rules_.End()) return ResetNow(stream, Http2Error::kProtocol);
  stream.received_end_ = true;
  stream.OnEnd();
  if (stream.sent_end_) {
    // curl 7.88 sees that a request which was answered early is over only when more bytes come.
    if (role_ == Role::kServer) Ping();
    Close(stream, Http2Error::kNone);
  } else if (role_ == Role::kClient) {
    ResetNow(stream, Http2Error::kNone);
  }
}

// The other frames.

void Http2Session::ReceiveWhole(const Header& header, std::string_view body) {
  switch (header.type) {
    case Type::kHeaders:
      return ReceiveHeaders(header, body);
    case Type::kContinuation:
      return ReceiveFields(header, body);
    case Type::kPriority:
      if (DependsOnItself(header, body)) Fail(Http2Error::kProtocol, "a stream depends on itself");
      return;
    case Type::kReset:
      if (Http2Stream* stream = open_.Find(header.stream)) {
        Close(*stream, Http2Error{ReadNumber(body.data())});
      }
      return;
    case Type::kSettings:
      if (!(header.flags & h2::kAck)) ReceiveSettings(body);
      return;
    case Type::kPushPromise:
      Fail(Http2Error::kProtocol, "it pushes, which is not allowed");
      return;
    case Type::kPing:
      return ReceivePing(header, body);
    case Type::kGoAway:
      return ReceiveGoAway(body);
    case Type::kWindowUpdate:
      return ReceiveWindowUpdate(header.stream, ReadNumber(body.data()) & h2::kMax31Bits);
    default:
      return;  // An extension.
  }
}

void Http2Session::ReceiveHeaders(const Header& header, std::string_view body) {
  const auto fail = [this](std::string_view why) { Fail(Http2Error::kProtocol, why); };
  if (header.flags & h2::kPadded) {
    const std::optional<std::string_view> unpadded = Unpadded(body);
    if (!unpadded) return fail("a frame is shorter than its padding");
    body = *unpadded;
  }
  if (header.flags & h2::kHasPriority) {
    if (body.size() < h2::kPriorityBytes) return fail("a frame is shorter than its priority");
    if (DependsOnItself(header, body)) return fail("a stream depends on itself");
    body.remove_prefix(h2::kPriorityBytes);
  }
  if (header.stream % 2 == 0) return fail("a client's stream has an even id");
  if (header.stream > last_id_) AcceptStream(header.stream);
  fields_ = {.stream = header.stream, .ends_stream = (header.flags & h2::kEndStream) != 0};
  ReceiveFields(header, body);
}

void Http2Session::AcceptStream(uint32_t id) {
  last_id_ = id;
  if (leaving_ == Leaving::kGone) return;
  last_accepted_id_ = id;
  const RefPtr<Http2Stream> stream = open_.size() < kMaxStreams ? NewStream() : nullptr;
  if (!stream) {
    ++excess_resets_;
    return SendNumber(Type::kReset, id, static_cast<uint32_t>(Http2Error::kRefusedStream));
  }
  stream->id_ = id;
  stream->known_to_peer_ = true;
  Adopt(*stream);
  open_.Add(stream.get());
}

MessageRules::Kind Http2Session::kind_of_input() const {
  return role_ == Role::kServer ? MessageRules::Kind::kRequest : MessageRules::Kind::kResponse;
}

// A block that nobody wants is still decoded, as later ones may refer to it.
void Http2Session::ReceiveFields(const Header& header, std::string_view bytes) {
  using Result = FieldDecoder::Result;
  const bool last = header.flags & h2::kEndHeaders;
  Http2Stream* stream = FindReceiver(header.stream);
  fields_.wire_bytes += Header::kBytes + header.length;
  HttpHeaders::Field field;
  Result result = Result::kNoMore;
  while (std::max(fields_.bytes, fields_.wire_bytes) <= kMaxDiscardedFieldBytes &&
         (result = decoder_.Next(&bytes, last, &field)) == Result::kField) {
    fields_.bytes += field.name.size() + field.value.size() + kFieldOverheadBytes;
    if (!stream) continue;
    if (!stream->rules_.Field(kind_of_input(), field.name, field.value)) {
      ResetNow(*std::exchange(stream, nullptr), Http2Error::kProtocol);
    } else if (fields_.bytes <= kMaxFieldBytes) {
      stream->OnField(field.name, field.value);
    }
  }
  if (result == Result::kBroken) {
    Fail(Http2Error::kCompression, "a block of header fields cannot be decoded");
  } else if (std::max(fields_.bytes, fields_.wire_bytes) > kMaxDiscardedFieldBytes) {
    Fail(Http2Error::kEnhanceYourCalm, "a block of header fields exceeds 1 MiB");
  } else if (last) {
    fields_.stream = 0;
    if (stream) EndFields(*stream);
  }
}

void Http2Session::EndFields(Http2Stream& stream) {
  if (!stream.rules_.EndFields(kind_of_input(), fields_.ends_stream)) {
    return ResetNow(stream, Http2Error::kProtocol);
  }
  stream.OnFieldsEnd(fields_.bytes > kMaxFieldBytes);
  if (fields_.ends_stream) ReceiveEnd(stream);
}

void Http2Session::ReceiveSettings(std::string_view body) {
  if (std::exchange(awaits_settings_, false)) peer_max_streams_ = UINT32_MAX;
  for (; !body.empty() && failure_.ok(); body.remove_prefix(h2::kSettingBytes)) {
    ApplySetting(static_cast<Setting>(ReadNumber<2>(body.data())), ReadNumber(body.data() + 2));
  }
  Acknowledge(Type::kSettings, {});
  if (failure_.ok()) OnSettings();
}

void Http2Session::ApplySetting(Setting setting, uint32_t value) {
  switch (setting) {
    case Setting::kHeaderTableSize:
      return encoder_.SetTableBytes(value);
    case Setting::kEnablePush:
      if (value > (role_ == Role::kServer ? 1 : 0)) {
        Fail(Http2Error::kProtocol, "SETTINGS_ENABLE_PUSH is out of range");
      }
      return;
    case Setting::kMaxConcurrentStreams:
      peer_max_streams_ = value;
      return;
    case Setting::kInitialWindowSize:
      if (value > h2::kMax31Bits) Fail(Http2Error::kFlowControl, "a window exceeds 2 GiB");
      windows_changed_ |= value > std::exchange(peer_stream_window_bytes_, value);
      return;
    case Setting::kMaxFrameSize:
      if (value < h2::kDefaultFrameBytes || value > kMaxFrameSetting) {
        Fail(Http2Error::kProtocol, "SETTINGS_MAX_FRAME_SIZE is out of range");
      }
      peer_frame_bytes_ = std::clamp(value, h2::kDefaultFrameBytes, kMaxFrameBytes);
      return;
    default:
      return;
  }
}

// Once for each read, however many SETTINGS it had.
void Http2Session::ReviewWindows() {
  for (const RefPtr<Http2Stream>& stream : streams_) {
    if (peer_stream_window_bytes_ + stream->credit_bytes_ > h2::kMax31Bits) {
      Fail(Http2Error::kFlowControl, "a window exceeds 2 GiB");
    }
    if (!stream->output_.Empty()) GiveTurn(*stream);
  }
}

void Http2Session::ReceivePing(const Header& header, std::string_view body) {
  if (!(header.flags & h2::kAck)) return Acknowledge(Type::kPing, body);
  if (leaving_ == Leaving::kAnnounced && body == kLeavingPing) leaving_ = Leaving::kHeard;
}

void Http2Session::Acknowledge(Type type, std::string_view body) {
  if (connection_.backlog_hint() > kMaxBacklogToAcknowledge) {
    Fail(Http2Error::kEnhanceYourCalm, "the peer sends, and does not read");
  }
  SendFrame(type, h2::kAck, 0, body);
}

void Http2Session::ReceiveGoAway(std::string_view body) {
  const uint32_t last_served = ReadNumber(body.data()) & h2::kMax31Bits;
  peer_is_leaving_ = true;
  OnGoAway(Http2Error{ReadNumber(body.data() + sizeof(uint32_t))},
           body.substr(2 * sizeof(uint32_t)));
  if (role_ == Role::kServer) return;
  while (Http2Stream* newest = open_.newest()) {
    if (newest->id_ <= last_served) break;
    Close(*newest, Http2Error::kRefusedStream);
  }
}

void Http2Session::ReceiveWindowUpdate(uint32_t id, uint32_t bytes) {
  if (id == 0) {
    if (bytes == 0) Fail(Http2Error::kProtocol, "a WINDOW_UPDATE grants nothing");
    window_bytes_ += bytes;
    if (window_bytes_ > h2::kMax31Bits) Fail(Http2Error::kFlowControl, "a window exceeds 2 GiB");
    return;
  }
  Http2Stream* stream = open_.Find(id);
  if (!stream) return;
  stream->credit_bytes_ += bytes;
  if (bytes == 0) {
    ResetNow(*stream, Http2Error::kProtocol);
  } else if (peer_stream_window_bytes_ + stream->credit_bytes_ > h2::kMax31Bits) {
    ResetNow(*stream, Http2Error::kFlowControl);
  } else if (!stream->output_.Empty()) {
    GiveTurn(*stream);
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

// Returns false.
bool Http2Session::Fail(Http2Error error, std::string_view why) {
  if (!failure_.ok()) return false;
  SendGoAway(last_accepted_id_, error, why);
  failure_ = Status(EPROTO, fmt::format("HTTP/2 {}: {}", NameOf(error), why));
  connection_.Write(std::exchange(frames_, {}));
  connection_.Flush();
  return false;
}

}  // namespace flare::internal
