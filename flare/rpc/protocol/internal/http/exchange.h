// One HTTP request and its response, on a server. It is the seam between two kinds of code:
//
//   - A *transport* (h1_server_codec.cc, h2_server_codec.cc) derives from it. It gives the exchange
//     a head and then a body, writes its output, and cancels its call if the client gives up.
//   - A *dialect* (dialects/table.h) says what a request means. It makes a call of the head, and
//     that call sends the response.
//
// Neither knows the other. Every request becomes a call, also one that is refused, so each is
// answered in its own dialect, and is counted.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "flare/base/internal/ref_ptr.h"
#include "flare/base/internal/thread_cache.h"
#include "flare/http/internal/heads.h"
#include "flare/rpc/internal/server/streaming_call.h"
#include "flare/rpc/protocol/internal/http/base64_body.h"
#include "flare/rpc/protocol/internal/http/codec.h"
#include "flare/rpc/protocol/internal/http/cors_pass.h"
#include "flare/rpc/protocol/internal/http/filter_pass.h"
#include "flare/rpc/status_code.h"

namespace flare::internal {

// What the exchanges of one connection share. All that changes in it is the strand's.
struct HttpConnectionState {
  explicit HttpConnectionState(ServerConnection& owner);

  ServerConnection& connection;
  const size_t max_body_bytes;
  const bool speaks_grpc;
  const bool speaks_grpc_web;
  const bool speaks_connect;
  const bool names_origins;  // For CORS.
  const bool has_filters;
  bool speaks_http;
  std::vector<const RpcMediaType*> media_types;  // Those that the server speaks.
  HttpRequestHead head;                          // Of the request that is about to open.
  size_t partial_bytes = 0;  // Of requests and messages whose rest the peer could send.
  uint64_t last_stream_id = 0;
};

// How a dialect divides a request's body into messages.
struct HttpFraming {
  // The size of the framed message that `bytes` begin with, or 0 until all of it is there. It must
  // fail as soon as that is known to exceed `max_bytes`.
  Status (*measure)(const NoncontiguousBuffer& bytes, size_t max_bytes, size_t* size);
  // Takes the frame off the request() of a unary call. A stream does that in StreamCodec::Unwrap.
  Status (*unwrap)(ServerCall& call);
  // Whether a stream's request may never end. If so, HTTP/2 resets it once it has been answered.
  bool open_ended = true;
};

// The next part of a response. The first has the head, and any part may have some of the body.
struct HttpOutput {
  const HttpResponseHead* head = nullptr;
  const Payload* message = nullptr;
  NoncontiguousBuffer bytes = {};  // They follow the message.
  HttpFields trailers = {};        // Only with `last`.
  bool last = false;
  // Only with `last`, and after the head: the response has failed, and must not look complete. What
  // has been sent still arrives.
  bool cut_short = false;
};

class HttpExchange {
 public:
  // Exchanges are pooled. Each transport asserts that its own fits.
  static constexpr size_t kMaxBytes = 512;
  static void* operator new(size_t /*bytes*/) { return Pool::Allocate(); }
  static void operator delete(void* memory) { Pool::Free(memory); }

  // Its call and its transport both hold it. Like a call, it may outlive the connection.
  virtual void Ref() const = 0;
  virtual void Unref() const = 0;

  // For a dialect, while it makes the call.

  const HttpConnectionState& shared() const { return shared_; }
  ServerConnection& connection() const { return shared_.connection; }
  // All of the request's fields.
  virtual HttpHeaders CopyFields() const = 0;
  // Gives `request` all of `head`.
  void Describe(const HttpRequestHead& head, HttpRequest* request) const;
  // Without one, the whole body is the only message. With one, a streaming call starts at once and
  // is given each message as it arrives.
  void set_framing(const HttpFraming* framing) { framing_ = framing; }
  // What becomes of the body as it arrives, before all else.
  enum class BodyForm : uint8_t { kBytes, kBase64, kIgnored };
  void set_body_form(BodyForm form) { body_form_ = form; }
  // What HTTP/1 may do with requests that are pipelined. A streaming call always runs alone.
  enum class Order : uint8_t {
    kAlone,   // It runs after those before it, and before those after it.
    kInTurn,  // It runs beside others, and is answered in its turn.
    kAny,     // Its response says which request it is for, and may pass others.
  };
  void set_order(Order order) { order_ = order; }
  // Fails `call` for a fault in HTTP itself. On HTTP/1, a 400 also ends the connection.
  void Refuse(ServerCall& call, HttpStatus status, std::string cause);

  // For the call, from any thread. None of these waits.

  // One at a time. A unary call sends one, whose head has body_bytes. The body is left out if the
  // request's method is HEAD.
  void Send(HttpOutput&& output) {
    cors_&& output.head ? SendToPage(std::move(output)) : Transmit(std::move(output));
  }
  // The same for a few bytes of the body, after the head.
  virtual void SendMore(std::string_view bytes) { Transmit({.bytes = CreateBufferSlow(bytes)}); }
  void Respond(const HttpResponse& response);
  // For a call that has failed: its HTTP status, and a response that says why in plain text. If a
  // filter has answered, that is the response, but for its metadata.
  HttpStatus FailureStatus() const;
  HttpResponse FailurePage() const;
  // Null unless a filter has answered.
  const HttpResponse* filter_answer() const { return filtering_ ? filtering_->answer() : nullptr; }
  // Once the call has passed the filters: its query as they have left it. Null if there are none.
  const std::string* filtered_query() const { return filtering_ ? &filtering_->query() : nullptr; }
  // Flow control, as in StreamCodec.
  virtual bool HasRoom() = 0;
  virtual void ResumeReceiving() = 0;

  // For ExchangeCall, as in ServerCall. Filters may wait.
  bool PassFilters(ServerCall& call) { return !filtering_ || filtering_->Run(call); }

  // For the transport, on the strand, in this order.

  // Has a dialect make the call of shared().head, which is not needed afterwards.
  void Open();
  // From here on the call may be dispatched, which is as soon as it has failed or can run.
  void Begin() {
    if (!call_->status().ok() || (streams_ && framing_)) Dispatch();
  }
  void Receive(NoncontiguousBuffer&& data);
  void End();
  // At any time: drops what has arrived and all that follows, and a call that is not dispatched.
  void StopReceiving();

  // Whether the peer should send more now. After a false, ResumeReceiving is called.
  bool WantsBody();
  // Whether it has a call that is not dispatched.
  bool awaits_body() const { return state_ == State::kCollecting; }
  // Whether that call has some of its body.
  bool holds_half_a_body() const { return awaits_body() && !call_->request().Empty(); }
  // Whether its stream has begun a message, and the peer could send the rest.
  bool holds_half_a_message() const { return state_ == State::kStreaming && held_bytes_ != 0; }
  bool is_partial() const { return awaits_body() || holds_half_a_message(); }

 protected:
  explicit HttpExchange(HttpConnectionState& shared) : shared_(shared) {}
  ~HttpExchange() = default;

  // The transport's part of Send.
  virtual void Transmit(HttpOutput&& output) = 0;

  // Sets its part of HttpConnectionState::partial_bytes.
  void Hold(size_t bytes) { shared_.partial_bytes += bytes - std::exchange(held_bytes_, bytes); }
  void RefuseLargeBody();

  HttpConnectionState& shared_;
  ServerCall* call_ = nullptr;      // It lasts until it has sent its last output.
  std::shared_ptr<Stream> stream_;  // Once a streaming call is dispatched.
  const HttpFraming* framing_ = nullptr;
  HttpStatus refusal_ = HttpStatus::OK;
  Order order_ = Order::kInTurn;
  bool streams_ = false;
  bool head_only_ = false;

 private:
  using Pool = ThreadCache<kMaxBytes, 1024>;
  enum class State : uint8_t { kHead, kCollecting, kStreaming, kDone };

  void AskDialects();
  void OpenForPage();
  void SendToPage(HttpOutput&& output);
  void PrepareFilters();
  bool ToBytes(NoncontiguousBuffer* data);
  void Collect(NoncontiguousBuffer&& data);
  void DeliverMessages();
  void Dispatch();

  State state_ = State::kHead;
  bool has_message_ = false;  // A unary call's framed message is complete.
  BodyForm body_form_ = BodyForm::kBytes;
  Base64Body base64_;
  size_t held_bytes_ = 0;
  std::unique_ptr<ServerCall> pending_;  // The call, until it is dispatched. It has the body.
  std::unique_ptr<FilterPass> filtering_;
  std::unique_ptr<CorsPass> cors_;
  NoncontiguousBuffer unfinished_;  // The beginning of a stream's next message.
};

// What a dialect's call derives from. `Base` is ServerCall or one of its subclasses.
template <class Base>
class ExchangeCall : public Base {
 public:
  explicit ExchangeCall(HttpExchange& exchange)
      : Base(exchange.connection()), exchange_(&exchange) {}

 protected:
  HttpExchange& exchange() const { return *exchange_; }
  void Settle() override {
    Base::Settle();
    if (this->status().ok() && !this->controller().GetResponseAttachment().Empty()) {
      this->Fail(
          Status(rpc::STATUS_NOT_SUPPORTED, "the response has an attachment; HTTP carries none"));
    }
  }
  bool PassFilters() override { return exchange_->PassFilters(*this); }

 private:
  std::optional<HttpSummary> SummarizeHttp() override {
    if constexpr (requires(Base & call) { call.http_request(); }) {
      const bool ok = this->status().ok();
      const HttpStatus status = ok ? this->http_response().status() : exchange_->FailureStatus();
      return HttpSummary{ToStringView(this->http_request().method()), this->http_request().path(),
                         static_cast<int>(status), ok ? this->http_response().body_size() : 0};
    }
    return std::nullopt;
  }

  const RefPtr<HttpExchange> exchange_;
};

// `Base` is StreamingCall or one of its subclasses.
template <class Base>
class StreamingExchangeCallOn : public ExchangeCall<Base> {
 public:
  using ExchangeCall<Base>::ExchangeCall;

 protected:
  // Whether the next output must have the head. TakeHead says so only once.
  bool owes_head() const { return owes_head_; }
  bool TakeHead() { return owes_head_ && owes_head_.exchange(false); }

 private:
  bool HasRoom() final { return this->exchange().HasRoom() && StreamingCall::HasRoom(); }
  void OnConsumed(size_t /*bytes*/) final {
    if (!this->stream()->full()) this->exchange().ResumeReceiving();
  }

  std::atomic<bool> owes_head_{true};
};

using StreamingExchangeCall = StreamingExchangeCallOn<StreamingCall>;

}  // namespace flare::internal
