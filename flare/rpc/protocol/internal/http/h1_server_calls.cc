#include "flare/rpc/protocol/internal/http/h1_server_calls.h"

#include <string>

#include "flare/rpc/internal/call/http_compression.h"
#include "flare/rpc/internal/server/server_connection.h"
#include "flare/rpc/status_code.h"

namespace flare::internal {
namespace {

// Proxies refuse a head of over 4 KiB. The body has the whole reason.
constexpr size_t kMaxReasonFieldBytes = 2048;

}  // namespace

void AddRpcFailureFields(const Status& failure, bool never_started, HttpHeaders* headers) {
  headers->Append(kRpcErrorCode, std::to_string(failure.code()));
  headers->Append(kRpcErrorReason,
                  std::string_view(failure.message()).substr(0, kMaxReasonFieldBytes));
  if (never_started) headers->Append(kRpcNeverStarted, "1");
}

// A request that gets its ticket after this has looked is refused, so its reply may be dropped.
void HttpReplySlot::CloseIfLast(const ServerConnection& connection) {
  if (connection.refuses_calls() && (multiplexed ? never_started : queue->IsNewest(number))) {
    persistence = HttpPersistence::kClose;
  }
}

void HttpReplySlot::SendResponse(const HttpResponse& response) const {
  HttpHeadWriter writer;
  Send(WriteResponseHead(response, persistence, writer),
       HasContent(response.status()) ? Payload(response.noncontiguous_body()) : Payload());
}

void HttpReplySlot::SendMessage(const Payload& message, bool gzipped) const {
  HttpHeadWriter writer;
  writer.StatusLine(HttpStatus::OK);
  writer.Field("Content-Type", media_type->name);
  if (gzipped && message.size() != 0) writer.Field(kContentEncoding, "gzip");
  if (multiplexed) writer.Field(kRpcSeqNo, number);
  writer.DateField();
  WriteConnectionField(persistence, writer);
  writer.Field("Content-Length", message.size());
  Send(writer.End(), message);
}

void HttpReplySlot::SendFailure(HttpStatus http_status, const Status& failure) const {
  HttpResponse response;
  SetHttpError(http_status, failure.message(), &response);
  HttpHeaders& headers = response.headers();
  if (multiplexed) {
    headers.Append(kRpcSeqNo, std::to_string(number));
    // Tencent's servers repeat the type even on a failure, so its clients may count on that.
    if (media_type) headers.Set("Content-Type", media_type->name);
  }
  if (is_rpc) {
    AddRpcFailureFields(failure, never_started, &headers);
    if (http_status == HttpStatus::MethodNotAllowed) headers.Append("Allow", "POST");
  }
  SendResponse(response);
}

void HttpReplySlot::Send(std::string_view head, const Payload& body) const {
  if (head_only && body.size() != 0) return Send(head, Payload());
  if (multiplexed) {
    SendFrame(queue->connection(), head, body);
  } else {
    queue->Send(number, head, body, /*last=*/persistence == HttpPersistence::kClose);
  }
}

void Http1RpcCall::WriteReply(const Payload& response) {
  if (status().ok() && !controller().GetResponseAttachment().Empty()) {
    Fail(Status(rpc::STATUS_NOT_SUPPORTED, "the response has an attachment; HTTP carries none"));
  }
  slot_.never_started = never_started();
  slot_.CloseIfLast(connection());
  if (status().ok()) return slot_.SendMessage(response, compression().reply != kUncompressed);
  slot_.SendFailure(compression().request_too_large ? HttpStatus::ContentTooLarge
                                                    : HttpStatusOfFailure(status().code()),
                    status());
}

void Http1PlainCall::WriteResponse(const HttpResponse& response) {
  if (AsksToClose(response.headers())) {
    slot_.persistence = HttpPersistence::kClose;
    connection().Drain();
  }
  slot_.CloseIfLast(connection());
  slot_.SendResponse(response);
}

}  // namespace flare::internal
