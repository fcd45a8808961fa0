#include "flare/rpc/protocol/internal/http/exchange.h"

#include <fmt/core.h>

#include "flare/base/internal/compact.h"
#include "flare/rpc/internal/server/http_call.h"
#include "flare/rpc/internal/server/server_connection.h"
#include "flare/rpc/internal/server/server_core.h"
#include "flare/rpc/protocol/internal/http/dialects/table.h"

namespace flare::internal {
namespace {

Status NotOneMessage() {
  return Status(rpc::STATUS_MALFORMED_DATA, "a unary request must be exactly one message");
}

}  // namespace

HttpConnectionState::HttpConnectionState(ServerConnection& owner)
    : connection(owner),
      max_body_bytes(owner.server().options().maximum_packet_size),
      speaks_grpc(owner.server().Speaks("grpc")),
      has_filters(owner.server().http_routes().has_filters()) {
  for (const RpcMediaType& type : kRpcMediaTypes) {
    if (owner.server().Speaks(type.protocol)) media_types.push_back(&type);
  }
  speaks_http = !media_types.empty() || owner.server().Speaks("http");
}

// The request.

void HttpExchange::Open() {
  HttpRequestHead& head = shared_.head;
  for (HttpDialect* dialect : kHttpDialects) {
    if ((pending_ = dialect(*this, head))) break;
  }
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

void HttpExchange::Receive(NoncontiguousBuffer&& data) {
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
  while ((fault = framing_->measure(unfinished_, shared_.max_body_bytes, &size)).ok() && size) {
    connection().NoteProgress();
    stream_->Deliver(unfinished_.Cut(size));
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
    if (framing_) call_->Fail(has_message_ ? framing_->unwrap(*call_) : NotOneMessage());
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
