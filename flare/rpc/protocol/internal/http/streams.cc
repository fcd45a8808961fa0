#include "flare/rpc/protocol/internal/http/streams.h"

#include <fmt/core.h>

#include <string>
#include <utility>

#include "flare/rpc/internal/server/server_connection.h"

namespace flare::internal {
namespace {

constexpr size_t kMaxReasonBytes = 2048;  // Proxies refuse long trailers.

}  // namespace

void Http1StreamingCall::SendHeadOnce() {
  if (std::exchange(head_sent_, true)) return;
  HttpHeadWriter writer;
  writer.StatusLine(HttpStatus::OK);
  writer.Field("Content-Type", slot_.media_type->name);
  if (slot_.multiplexed) writer.Field(kRpcSeqNo, slot_.number);
  writer.DateField();
  WriteConnectionField(slot_.persistence, writer);
  writer.Field("Transfer-Encoding", "chunked");
  writer.Field("Trailer", kRpcErrorCode);
  connection().Write(writer.End());
}

void Http1StreamingCall::Send(const Payload* message, bool /*last*/) {
  SendHeadOnce();
  std::string_view suffix = "\n";  // So that a tool which hides the chunks shows lines.
  if (encoding() == Encoding::kBinary) suffix = message->size() == 0 ? kEmptyMessageChunk : "";
  NoncontiguousBuffer end = CreateBufferSlow(suffix);
  end.Append("\r\n");
  SendFrame(connection(), fmt::format("{:x}\r\n", message->size() + suffix.size()), *message, end);
}

void Http1StreamingCall::WriteEnd(const Payload* message) {
  std::string end;
  if (has_run()) {
    message ? Send(message, /*last=*/false) : SendHeadOnce();
    HttpHeaders trailer;
    trailer.Append(kRpcErrorCode,
                   status().ok() ? std::string(kStreamSuccess) : std::to_string(status().code()));
    if (!status().ok()) {
      trailer.Append(kRpcErrorReason,
                     std::string_view(status().message()).substr(0, kMaxReasonBytes));
    }
    end = "0\r\n";
    for (const auto& [name, value] : trailer) end += fmt::format("{}: {}\r\n", name, value);
    end += "\r\n";
  } else {
    slot_.never_started = never_started();
    slot_.SendFailure(HttpStatusOfFailure(status().code()), status());
    if (!slot_.multiplexed) return;  // That has used the ticket.
  }
  slot_.queue->Send(ticket_, end, {}, /*last=*/slot_.persistence == HttpPersistence::kClose);
}

}  // namespace flare::internal
