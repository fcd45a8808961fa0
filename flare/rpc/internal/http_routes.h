#pragma once

#include <memory>
#include <string_view>
#include <vector>

#include "flare/base/status.h"
#include "flare/http/internal/router.h"
#include "flare/rpc/http_filter.h"
#include "flare/rpc/http_handler.h"
#include "flare/rpc/internal/method.h"
#include "flare/rpc/internal/server_call.h"

namespace flare::internal {

// A plain HTTP request, whichever version of HTTP brought it. Until it runs, its body is in
// request(), where it is counted like that of any other call.
class HttpCall : public ServerCall {
 public:
  using ServerCall::ServerCall;

  HttpRequest& http_request() { return http_request_; }
  HttpResponse& http_response() { return http_response_; }

 protected:
  // Sends a response whose status is a final one. See WriteReply.
  virtual void WriteResponse(const HttpResponse& response) = 0;

 private:
  void WriteReply(const Payload& unused) final;
  size_t HeadBytes() final { return http_request_.uri().size() + BytesOf(http_request_.headers()); }
  int CountedCode() const final {
    const auto code = static_cast<int>(http_response_.status());
    return status().ok() && code >= 400 ? code : status().code();
  }

  HttpRequest http_request_;
  HttpResponse http_response_;
};

// A server's plain HTTP handlers and filters, which must outlive it. It does not change once the
// server has started.
class HttpRoutes {
 public:
  HttpRoutes();
  HttpRoutes(const HttpRoutes&) = delete;
  HttpRoutes& operator=(const HttpRoutes&) = delete;
  ~HttpRoutes();

  // Fail unless the path starts with '/', and its other handlers accept other methods.
  Status AddHandler(std::string_view path, HttpHandler* handler);
  Status AddPrefixHandler(std::string_view prefix, HttpHandler* handler);
  Status AddFilter(HttpFilter* filter);
  // For a page that is served even under overload. Does nothing if the path has a handler.
  void AddBuiltinHandler(std::string_view path, HttpHandler* handler);

  bool empty() const { return router_.empty() && filters_.empty(); }

  // The method for an HttpCall to `path`: it runs the filters and the handler, or answers 404 or
  // 405. Each route is a method of its own, so that a slow one does not give the others its name.
  const Method* Find(std::string_view path) const;

 private:
  class Route;

  Status Add(std::string_view path, HttpHandler* handler, std::unique_ptr<Route>& route);
  const Route& FindRoute(std::string_view path) const;

  HttpRouter<std::unique_ptr<Route>> router_;
  const std::unique_ptr<Route> not_found_;
  std::vector<HttpFilter*> filters_;
};

// Makes `response` an error with one line of plain text.
void SetHttpError(HttpStatus status, std::string_view cause, HttpResponse* response);

// The HTTP status for a call that failed with `code`.
HttpStatus HttpStatusOfFailure(int code);

}  // namespace flare::internal
