#include "flare/rpc/protocol/internal/http/exchange.h"

#include <fmt/core.h>

#include <array>

#include "flare/base/internal/compact.h"
#include "flare/rpc/internal/server/http_call.h"
#include "flare/rpc/internal/server/server_connection.h"
#include "flare/rpc/internal/server/server_core.h"
#include "flare/rpc/protocol/internal/http/dialects/table.h"

namespace flare::internal {
namespace {

// Too few or too many are UNIMPLEMENTED to gRPC, and half of one is INTERNAL.
Status NotOneMessage(bool cut_off = false) {
  return Status(cut_off ? rpc::STATUS_MALFORMED_DATA : rpc::STATUS_NOT_SUPPORTED,
                "a unary request must be exactly one message");
}

}  // namespace

HttpConnectionState::HttpConnectionState(ServerConnection& owner)
    : connection(owner),
      max_body_bytes(owner.server().options().maximum_packet_size),
      speaks_grpc(owner.server().Speaks("grpc")),
      speaks_grpc_web(owner.server().Speaks("grpc-web")),
      speaks_connect(owner.server().Speaks("connect")),
      names_origins(owner.server().cors() != nullptr),
      has_filters(owner.server().http_routes().has_filters()) {
  for (const RpcMediaType& type : kRpcMediaTypes) {
    if (owner.server().Speaks(type.protocol)) media_types.push_back(&type);
  }
  speaks_http =
      !media_types.empty() || speaks_connect || speaks_grpc_web || owner.server().Speaks("http");
}

// The request.

[[gnu::always_inline]] inline void HttpExchange::AskDialects() {
  for (HttpDialect* dialect : kHttpDialects) {
    pending_ = dialect(*this, shared_.head);
    if (pending_) break;
  }
}

[[gnu::noinline]] void HttpExchange::OpenForPage() {
  cors_ = std::make_unique<CorsPass>(*this);
  pending_ = cors_->GrantPreflight(*this);
  if (pending_) return;
  AskDialects();
  cors_->Judge(*this, *pending_);
}

void HttpExchange::Open() {
  HttpRequestHead& head = shared_.head;
  CorsPass::IsNeeded(head, shared_.names_origins) ? OpenForPage() : AskDialects();
  call_ = pending_.get();
  streams_ = call_->AsStreaming() != nullptr;
  head_only_ = head.method == HttpMethod::Head;
  state_ = State::kCollecting;
  if (shared_.has_filters) [[unlikely]]
    PrepareFilters();
  if (head.fault && refusal_ != HttpStatus::BadRequest)
    Refuse(*call_, head.fault->status, std::move(head.fault->cause));
}

void HttpExchange::Describe(const HttpRequestHead& head, HttpRequest* request) const {
  request->set_method(head.method);
  const bool lacks_path = head.target.empty() || head.target.starts_with('?');
  request->set_uri(lacks_path ? std::string("/").append(head.target) : std::string(head.target));
  request->set_version(head.version);
  request->headers() = CopyFields();
  if (!head.authority.empty()) request->headers().Set("Host", head.authority);
}

void HttpExchange::PrepareFilters() {
  if (call_->method() && !call_->method()->descriptor()) return;  // A route runs them itself.
  HttpRequest request;
  Describe(shared_.head, &request);
  filtering_ = std::make_unique<FilterPass>(std::move(request));
}

// False if nothing of `data` is to be received.
[[gnu::noinline]] bool HttpExchange::ToBytes(NoncontiguousBuffer* data) {
  if (body_form_ == BodyForm::kIgnored || state_ == State::kDone) return false;
  if (base64_.Decode(data)) return true;
  Status fault(rpc::STATUS_MALFORMED_DATA, "the body is not base64");
  if (state_ == State::kCollecting) {
    call_->Fail(std::move(fault));
    Dispatch();
  } else {
    stream_->Abort(std::move(fault));
    StopReceiving();
  }
  return false;
}

void HttpExchange::Receive(NoncontiguousBuffer&& data) {
  if (body_form_ != BodyForm::kBytes && !ToBytes(&data)) [[unlikely]]
    return;
  if (state_ == State::kCollecting) return Collect(std::move(data));
  if (state_ != State::kStreaming) return;
  AppendCompactly(std::move(data), &unfinished_);
  DeliverMessages();
}

void HttpExchange::Collect(NoncontiguousBuffer&& data) {
  NoncontiguousBuffer& body = call_->request();
  const size_t max_bytes = shared_.max_body_bytes;
  Hold(held_bytes_ + data.ByteSize());
  AppendCompactly(std::move(data), &body);
  if (framing_) {
    size_t size = 0;
    Status fault = framing_->measure(body, max_bytes, &size);
    has_message_ = size != 0;
    if (fault.ok() && (size == 0 || size == body.ByteSize())) return;
    call_->Fail(fault.ok() ? NotOneMessage() : std::move(fault));
  } else {
    if (body.ByteSize() <= max_bytes) return;
    RefuseLargeBody();
  }
  Dispatch();
}

void HttpExchange::RefuseLargeBody() {
  Refuse(*call_, HttpStatus::ContentTooLarge,
         fmt::format("the body exceeds {} bytes (maximum_packet_size)", shared_.max_body_bytes));
}

void HttpExchange::DeliverMessages() {
  size_t size = 0;
  Status fault;
  const auto has_message = [&](const NoncontiguousBuffer& bytes) {
    return (fault = framing_->measure(bytes, shared_.max_body_bytes, &size)).ok() && size != 0;
  };
  while (has_message(unfinished_)) {
    std::array<size_t, 256> sizes;  // Of those that are delivered together.
    size_t count = 0;
    NoncontiguousBuffer rest = unfinished_;
    do {
      sizes[count++] = size;
      rest.Skip(size);
    } while (count != sizes.size() && has_message(rest));
    connection().NoteProgress();
    const size_t bytes = unfinished_.ByteSize() - rest.ByteSize();
    stream_->Deliver(unfinished_.Cut(bytes), {sizes.data(), count});
  }
  if (fault.ok()) return Hold(unfinished_.ByteSize());
  stream_->Abort(std::move(fault));
  StopReceiving();
}

// Half a message that waits for its reader is not the peer's delay, so it does not count. There is
// at most a window of it, which is no more than the full inbox that does.
bool HttpExchange::WantsBody() {
  if (state_ != State::kStreaming) return true;
  const bool wanted = !stream_->full();
  Hold(wanted ? unfinished_.ByteSize() : 0);
  return wanted;
}

void HttpExchange::End() {
  if (state_ == State::kCollecting) {
    if (framing_) {
      call_->Fail(has_message_ ? framing_->unwrap(*call_)
                               : NotOneMessage(!call_->request().Empty()));
    }
    Dispatch();
  } else if (state_ == State::kStreaming) {
    unfinished_.Empty()
        ? stream_->EndInput()
        : stream_->Abort(Status(rpc::STATUS_MALFORMED_DATA, "the stream ends inside a message"));
    StopReceiving();
  }
}

void HttpExchange::Dispatch() {
  Hold(0);
  state_ = streams_ && framing_ ? State::kStreaming : State::kDone;
  call_->NoteArrival();
  // What is wrong as HTTP reaches no filter. What only its dialect refuses does.
  if (filtering_ && !call_->status().ok() &&
      (refusal_ == HttpStatus::OK || refusal_ == HttpStatus::MethodNotAllowed ||
       refusal_ == HttpStatus::UnsupportedMediaType)) [[unlikely]] {
    filtering_->PutOffFailure(*call_);
  }
  if (streams_) {
    StreamingCall& call = *call_->AsStreaming();
    call.Open(++shared_.last_stream_id);
    stream_ = call.stream();
    if (!framing_) {
      stream_->Deliver(std::exchange(call.request(), {}));
      stream_->EndInput();
    }
  }
  connection().Dispatch(std::move(pending_));
}

void HttpExchange::StopReceiving() {
  Hold(0);
  state_ = State::kDone;
  unfinished_.Clear();
  if (pending_) call_ = nullptr;
  pending_.reset();
}

// The response.

[[gnu::noinline]] void HttpExchange::SendToPage(HttpOutput&& output) {
  HttpResponseHead head = *output.head;
  const HttpHeaders others = cors_->Complete(head.fields);
  head.fields.others = &others;
  output.head = &head;
  Transmit(std::move(output));
}

void HttpExchange::Refuse(ServerCall& call, HttpStatus status, std::string cause) {
  using enum HttpStatus;
  const bool unsupported = status == MethodNotAllowed || status == UnsupportedMediaType ||
                           status == ExpectationFailed || status == NotImplemented;
  refusal_ = status;
  call.Fail(Status(unsupported ? rpc::STATUS_NOT_SUPPORTED : rpc::STATUS_MALFORMED_DATA,
                   std::move(cause)));
}

HttpStatus HttpExchange::FailureStatus() const {
  if (refusal_ != HttpStatus::OK && !filter_answer()) return refusal_;
  return call_->compression().request_too_large ? HttpStatus::ContentTooLarge
                                                : HttpStatusOfFailure(call_->status().code());
}

HttpResponse HttpExchange::FailurePage() const {
  if (filter_answer()) return *filter_answer();
  HttpResponse page;
  SetHttpError(FailureStatus(), call_->status().message(), &page);
  if (refusal_ == HttpStatus::MethodNotAllowed) page.headers().Append("Allow", "POST");
  return page;
}

void HttpExchange::Respond(const HttpResponse& response) {
  HttpResponseHead head = HeadOf(response);
  if (head_only_ && response.body_size() == 0) [[unlikely]] {
    const std::string_view stated = response.headers().TryGet("Content-Length").value_or("");
    head.body_bytes = ParseDecimal<size_t>(stated).value_or(0);
  }
  Send({.head = &head,
        .bytes = HasContent(head.status) ? response.noncontiguous_body() : NoncontiguousBuffer(),
        .last = true});
}

}  // namespace flare::internal
