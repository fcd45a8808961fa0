// Plain HTTP requests as a channel's calls. RpcChannel::CallHttp waits for a whole response.
#pragma once

#include <cstdint>
#include <memory>
#include <string_view>
#include <utility>

#include "flare/http/request.h"
#include "flare/http/response.h"
#include "flare/rpc/internal/client/client_stream.h"

namespace flare::internal {

void DescribePlainHttp(const ClientRequest& request, OpenSpan& span);

inline constexpr RequestKind kPlainHttpRequests = {
    .name = "plain HTTP", .example = "http", .describe = DescribePlainHttp};

struct PlainHttpRequest : ClientRequest {
  PlainHttpRequest(std::string_view label, const HttpRequest& asked, HttpResponse& answer)
      : ClientRequest(kPlainHttpRequests, label), message(asked), response(answer) {
    const HttpMethod method = asked.method();  // RFC 9110, section 9.2.2.
    idempotent_by_protocol =
        method != HttpMethod::Post && method != HttpMethod::Patch && method != HttpMethod::Connect;
  }

  const HttpRequest& message;
  HttpResponse& response;  // The codec fills it in.
};

// What a stream is opened with. Its first message is empty, and says that `head` is filled in. The
// others are the pieces of the body. The codec shares `head`, as the reader may go at any time.
// The first write sends the request's head, with its body unless more writes are to follow.
struct StreamedHttpRequest : PlainHttpRequest {
  StreamedHttpRequest(std::string_view label, const HttpRequest& asked,
                      std::shared_ptr<HttpResponse> answer)
      : PlainHttpRequest(label, asked, *answer), head(std::move(answer)) {}

  const std::shared_ptr<HttpResponse> head;
};

// A call whose response is read as it arrives, and may go on for ever. Destroying it cancels the
// call, unless that has ended.
class HttpResponseReader final : private ClientStream {
 public:
  // The request's. One in pieces is given to WriteBytes, and then EndRequest follows.
  enum class Body : uint8_t { kWhole, kInPieces };

  // Sends `request`, and never waits. `name` must last as long as this object.
  HttpResponseReader(std::shared_ptr<Channel> channel, std::string_view name, HttpRequest request,
                     RpcClientController* controller, Body body = Body::kWhole)
      : ClientStream(std::move(channel), controller),
        message_(std::move(request)),
        request_(name, message_, std::make_shared<HttpResponse>()) {
    Open(request_);
    Write(nullptr, /*last=*/body == Body::kWhole, /*compressible=*/false);
  }
  ~HttpResponseReader() { CloseReader(); }

  using ClientStream::WriteBytes;
  bool EndRequest() { return Write(nullptr, /*last=*/true, /*compressible=*/false); }

  // Waits until there is a head(), but not beyond `until`.
  Stream::Arrival ReadHead(SteadyTime until) {
    NoncontiguousBuffer empty;
    const Stream::Arrival arrival = has_head_ ? Stream::Arrival::kMessage : Next(&empty, until);
    has_head_ = arrival == Stream::Arrival::kMessage;
    return arrival;
  }
  // Waits for the next piece of the body, but not beyond `until`. At the end, status() says whether
  // the body was complete.
  Stream::Arrival ReadBody(NoncontiguousBuffer* piece, SteadyTime until = kNever) {
    const Stream::Arrival arrival = ReadHead(until);
    return has_head_ ? Next(piece, until) : arrival;
  }
  using ClientStream::CloseReader;
  using ClientStream::GiveUp;
  using ClientStream::status;

  // The status and header fields. Null until they have been read.
  const HttpResponse* head() const { return has_head_ ? request_.head.get() : nullptr; }

 private:
  Stream::Arrival Next(NoncontiguousBuffer* message, SteadyTime until) {
    const Stream::Arrival arrival = Receive(message, until);
    if (arrival == Stream::Arrival::kEnd) Finish();
    return arrival;
  }

  const HttpRequest message_;
  StreamedHttpRequest request_;
  bool has_head_ = false;
};

}  // namespace flare::internal
