#pragma once

#include <memory>
#include <string_view>
#include <vector>

#include "flare/base/status.h"
#include "flare/http/internal/path_template.h"
#include "flare/http/internal/router.h"
#include "flare/rpc/http_filter.h"
#include "flare/rpc/http_handler.h"
#include "flare/rpc/internal/server/method.h"

namespace flare::internal {

// A server's plain HTTP handlers and filters, which must outlive it. It does not change once the
// server has started.
class HttpRoutes {
 public:
  HttpRoutes();
  HttpRoutes(const HttpRoutes&) = delete;
  HttpRoutes& operator=(const HttpRoutes&) = delete;
  ~HttpRoutes();

  // Fail unless the path starts with '/', and its other handlers accept other methods. A path that
  // has a '{' is a PathTemplate.
  Status AddHandler(std::string_view path, HttpHandler* handler);
  Status AddPrefixHandler(std::string_view prefix, HttpHandler* handler);
  Status SetDefaultHandler(HttpHandler* handler);
  Status AddFilter(HttpFilter* filter);
  // For a page that is served even under overload. Returns false if the path has a handler.
  bool AddBuiltinHandler(std::string_view path, HttpHandler* handler, Builtin kind);

  // Returns false if one of them has made `response` the answer.
  bool RunFilters(HttpRequest* request, HttpResponse* response, HttpServerContext* context) const;

  bool has_filters() const { return !filters_.empty(); }
  bool empty() const { return !has_handlers_ && filters_.empty(); }

  // The method for an HttpCall to `path`: it runs the filters, the authenticator and the handler,
  // or answers 404 or 405. Each route is a method of its own, so that a slow one does not give the
  // others its name.
  const Method* Find(std::string_view path) const;
  // What Find returns for a path that has no handler.
  const Method* NotFound() const;
  // All that Find may return.
  const std::vector<Method*>& All() { return all_; }

 private:
  class Route;

  // What is served at one template.
  struct Resource {
    std::unique_ptr<Route> plain;
  };

  Status Add(std::string_view path, HttpHandler* handler, PathTemplate pattern);
  const Route& FindRoute(std::string_view path) const;

  HttpRouter<Resource> router_;
  const std::unique_ptr<Route> not_found_;
  std::vector<Method*> all_;
  std::vector<HttpFilter*> filters_;
  bool has_handlers_ = false;
};

}  // namespace flare::internal
