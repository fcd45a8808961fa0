#include "flare/rpc/internal/server/http_routes.h"

#include <fmt/format.h>

#include <array>
#include <string>
#include <utility>

#include "flare/rpc/internal/call/http_compression.h"
#include "flare/rpc/internal/server/http_call.h"
#include "flare/rpc/status_code.h"

namespace flare::internal {
namespace {

// All but CONNECT, which names no path.
constexpr std::array kMethods = {HttpMethod::Get,   HttpMethod::Head,   HttpMethod::Post,
                                 HttpMethod::Put,   HttpMethod::Delete, HttpMethod::Options,
                                 HttpMethod::Patch, HttpMethod::Trace};

}  // namespace

class HttpRoutes::Route final : public Method {
 public:
  Route(std::string_view name, const HttpRoutes& routes) : Method(name), routes_(routes) {}

  Status Add(HttpHandler* handler) {
    for (const HttpMethod method : kMethods) {
      if (handler->Accepts(method) && FindAccepting(method)) {
        return Status(rpc::STATUS_FAILED,
                      fmt::format("{} has two handlers for {}", name(), ToStringView(method)));
      }
    }
    handlers_.push_back(handler);
    return {};
  }

  void Invoke(ServerCall& any_call) const override {
    auto& call = static_cast<HttpCall&>(any_call);
    if (!call.TakeBody()) return;
    HttpRequest& request = call.http_request();
    HttpServerContext context{call.controller().GetRemotePeer(),
                              call.controller().GetTimestampReceived(),
                              call.controller().GetPeerIdentity()};
    for (HttpFilter* filter : routes_.filters_) {
      const auto action = filter->OnFilter(&request, &call.http_response(), &context);
      if (action == HttpFilter::Action::EarlyReturn) return;
    }
    // A filter may have changed the path.
    const Route& route = routes_.filters_.empty() ? *this : routes_.FindRoute(request.path());
    route.Handle(request, &call.http_response(), &context);
    if (context.compress_response) GzipIfAccepted(request, &call.http_response());
  }

 private:
  void Handle(const HttpRequest& request, HttpResponse* response,
              HttpServerContext* context) const {
    if (HttpHandler* handler = FindHandler(request.method())) {
      handler->HandleRequest(request, response, context);
    } else if (handlers_.empty()) {
      if (request.uri() == "*") return;  // "OPTIONS *" asks only whether the server is there.
      SetHttpError(HttpStatus::NotFound, fmt::format("nothing is served at {}", request.path()),
                   response);
    } else {
      const std::string allowed = AllowedMethods();
      SetHttpError(HttpStatus::MethodNotAllowed,
                   fmt::format("{} takes only {}", request.path(), allowed), response);
      response->headers().Set("Allow", allowed);
    }
  }

  HttpHandler* FindAccepting(HttpMethod method) const {
    for (HttpHandler* handler : handlers_) {
      if (handler->Accepts(method)) return handler;
    }
    return nullptr;
  }

  HttpHandler* FindHandler(HttpMethod method) const {
    HttpHandler* handler = FindAccepting(method);
    return handler || method != HttpMethod::Head ? handler : FindAccepting(HttpMethod::Get);
  }

  std::string AllowedMethods() const {
    std::string list;
    for (const HttpMethod method : kMethods) {
      if (FindHandler(method)) list.append(list.empty() ? "" : ", ").append(ToStringView(method));
    }
    return list;
  }

  const HttpRoutes& routes_;
  std::vector<HttpHandler*> handlers_;
};

HttpRoutes::HttpRoutes()
    : not_found_(std::make_unique<Route>("HTTP (no route)", *this)), all_{not_found_.get()} {}

HttpRoutes::~HttpRoutes() = default;

Status HttpRoutes::AddHandler(std::string_view path, HttpHandler* handler) {
  return Add(path, handler, router_.AddPath(path));
}

Status HttpRoutes::AddPrefixHandler(std::string_view prefix, HttpHandler* handler) {
  return Add(prefix, handler, router_.AddPrefix(prefix));
}

void HttpRoutes::AddBuiltinHandler(std::string_view path, HttpHandler* handler) {
  std::unique_ptr<Route>& route = router_.AddPath(path);
  if (!route && Add(path, handler, route).ok()) route->set_limits({.exempt = true});
}

Status HttpRoutes::Add(std::string_view path, HttpHandler* handler, std::unique_ptr<Route>& route) {
  if (!route) {
    route = std::make_unique<Route>(fmt::format("HTTP {}", path), *this);
    all_.push_back(route.get());
  }
  if (!handler) return Status(rpc::STATUS_FAILED, fmt::format("the handler of {} is null", path));
  if (!path.starts_with('/') || path.find('?') != std::string_view::npos) {
    return Status(
        rpc::STATUS_FAILED,
        fmt::format("an HTTP handler's path starts with '/' and has no '?', unlike \"{}\"", path));
  }
  return route->Add(handler);
}

Status HttpRoutes::AddFilter(HttpFilter* filter) {
  if (!filter) return Status(rpc::STATUS_FAILED, "an HTTP filter is null");
  filters_.push_back(filter);
  return {};
}

const Method* HttpRoutes::Find(std::string_view path) const { return &FindRoute(path); }

const HttpRoutes::Route& HttpRoutes::FindRoute(std::string_view path) const {
  const std::unique_ptr<Route>* route = router_.Find(path);
  return route ? **route : *not_found_;
}

}  // namespace flare::internal
