#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "flare/base/status.h"
#include "flare/http/internal/path_template.h"
#include "flare/http/internal/router.h"
#include "flare/rpc/http_filter.h"
#include "flare/rpc/http_handler.h"
#include "flare/rpc/internal/server/method.h"
#include "flare/rpc/internal/server/rest/binding.h"

namespace flare::internal {

struct RestRoute {
  RestBinding binding;
  const Method* method;
};

// A server's plain HTTP handlers, REST routes and filters, which must outlive it. It does not
// change once the server has started.
//
// A request goes to the most specific template that has plain handlers, whichever methods they
// accept, or a REST route for its method.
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
  // After the application's handlers: adds the routes of a service's method. Fails if its option is
  // wrong, or if a request could go to one of them and to something else.
  Status AddRest(const Method& method);
  // For a page that is served even under overload. Returns false if the path is taken.
  bool AddBuiltinHandler(std::string_view path, HttpHandler* handler, Builtin kind);

  // Returns false if one of them has made `response` the answer.
  bool RunFilters(HttpRequest* request, HttpResponse* response, HttpServerContext* context) const;

  bool has_filters() const { return !filters_.empty(); }
  bool has_streams() const { return has_streams_; }
  bool has_rest() const { return !rest_.empty(); }
  bool empty() const { return !has_handlers_ && filters_.empty(); }

  // The method for an HttpCall to `path`: it runs the filters, the authenticator and the handler,
  // or answers 404 or 405. Each route is a method of its own, so that a slow one does not give the
  // others its name.
  const Method* Find(std::string_view path) const;
  // Whether such a request's handler streams. Unless it is kNo, the call must be a
  // StreamingHttpCall. kPerhaps: the path has no handler of its own, and a filter may lead it to
  // one that streams.
  enum class Streaming : uint8_t { kNo, kYes, kPerhaps };
  Streaming Streams(HttpMethod method, std::string_view path) const;
  // What Find returns for a path that has no handler.
  const Method* NotFound() const;
  // All that Find may return.
  const std::vector<Method*>& All() { return all_; }

  // With neither member set, the request is for Find.
  struct RestMatch {
    const RestRoute* route = nullptr;
    bool wrong_method = false;  // REST routes have the path, and only for other methods.
  };
  RestMatch FindRest(HttpMethod method, std::string_view path) const;
  std::vector<const RestBinding*> RestBindings() const;

  // The value of Allow.
  std::string AllowedMethods(std::string_view path) const;

 private:
  class Route;

  // What is served at one template.
  struct Resource {
    const RestRoute* FindRest(HttpMethod method) const;

    std::unique_ptr<Route> plain;
    std::vector<const RestRoute*> rest;
  };

  Status Add(std::string_view path, HttpHandler* handler, PathTemplate pattern);
  Status AddRest(const RestRoute& route);
  const Route& FindRoute(std::string_view path) const;

  HttpRouter<Resource> router_;
  const std::unique_ptr<Route> not_found_;
  std::vector<Method*> all_;
  std::vector<std::unique_ptr<RestRoute>> rest_;
  std::vector<HttpFilter*> filters_;
  bool has_streams_ = false;
  bool has_handlers_ = false;
};

}  // namespace flare::internal
