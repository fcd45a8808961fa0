// Plain HTTP handlers whose bodies stream. docs/reference/http-streams.md shows them at work.
#pragma once

#include <chrono>
#include <memory>
#include <optional>
#include <string_view>
#include <type_traits>
#include <utility>

#include "flare/base/buffer.h"
#include "flare/base/chrono.h"
#include "flare/base/status.h"
#include "flare/http/server_sent_event.h"
#include "flare/rpc/http_handler.h"

namespace flare {

// The bodies of one request and its response, which may have any size, as only about a megabyte of
// them is held at a time. It must not be used once its handler has returned. One fiber or thread
// may read at a time, and any number may use the rest.
//
// The first write sends the status and the header fields that the handler has given its response,
// and returning ends that. A handler that never writes sends its response whole, like any other.
class HttpStream {
 public:
  // Waits for the next piece of the request's body. Returns nothing if there is no more, and
  // status() then says why.
  virtual std::optional<NoncontiguousBuffer> Read() = 0;

  // Waits while the client is too far behind. Returns false if the response has ended: the client
  // has gone, say, or has asked only for the head. Writing no bytes sends the head.
  virtual bool Write(NoncontiguousBuffer bytes) = 0;
  bool Write(std::string_view bytes) { return Write(CreateBufferSlow(bytes)); }

  // Makes the response a text/event-stream, and sends its head. From then on a comment is sent
  // every `heartbeat`, unless that is 0, so that no proxy takes the stream for dead; never within
  // an event that Write has begun. If it answers a GET, it ends as soon as the server closes its
  // ports, since such clients reconnect.
  virtual bool BeginEvents(std::chrono::milliseconds heartbeat) = 0;
  bool BeginEvents() { return BeginEvents(std::chrono::seconds(15)); }
  // As Write. It begins the events unless that has been done.
  virtual bool WriteEvent(const ServerSentEvent& event) = 0;

  // A sleep that ends early once there is no point in going on: the client has gone, the deadline
  // has passed, or the server has stopped the stream. Returns whether that is so, and the response
  // has then ended.
  virtual bool WaitForCancellation(SteadyTime until) = 0;
  bool WaitForCancellation() { return WaitForCancellation(internal::kNever); }
  template <class Rep, class Period>
  bool WaitForCancellation(std::chrono::duration<Rep, Period> at_most) {
    return WaitForCancellation(internal::TimeAfter(at_most));
  }

  // Fails the request, as an exception does: a response that has begun is cut short, so that the
  // client cannot take it for complete, and any other is a 500.
  virtual void Abort() = 0;

  // Why the request has failed, if it has. Ok after the last Read means that the body is complete.
  virtual Status status() const = 0;

 protected:
  ~HttpStream() = default;
};

// A handler for one method that streams. It is called as soon as a request's head is there, and
// `request` has no body.
template <class F>
requires std::is_invocable_v<F&, const HttpRequest&, HttpResponse*, HttpStream*, HttpServerContext*>
    std::unique_ptr<HttpHandler> NewHttpStreamHandler(HttpMethod method, F handle) {
  class Handler final : public HttpHandler {
   public:
    Handler(HttpMethod method, F handle) : method_(method), handle_(std::move(handle)) {}

    bool Accepts(HttpMethod method) const override { return method == method_; }
    bool Streams() const override { return true; }
    void HandleRequest(const HttpRequest& request, HttpResponse* response,
                       HttpServerContext* context) override {
      handle_(request, response, context->stream, context);
    }

   private:
    const HttpMethod method_;
    F handle_;
  };
  return std::make_unique<Handler>(method, std::move(handle));
}

}  // namespace flare
