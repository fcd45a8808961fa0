// The transport of exchanges over HTTP/1: one request after another, and replies in their order.
#include <fmt/core.h>

#include <algorithm>
#include <cerrno>
#include <chrono>
#include <limits>
#include <utility>

#include "flare/http/internal/h1/parser.h"
#include "flare/http/internal/h1/writer.h"
#include "flare/http/internal/syntax.h"
#include "flare/rpc/internal/server/server_connection.h"
#include "flare/rpc/internal/server/server_core.h"
#include "flare/rpc/protocol/internal/http/exchange.h"
#include "flare/rpc/protocol/internal/http/reply_queue.h"

namespace flare::internal {
namespace {

// Requests of one connection that run, or whose replies wait for their turn. Load generators
// pipeline 16 or so; each one more may hold a reply in memory.
constexpr uint64_t kMaxPipelinedRequests = 64;
constexpr uint64_t kNoLimit = std::numeric_limits<uint64_t>::max();

bool IsLetter(char c) { return ToLower(c) >= 'a' && ToLower(c) <= 'z'; }

// Reads a target in origin form or absolute form (RFC 9112, section 3.2), if it is in either.
bool ReadTarget(std::string_view text, HttpRequestHead* head) {
  head->target = text;
  if (text.starts_with('/')) return true;
  const std::string_view scheme = TakeUntil(&text, ':');
  if (!text.starts_with("//")) return false;
  text.remove_prefix(2);
  head->authority = text.substr(0, text.find_first_of("/?"));
  head->target = text.substr(head->authority.size());
  return (EqualsIgnoringCase(scheme, "http") || EqualsIgnoringCase(scheme, "https")) &&
         !head->authority.empty() && head->authority.find('@') == std::string_view::npos;
}

class Http1Exchange final : public HttpExchange, public RefCounted<Http1Exchange> {
 public:
  Http1Exchange(HttpConnectionState& shared, const HttpParser& parser, HttpReplyQueue& replies)
      : HttpExchange(shared),
        parser_(parser),
        replies_(replies),
        old_version_(parser.head().version == HttpVersion::V_1_0) {
    if (!parser.head().keep_alive) {
      persistence_ = HttpPersistence::kClose;
    } else if (old_version_) {
      persistence_ = HttpPersistence::kKeepAlive;
    }
  }

  void Ref() const override { RefCounted::Ref(); }
  void Unref() const override { RefCounted::Unref(); }

 private:
  friend class Http1ServerCodec;

  // Nothing may come between the chunks of a stream.
  bool runs_alone() const { return streams_ || order_ == Order::kAlone; }
  bool needs_turn() const { return streams_ || order_ != Order::kAny; }

  HttpHeaders CopyFields() const override { return parser_.CopyHeaders(); }
  bool HasRoom() override { return true; }  // The connection's is all that there is.
  void ResumeReceiving() override { connection().ResumeReading(); }

  [[gnu::flatten]] void Transmit(HttpOutput&& output) override {
    HttpHeadWriter front;
    if (output.head) {
      CloseIfLast(output.head->fields);
      chunked_ = !output.head->body_bytes;
      if (old_version_ || asked_to_multiplex_) [[unlikely]] {
        WriteUnusualHead(*output.head, front);
      } else {
        WriteResponseHead(*output.head, persistence_, front);
      }
    }
    if (output.cut_short) {
      persistence_ = HttpPersistence::kClose;
      // Only a reset tells such a body from a complete one.
      if (ends_by_closing_) connection().Abort(Status(ECANCELED, "a response was cut short"));
    }
    const Payload none;
    const Payload& message = output.message && !head_only_ ? *output.message : none;
    if (head_only_) {
      output.bytes.Clear();
    } else if (chunked_) {
      const bool ends = output.last && !output.cut_short;
      WriteChunk(message.size() + output.bytes.ByteSize(), ends ? &output.trailers : nullptr, front,
                 &output.bytes);
    }
    // A stream's request may have no end, and nothing after this reply will be read.
    if (output.last && streams_ && persistence_ == HttpPersistence::kClose) connection().Drain();
    if (output.last && needs_turn()) {
      replies_.Send(ticket_, front.text(), message, output.bytes,
                    /*last=*/persistence_ == HttpPersistence::kClose);
    } else {  // Only a stream sends before its end, and it has had the turn from its start.
      SendFrame(connection(), front.text(), message, output.bytes);
    }
  }

  [[gnu::noinline]] void WriteUnusualHead(const HttpResponseHead& head, HttpHeadWriter& writer) {
    if (old_version_ && std::exchange(chunked_, false)) {
      persistence_ = HttpPersistence::kClose;
      ends_by_closing_ = true;
      WriteResponseHead(head, HttpPersistence::kCloseEndsBody, writer);
      return;
    }
    HttpHeaders hop;
    if (asked_to_multiplex_ && !streams_) {
      hop.Append("Connection", kMultiplexOption);
      const auto idle = connection().server().options().idle_timeout;
      if (idle.count() > 0) {
        hop.Append("Keep-Alive", fmt::format("timeout={}", idle / std::chrono::seconds(1)));
      }
    }
    WriteResponseHead(head, persistence_, writer, &hop);
  }

  // HTTP/1's go-away. Has the reply say that the connection closes, if it takes no more calls and
  // that costs no other call its reply. A request that gets its ticket after this has looked is
  // refused, so its reply may be dropped.
  void CloseIfLast(const HttpFields& fields) {
    if (fields.others && AsksToClose(*fields.others)) {
      persistence_ = HttpPersistence::kClose;
      connection().Drain();
    } else if (connection().refuses_calls() &&
               (needs_turn() ? replies_.IsNewest(ticket_) : call_->never_started())) {
      persistence_ = HttpPersistence::kClose;
    }
  }

  const HttpParser& parser_;
  HttpReplyQueue& replies_;
  HttpReplyQueue::Ticket ticket_ = 0;
  HttpPersistence persistence_ = HttpPersistence::kImplied;
  const bool old_version_;  // HTTP/1.0
  bool asked_to_multiplex_ = false;
  bool in_pieces_ = false;  // Otherwise its body is taken whole.
  bool begun_ = false;
  bool chunked_ = false;
  bool ends_by_closing_ = false;
};
static_assert(sizeof(Http1Exchange) <= HttpExchange::kMaxBytes);

class Http1ServerCodec final : public ServerCodec, private HttpParser {
 public:
  explicit Http1ServerCodec(ServerConnection& connection)
      : HttpParser(HttpMessageKind::kRequest, connection.server().options().maximum_packet_size),
        shared_(connection),
        replies_(connection) {
    KeepNoHeads();
  }

  Status Decode(NoncontiguousBuffer& input) override {
    awaited_room_ = kNoLimit;
    while (current_ || !input.Empty()) {
      const Result result = Parse(input);
      if (result == Result::kError) return RefuseMalformed();
      if (!current_) break;
      if (current_->refusal_ == HttpStatus::BadRequest) return AnswerLast();
      const bool complete = result == Result::kMessage;
      if (!complete) InviteBody();
      if (!complete && !current_->in_pieces_) break;
      if (!current_->begun_ && !TryBegin()) break;
      current_->Receive(std::move(body()));
      body().Clear();
      if (!complete) break;
      current_->End();
      if (!head().keep_alive) {
        input.Clear();
        shared_.connection.Drain();
      }
      current_ = nullptr;
      Reset();
    }
    return {};
  }

  bool WantsInput() override {
    return replies_.unsent() < awaited_room_ && (!current_ || current_->WantsBody()) &&
           parked_bytes() < ServerConnection::kMaxUnsentBytes;
  }
  // The client of a stream may pause between its messages for as long as it likes.
  size_t partial_bytes() const override {
    return shared_.partial_bytes + (current_ && current_->stream_ ? 0 : held_bytes());
  }
  void DropPartialRequest() override {
    if (current_) current_->StopReceiving();
    current_ = nullptr;
    Reset();
  }
  size_t parked_bytes() const override { return replies_.waiting_bytes(); }
  void DropParkedReplies() override { replies_.DropWaiting(); }
  bool ClientsHalfClose() const override { return true; }
  // HTTP/1 can say "go away" only in a reply, so a request that is alone on its connection is
  // served, and its reply says it.
  bool ServesWhileLeaving() const override { return !has_multiplexed_ && replies_.NewestIsNext(); }

 private:
  void OnHeader(std::string_view name, std::string_view value) override {
    if (EqualsIgnoringCase(name, "Host")) {
      ++hosts_;
    } else if (EqualsIgnoringCase(name, "Content-Type")) {
      shared_.head.content_type = value;
    } else if (EqualsIgnoringCase(name, "Expect")) {
      shared_.head.Expect(value);
    } else if (value == kMultiplexOption && EqualsIgnoringCase(name, "Connection")) {
      asked_to_multiplex_ = true;
    } else if (!EqualsIgnoringCase(name, "Content-Length")) {
      shared_.head.fields.push_back({name, value});
    }
  }

  void ForgetHeaders() override {
    shared_.head.Clear();
    hosts_ = 0;
    asked_to_multiplex_ = false;
  }

  bool OnHead() override {
    HttpRequestHead& request = shared_.head;
    request.version = head().version;
    request.SetMethod(head().method);
    if (!ReadTarget(head().target, &request) && head().method != "CONNECT" &&
        !(request.method == HttpMethod::Options && head().target == "*")) {
      request.fault = {HttpStatus::BadRequest, "the target is no path and no http:// URI"};
    }
    if (hosts_ > 1) request.fault = {HttpStatus::BadRequest, "there is more than one Host field"};
    owes_continue_ = request.expects_continue && request.version == HttpVersion::V_1_1;
    current_ = MakeRef<Http1Exchange>(shared_, static_cast<HttpParser&>(*this), replies_);
    current_->asked_to_multiplex_ = asked_to_multiplex_;
    current_->Open();
    request.Clear();  // The body may be long in coming.
    // Other calls may be behind a multiplexed one, so its body is skipped and the connection lasts.
    const bool skips = head().content_length > shared_.max_body_bytes && !current_->needs_turn() &&
                       !owes_continue_;
    if (skips && current_->refusal_ != HttpStatus::BadRequest) current_->RefuseLargeBody();
    return current_->in_pieces_ = skips || current_->framing_;
  }

  // Behind a full pipeline, the client has to send its body unasked.
  void InviteBody() {
    if (!std::exchange(owes_continue_, false) || replies_.unsent() >= kMaxPipelinedRequests) return;
    replies_.Send(replies_.NewTicket(), "HTTP/1.1 100 Continue\r\n\r\n", {}, {}, /*last=*/false);
  }

  // False if the request must wait for earlier ones.
  bool TryBegin() {
    Http1Exchange& exchange = *current_;
    if (exchange.needs_turn() || last_ran_alone_) {
      const uint64_t room = exchange.runs_alone() || last_ran_alone_ ? 1 : kMaxPipelinedRequests;
      if (replies_.unsent() >= room) {
        awaited_room_ = room;
        shared_.connection.DeferInput();
        return false;
      }
      last_ran_alone_ = exchange.runs_alone();
    }
    if (exchange.streams_ && has_multiplexed_) {
      exchange.call_->Fail(
          Status(rpc::STATUS_MALFORMED_DATA,
                 "the method streams, and this connection carries multiplexed unary calls"));
    }
    has_multiplexed_ |= !exchange.needs_turn();
    Begin();
    return true;
  }

  void Begin() {
    if (!std::exchange(current_->begun_, true) && current_->needs_turn()) {
      current_->ticket_ = replies_.NewTicket();
    }
    current_->Begin();
  }

  // A call that has been dispatched is left to answer by itself.
  Status RefuseMalformed() {
    if (!current_) OnHead();
    if (!current_->awaits_body()) return Status(rpc::STATUS_MALFORMED_DATA, error());
    current_->Refuse(*current_->call_, error_status(), error());
    return AnswerLast();
  }

  // Answers a request that has failed, and with which the connection ends.
  Status AnswerLast() {
    Status failure = current_->call_->status();
    current_->persistence_ = HttpPersistence::kClose;
    if (!current_->begun_) current_->set_order(HttpExchange::Order::kInTurn);
    Begin();
    return failure;
  }

  HttpConnectionState shared_;
  HttpReplyQueue replies_;
  RefPtr<Http1Exchange> current_;  // From the end of its head to the end of its body.
  // While a parsed request waits: it can start when fewer replies than this are unsent.
  uint64_t awaited_room_ = kNoLimit;
  int hosts_ = 0;
  bool asked_to_multiplex_ = false;
  bool owes_continue_ = false;
  bool last_ran_alone_ = false;
  bool has_multiplexed_ = false;  // Replies to those may be written at any time.
};

}  // namespace

// A word, a space, and something that can begin a target.
Protocol::Match DetectHttp(std::string_view prefix) {
  const size_t start = std::min(prefix.find_first_not_of("\r\n"), prefix.size());
  size_t end = start;
  while (end != prefix.size() && (IsLetter(prefix[end]) || prefix[end] == '-')) ++end;
  if (end != prefix.size() && (end == start || prefix[end] != ' ')) return Protocol::Match::kNo;
  if (end + 1 >= prefix.size()) {
    return prefix.size() < Protocol::kDetectionBytes ? Protocol::Match::kNeedMore
                                                     : Protocol::Match::kNo;
  }
  return prefix[end + 1] > ' ' ? Protocol::Match::kYes : Protocol::Match::kNo;
}

std::unique_ptr<ServerCodec> NewHttpServerCodec(ServerConnection& connection) {
  return std::make_unique<Http1ServerCodec>(connection);
}

}  // namespace flare::internal
