// The transport of exchanges over HTTP/2: each is a stream.
#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <cstring>
#include <memory>
#include <memory_resource>
#include <string>
#include <utility>

#include "flare/base/internal/spin_lock.h"
#include "flare/fiber/internal/sched/current.h"
#include "flare/http/internal/h1/writer.h"
#include "flare/http/internal/h2/session.h"
#include "flare/rpc/internal/server/server_connection.h"
#include "flare/rpc/protocol/internal/grpc/wire.h"
#include "flare/rpc/protocol/internal/http/exchange.h"

namespace flare::internal {
namespace {

// A handler that heeds its deadline has this long to answer in its own words. It is also the least
// time between two searches for calls that are late.
constexpr std::chrono::milliseconds kTimeToHeedDeadline{10};
// When the server leaves: how long it waits for the answer to its ping, and for more of an upload.
constexpr std::chrono::seconds kTimeToHear{1};
// About what an exchange and its call take, before any byte of the request.
constexpr size_t kExchangeBytes = 1024;

constexpr HttpHeaders::Field kOk[] = {{":status", "200"}};

// Fills a head in, and keeps the bytes that it points to. Blocks of fields never interleave, so a
// connection has one of these, whose memory serves request after request.
class HeadReader {
 public:
  explicit HeadReader(HttpRequestHead& head) : head_(head) { head_.version = HttpVersion::V_2; }

  void Add(std::string_view name, std::string_view value) {
    if (name.starts_with(':')) {
      if (name == ":path") head_.target = Keep(value);
      if (name == ":method") head_.SetMethod(value);
      if (name == ":authority") head_.authority = Keep(value);
    } else if (name == "content-type") {
      head_.content_type = Keep(value);
    } else if (name == "cookie") {
      cookie_.append(cookie_.empty() ? "" : "; ").append(value);
    } else if (name != "te") {
      if (name == "expect") head_.Expect(value);
      head_.fields.push_back({Keep(name), Keep(value)});
    }
  }

  // After the last field. Returns the size of the head.
  size_t Complete() {
    if (!cookie_.empty()) head_.fields.push_back({"cookie", Keep(std::exchange(cookie_, {}))});
    return bytes_;
  }

  void Clear() {
    if (!cookie_.empty()) std::string().swap(cookie_);
    head_.Clear();
    memory_.release();
    bytes_ = 0;
  }

 private:
  std::string_view Keep(std::string_view text) {
    if (text.empty()) return {};
    bytes_ += text.size();
    void* copy = memcpy(memory_.allocate(text.size(), 1), text.data(), text.size());
    return {static_cast<const char*>(copy), text.size()};
  }

  HttpRequestHead& head_;
  std::array<char, 1024> usual_memory_;
  std::pmr::monotonic_buffer_resource memory_{usual_memory_.data(), usual_memory_.size()};
  size_t bytes_ = 0;
  std::string cookie_;  // It may come in pieces (RFC 9113, section 8.2.3).
};

void AddFields(const HttpFields& fields, Http2Fields* out) {
  if (fields.constant) {
    out->AddConstant(fields.list);
  } else {
    for (const auto& [name, value] : fields.list) out->Add(name, value);
  }
  if (fields.others) out->Add(*fields.others);
}

void AddHead(const HttpResponseHead& head, Http2Fields* out) {
  if (head.status != HttpStatus::OK) {
    out->Add(":status", std::to_string(static_cast<int>(head.status)));
  }
  AddFields(head.fields, out);
  if (head.dated && !(head.fields.others && head.fields.others->contains("Date"))) {
    const HttpDate date = CurrentHttpDate();
    out->Add("date", {date.data(), date.size()});
  }
  if (head.body_bytes && HasContent(head.status)) {
    out->Add("content-length", std::to_string(*head.body_bytes));
  }
}

// What the exchanges of one connection share, beside what those of HTTP/1 do.
struct Http2ConnectionState : HttpConnectionState {
  using HttpConnectionState::HttpConnectionState;

  HeadReader reader{head};
  SteadyTime first_deadline = kNever;  // No open stream has an earlier one.
};

class Http2Exchange final : public Http2Stream, public HttpExchange {
 public:
  Http2Exchange(Http2ConnectionState& shared, Http2Session& session)
      : HttpExchange(shared), session_(session) {
    shared.reader.Clear();
    Hold(kExchangeBytes);
  }

  void Ref() const override { Http2Stream::Ref(); }
  void Unref() const override { Http2Stream::Unref(); }

  // Nothing more will be read. Returns whether that leaves it without a call.
  bool Truncate() {
    const bool has_no_call = std::exchange(reads_head_, false) || awaits_body();
    StopReceiving();
    return has_no_call;
  }

  // For a stream whose call has started. The handler answers, as for any broken stream.
  void DropHalfAMessage() {
    stream_->Abort(Status(rpc::STATUS_OVERLOADED,
                          "the server cannot wait for the rest of a message "
                          "(request_read_timeout or max_buffered_bytes)"));
    StopReceiving();
  }

  SteadyTime deadline() const { return deadline_; }

  // Answers in the handler's place. The stream then closes, which cancels the call.
  void Expire() {
    deadline_ = kNever;
    expired_ = true;
    if (stream_) stream_->Abort(Status(rpc::STATUS_TIMEOUT, "the stream's deadline has passed"));
    StopReceiving();
    session_.Conclude(*this, EndAtGrpcDeadline(/*with_head=*/!answered()));
  }

 private:
  Http2ConnectionState& state() const { return static_cast<Http2ConnectionState&>(shared_); }

  // Trailers mean nothing to a handler.
  [[gnu::flatten]] void OnField(std::string_view name, std::string_view value) override {
    if (reads_head_) state().reader.Add(name, value);
  }

  void OnFieldsEnd(bool too_large) override {
    if (!std::exchange(reads_head_, false)) return;
    Hold(kExchangeBytes + state().reader.Complete());
    if (too_large) {
      shared_.head.fault = {
          HttpStatus::RequestHeaderFieldsTooLarge,
          fmt::format("the header fields exceed {} bytes", Http2Session::kMaxFieldBytes)};
    }
    const bool owes_continue = shared_.head.expects_continue;
    Open();
    if (owes_continue) InviteBody();
    WatchDeadline();
    Begin();
  }

  // gRPC's clients may leave it to the server to end a call, and proxies do.
  void WatchDeadline() {
    const auto deadline = call_->controller().GetTimeout();
    if (!deadline || !IsGrpcMediaType(shared_.head.content_type)) return;
    deadline_ = *deadline;
    state().first_deadline = std::min(state().first_deadline, deadline_);
  }

  void InviteBody() {
    for (const auto& [name, value] : shared_.head.fields) {
      if (name != "content-length" || framing_) continue;
      if (ParseDecimal<uint64_t>(value) > shared_.max_body_bytes) RefuseLargeBody();
    }
    if (call_->status().ok()) session_.SendContinue(*this);
  }

  void OnData(NoncontiguousBuffer data) override { Receive(std::move(data)); }
  void OnEnd() override { End(); }
  bool WantsData() override { return WantsBody(); }
  bool IsOpenEnded() const override {
    return (stream_ && framing_ && framing_->open_ended) || expired_;
  }
  void OnRoom() override {
    if (stream_) stream_->OnRoom();
  }

  void OnClosed(Http2Error /*error*/) override {
    StopReceiving();
    const SpinGuard guard(lock_);
    if (call_ && !call_->replied()) call_->Cancel(ServerCall::Cancellation::kCallerGone);
  }

  HttpHeaders CopyFields() const override {
    const HttpRequestHead& head = shared_.head;
    HttpHeaders all;
    for (const auto& [name, value] : head.fields) all.Append(name, value);
    if (!head.content_type.empty()) all.Append("content-type", head.content_type);
    return all;
  }

  bool HasRoom() override { return Http2Stream::HasRoom(); }
  void ResumeReceiving() override { session_.ResumeReceiving(*this); }

  void SendMore(std::string_view bytes) override {
    if (!head_only_) session_.SendMore(*this, bytes);
  }

  void Transmit(HttpOutput&& output) override {
    const bool is_ok = output.head && output.head->status == HttpStatus::OK;
    Http2Output frames{.head = is_ok ? Http2Fields(kOk) : Http2Fields(),
                       .data = std::move(output.bytes),
                       .trailers = {},
                       .last = output.last && !output.cut_short};
    if (output.head) AddHead(*output.head, &frames.head);
    if (head_only_) {
      frames.data.Clear();
    } else if (output.message) {
      NoncontiguousBuffer rest = std::exchange(frames.data, {});
      output.message->AppendTo(&frames.data);
      frames.data.Append(std::move(rest));
    }
    if (output.last) {
      if (frames.last) AddFields(output.trailers, &frames.trailers);
      const SpinGuard guard(lock_);
      call_ = nullptr;
    }
    session_.Send(*this, std::move(frames));
    if (output.cut_short) session_.CutShort(*this);
  }

  Http2Session& session_;
  SteadyTime deadline_ = kNever;
  bool reads_head_ = true;
  bool expired_ = false;
  SpinLock lock_;  // Keeps the call from ending while it is cancelled.
};
static_assert(sizeof(Http2Exchange) <= HttpExchange::kMaxBytes);

class Http2ServerCodec final : public ServerCodec, private Http2Session {
 public:
  explicit Http2ServerCodec(ServerConnection& connection)
      : Http2Session(connection, Role::kServer), shared_(connection) {}

  bool ServesWhileLeaving() const override { return true; }
  Status Decode(NoncontiguousBuffer& input) override { return Receive(input); }
  size_t partial_bytes() const override { return shared_.partial_bytes; }

  void DropPartialRequest() override {
    for (const RefPtr<Http2Stream>& stream : streams()) {
      if (static_cast<Http2Exchange&>(*stream).Truncate()) Refuse(*stream);
    }
  }

  // The newest goes, as uploads that share a connection could otherwise all stop half way. Calls
  // that have not started go before streams that have.
  bool RefusePartialRequest() override {
    if (Http2Exchange* unstarted = FindNewest(&Http2Exchange::awaits_body)) {
      RefuseUnstarted(*unstarted);
      return true;
    }
    Http2Exchange* started = FindNewest(&Http2Exchange::holds_half_a_message);
    if (started) started->DropHalfAMessage();
    return started != nullptr;
  }

  bool RefuseSurplusRequest(bool any) override {
    if (HasSeveral(&Http2Exchange::holds_half_a_body)) {
      RefuseUnstarted(*FindNewest(&Http2Exchange::holds_half_a_body));
      return true;
    }
    return any && HasSeveral(&Http2Exchange::is_partial) && RefusePartialRequest();
  }

  size_t parked_bytes() const override { return unsent_bytes(); }
  void DropParkedReplies() override { DropOutput(); }

  void EndTurn() override {
    if (shared_.connection.draining()) DropPartialRequest();  // In time for this turn's write.
    Flush();
    if (shared_.first_deadline != kNever) KeepDeadlines();
    if (go_away_at_ != kNever) AdvanceLeaving();
    if (finished()) shared_.connection.Drain();
    if (!shared_.connection.draining()) return;
    // Nothing more will be read, so a writer would wait for window for ever.
    shared_.connection.calls().ForEach([](ServerCall& call) {
      if (call.AsStreaming() && !call.replied()) call.Cancel(ServerCall::Cancellation::kCallerGone);
    });
  }

  bool SendGoAway() override {
    AnnounceGoAway();
    go_away_at_ = TimeAfter(kTimeToHear);
    AdvanceLeaving();
    return true;
  }

  bool Finish(bool hurry) override {
    Flush();
    if (!hurry && (unsent_bytes() != 0 || AwaitUploads())) return false;
    // A peer that is still uploading must be waited for, or a reset may destroy the refusals.
    if (partial_bytes() != 0) shared_.connection.Drain();
    DropPartialRequest();
    Flush();
    GoAway();
    shared_.connection.Flush();
    return true;
  }

 private:
  RefPtr<Http2Stream> NewStream() override {
    return RefPtr<Http2Stream>::Adopt(new Http2Exchange(shared_, *this));
  }

  void RefuseUnstarted(Http2Exchange& exchange) {
    exchange.Truncate();
    Refuse(exchange);
    Wake();
  }

  using Predicate = bool (HttpExchange::*)() const;

  bool HasSeveral(Predicate is_wanted) {
    return std::ranges::count_if(streams(), [&](const RefPtr<Http2Stream>& stream) {
             return (static_cast<Http2Exchange&>(*stream).*is_wanted)();
           }) > 1;
  }

  Http2Exchange* FindNewest(Predicate is_wanted) {
    Http2Exchange* newest = nullptr;
    for (const RefPtr<Http2Stream>& stream : streams()) {
      auto& exchange = static_cast<Http2Exchange&>(*stream);
      if ((exchange.*is_wanted)() && (!newest || exchange.id() > newest->id())) newest = &exchange;
    }
    return newest;
  }

  // A call that ends leaves first_deadline as it is, so a busy connection is searched about once in
  // a timeout.
  void KeepDeadlines() {
    const SteadyTime now = TaskStartTime();
    if (now - kTimeToHeedDeadline >= shared_.first_deadline) {
      shared_.first_deadline = kNever;
      for (const RefPtr<Http2Stream>& stream : streams()) {
        auto& exchange = static_cast<Http2Exchange&>(*stream);
        if (exchange.deadline() <= now) exchange.Expire();
        shared_.first_deadline = std::min(shared_.first_deadline, exchange.deadline());
      }
      Flush();
      if (shared_.first_deadline == kNever) return;
    }
    shared_.connection.AlarmNoLaterThan(shared_.first_deadline + kTimeToHeedDeadline);
  }

  // For a client that does not answer the ping, or whose answer will not be read.
  void AdvanceLeaving() {
    if (!shared_.connection.draining() && ReadSteadyClock() < go_away_at_) {
      return shared_.connection.AlarmNoLaterThan(go_away_at_);
    }
    go_away_at_ = kNever;
    GoAway();
  }

  // Whether a request is still arriving. Few clients retry one that is refused.
  bool AwaitUploads() {
    const SteadyTime given_up_at = shared_.connection.received_at() + kTimeToHear;
    if (partial_bytes() == 0 || ReadSteadyClock() >= given_up_at) return false;
    shared_.connection.AlarmNoLaterThan(given_up_at);
    return true;
  }

  Http2ConnectionState shared_;
  SteadyTime go_away_at_ = kNever;
};

}  // namespace

Protocol::Match DetectHttp2(std::string_view prefix) { return MatchMagic(prefix, kHttp2Preface); }

std::unique_ptr<ServerCodec> NewHttp2ServerCodec(ServerConnection& connection) {
  return std::make_unique<Http2ServerCodec>(connection);
}

}  // namespace flare::internal
