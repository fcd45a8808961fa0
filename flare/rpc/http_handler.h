#pragma once

#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>

#include "flare/base/chrono.h"
#include "flare/base/endpoint.h"
#include "flare/http/request.h"
#include "flare/http/response.h"
#include "flare/io/tls.h"

namespace flare {

class HttpStream;

// The part of a request's path that stands where the handler's has "{name}", percent-decoded.
struct HttpPathParameter {
  std::string_view name;
  std::string value;
};

// What the server knows about a request, beyond its contents.
struct HttpServerContext {
  // The value of "{name}" in the handler's path; empty if that has no such parameter.
  std::string_view GetPathParameter(std::string_view name) const {
    for (const HttpPathParameter& parameter : path_parameters) {
      if (parameter.name == name) return parameter.value;
    }
    return {};
  }

  Endpoint remote_peer;
  SteadyTime received_timestamp;
  // Null unless the port asks for a certificate (TlsServerOptions::client_ca_file).
  const PeerIdentity* peer_identity = nullptr;

  // A handler or a filter sets this to have the response's body gzipped, if the client accepts
  // that.
  bool compress_response = false;

  // Who the server's Authenticator found the caller to be. Filters run before that.
  std::string_view principal = {};
  // They last until the handler returns. Filters see none.
  std::span<const HttpPathParameter> path_parameters = {};

  // For a handler that Streams. Null for any other, and for filters.
  HttpStream* stream = nullptr;
};

// Answers plain HTTP requests; see Server::AddHttpHandler. Each request has a fiber of its own, so
// a handler may wait, and many may be inside it at once.
class HttpHandler {
 public:
  virtual ~HttpHandler() = default;

  // Whether requests with this method come here; it must always give the same answer. HEAD goes to
  // the handler for GET unless one accepts it, and the server leaves the body out. A method that no
  // handler of a path accepts gets a 405.
  virtual bool Accepts(HttpMethod /*method*/) const { return true; }

  // Whether it reads and writes bodies in pieces, with the context's stream; it must always give
  // the same answer. See NewHttpStreamHandler, in http_stream.h.
  virtual bool Streams() const { return false; }

  // Fills in `response`, which starts as an empty 200 and is sent on return. If this throws, the
  // client gets a 500, and the cause is logged.
  virtual void HandleRequest(const HttpRequest& request, HttpResponse* response,
                             HttpServerContext* context) = 0;
};

// A handler for one method, made from a callable with the signature of HandleRequest.
template <class F>
requires std::is_invocable_v<F&, const HttpRequest&, HttpResponse*, HttpServerContext*>
    std::unique_ptr<HttpHandler> NewHttpHandler(HttpMethod method, F handle) {
  class Handler final : public HttpHandler {
   public:
    Handler(HttpMethod method, F handle) : method_(method), handle_(std::move(handle)) {}

    bool Accepts(HttpMethod method) const override { return method == method_; }
    void HandleRequest(const HttpRequest& request, HttpResponse* response,
                       HttpServerContext* context) override {
      handle_(request, response, context);
    }

   private:
    const HttpMethod method_;
    F handle_;
  };
  return std::make_unique<Handler>(method, std::move(handle));
}

template <class F>
std::unique_ptr<HttpHandler> NewHttpGetHandler(F handle) {
  return NewHttpHandler(HttpMethod::Get, std::move(handle));
}

template <class F>
std::unique_ptr<HttpHandler> NewHttpHeadHandler(F handle) {
  return NewHttpHandler(HttpMethod::Head, std::move(handle));
}

template <class F>
std::unique_ptr<HttpHandler> NewHttpPostHandler(F handle) {
  return NewHttpHandler(HttpMethod::Post, std::move(handle));
}

template <class F>
std::unique_ptr<HttpHandler> NewHttpPutHandler(F handle) {
  return NewHttpHandler(HttpMethod::Put, std::move(handle));
}

template <class F>
std::unique_ptr<HttpHandler> NewHttpDeleteHandler(F handle) {
  return NewHttpHandler(HttpMethod::Delete, std::move(handle));
}

template <class F>
std::unique_ptr<HttpHandler> NewHttpOptionsHandler(F handle) {
  return NewHttpHandler(HttpMethod::Options, std::move(handle));
}

template <class F>
std::unique_ptr<HttpHandler> NewHttpPatchHandler(F handle) {
  return NewHttpHandler(HttpMethod::Patch, std::move(handle));
}

}  // namespace flare
