#include "flare/rpc/protocol/internal/http/h2_server_calls.h"

#include <ctime>
#include <string>

#include "flare/http/internal/h1/writer.h"
#include "flare/rpc/internal/server/server_connection.h"
#include "flare/rpc/internal/server/server_core.h"
#include "flare/rpc/protocol/internal/grpc/wire.h"
#include "flare/rpc/protocol/internal/http/h1_server_calls.h"

namespace flare::internal {
namespace {

constexpr HttpHeaders::Field kGrpcHead[] = {{":status", "200"}, {"content-type", kGrpcMediaType}};
constexpr HttpHeaders::Field kGrpcSuccess[] = {{"grpc-status", "0"}};

bool AcceptsGzip(ServerCall& call) { return call.compression().acceptable != 0; }

Http2Fields GrpcHead(ServerCall& call, bool gzip) {
  Http2Fields head(kGrpcHead);
  if (gzip) head.Add(kGrpcEncoding, "gzip");
  if (const ResponseMetadata* metadata = call.response_metadata()) head.Add(metadata->headers);
  return head;
}

// The end of a response, with `message` if that is not null.
Http2Output GrpcEnd(ServerCall& call, bool never_started, const Payload* message, bool with_head) {
  const bool gzip = message && call.compression().reply != kUncompressed;
  const ResponseMetadata* metadata = call.response_metadata();
  Http2Output output;
  output.last = true;
  if (with_head) output.head = GrpcHead(call, gzip);
  if (message) output.data = MakeGrpcRecord(*message, gzip);

  // A failure that is all there is to say goes in the head, which lets gRPC's clients retry it.
  const bool trailers_only =
      with_head && !call.status().ok() && (!metadata || metadata->headers.empty());
  Http2Fields& trailers = trailers_only ? output.head : output.trailers;
  if (call.status().ok()) {
    trailers = Http2Fields(kGrpcSuccess);
  } else {
    const Status& failure = call.status();
    AddGrpcFailure(call.compression().request_too_large
                       ? Status(rpc::STATUS_RESOURCE_EXHAUSTED, failure.message())
                       : failure,
                   never_started, &trailers);
    if (failure.code() == rpc::STATUS_NOT_SUPPORTED)
      trailers.Add(kGrpcAcceptEncoding, kGrpcReadableEncodings);
  }
  if (metadata) trailers.Add(metadata->trailers);
  return output;
}

void RefuseAttachment(ServerCall& call) {
  if (!call.status().ok() || call.controller().GetResponseAttachment().Empty()) return;
  call.Fail(
      Status(rpc::STATUS_NOT_SUPPORTED, "the response has an attachment; HTTP/2 carries none"));
}

}  // namespace

void Http2Responder::Send(Http2Output&& output) {
  if (output.last) {
    const SpinGuard guard(lock_);
    call_ = nullptr;
  }
  session_.Send(*this, std::move(output));
}

void Http2Responder::SendResponse(const HttpResponse& response) {
  Http2Output output;
  output.last = true;
  output.head.Add(":status", std::to_string(static_cast<int>(response.status())));
  output.head.Add(response.headers());
  if (!response.headers().contains("Date")) {
    const HttpDate date = CurrentHttpDate();
    output.head.Add("date", {date.data(), date.size()});
  }
  if (HasContent(response.status())) {
    output.head.Add("content-length", std::to_string(response.body_size()));
    if (!head_only_) output.data = response.noncontiguous_body();
  }
  Send(std::move(output));
}

void Http2Responder::CancelCall() {
  const SpinGuard guard(lock_);
  if (call_ && !call_->replied()) call_->Cancel(ServerCall::Cancellation::kCallerGone);
}

void GrpcUnaryCall::WriteReply(const Payload& response) {
  RefuseAttachment(*this);
  responder_->Send(
      GrpcEnd(*this, never_started(), status().ok() ? &response : nullptr, /*with_head=*/true));
}

// The head allows gzip whenever the client does, as the handler chooses for each message.
void GrpcStreamingCall::Send(const Payload* message, bool /*last*/) {
  Http2Output output;
  if (!std::exchange(has_sent_head_, true)) output.head = GrpcHead(*this, AcceptsGzip(*this));
  output.data = PackGrpcRecord(*message, /*gzip=*/ChooseCompression() != kUncompressed);
  responder_->Send(std::move(output));
}

void GrpcStreamingCall::OnConsumed(size_t /*bytes*/) {
  if (!stream()->full()) responder_->ResumeReceiving();
}

Status GrpcStreamingCall::Unwrap(NoncontiguousBuffer* message) {
  last_read_was_compressed_ = IsCompressedGrpcRecord(*message);
  return UnwrapGrpcRecord(request_encoding_, connection().server().options().maximum_packet_size,
                          message);
}

void GrpcStreamingCall::WriteEnd(const Payload* message) {
  responder_->Send(GrpcEnd(*this, never_started(), message, !has_sent_head_));
}

void Http2RpcCall::WriteReply(const Payload& response) {
  RefuseAttachment(*this);
  HttpResponse reply;
  if (status().ok()) {
    NoncontiguousBuffer body;
    response.AppendTo(&body);
    reply.headers().Append("Content-Type", media_type_.name);
    if (compression().reply != kUncompressed && !body.Empty())
      reply.headers().Append("Content-Encoding", "gzip");
    reply.set_body(std::move(body));
  } else {
    SetHttpError(
        compression().request_too_large ? HttpStatus{413} : HttpStatusOfFailure(status().code()),
        status().message(), &reply);
    AddRpcFailureFields(status(), never_started(), &reply.headers());
  }
  responder_->SendResponse(reply);
}

}  // namespace flare::internal
