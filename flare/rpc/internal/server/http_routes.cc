#include "flare/rpc/internal/server/http_routes.h"

#include <fmt/format.h>
#include <google/protobuf/descriptor.h>

#include <algorithm>
#include <array>
#include <string>
#include <utility>

#include "flare/rpc/internal/call/http_compression.h"
#include "flare/rpc/internal/server/http_call.h"
#include "flare/rpc/internal/server/server_connection.h"
#include "flare/rpc/status_code.h"

namespace flare::internal {
namespace {

// All but CONNECT, which names no path.
constexpr std::array kMethods = {HttpMethod::Get,   HttpMethod::Head,   HttpMethod::Post,
                                 HttpMethod::Put,   HttpMethod::Delete, HttpMethod::Options,
                                 HttpMethod::Patch, HttpMethod::Trace};

bool IsTemplate(std::string_view path) { return path.find('{') != std::string_view::npos; }

bool Takes(const RestRoute& route, HttpMethod method) {
  return route.binding.http_method.value_or(method) == method;
}

std::string Describe(const RestRoute& route) {
  return fmt::format("{} of {}", route.binding.name, route.method->name());
}

Status CheckPath(std::string_view path) {
  if (path.starts_with('/') && path.find('?') == std::string_view::npos) return {};
  return Status(
      rpc::STATUS_FAILED,
      fmt::format("an HTTP handler's path starts with '/' and has no '?', unlike \"{}\"", path));
}

}  // namespace

class HttpRoutes::Route final : public Method {
 public:
  Route(std::string_view name, const HttpRoutes& routes) : Method(name), routes_(routes) {}

  Status Add(HttpHandler* handler, PathTemplate path) {
    for (const HttpMethod method : kMethods) {
      if (handler->Accepts(method) && FindAccepting(method)) {
        return Status(rpc::STATUS_FAILED,
                      fmt::format("{} has two handlers for {}", name(), ToStringView(method)));
      }
    }
    handlers_.push_back({handler, std::move(path)});
    return {};
  }

  bool Accepts(HttpMethod method) const { return FindAccepting(method) != nullptr; }
  bool Serves(HttpMethod method) const { return FindHandler(method) != nullptr; }

  bool Streams(HttpMethod method) const {
    const Entry* entry = FindHandler(method);
    return entry && entry->handler->Streams();
  }

  void Invoke(ServerCall& call) const override {
    if (call.AsStreaming()) [[unlikely]]
      return Serve(static_cast<StreamingHttpCall&>(call));
    Serve(static_cast<HttpCall&>(call));
  }

  template <class Call>
  void Serve(Call& call) const {
    HttpRequest& request = call.http_request();
    HttpServerContext context = ContextOf(call);
    const Route* route = guarded() ? PassGuards(call, &context) : this;
    if (!route || !route->ProvideBody(call, &context)) return;
    route->Handle(request, &call.http_response(), &context);
    if (context.compress_response) GzipIfAccepted(request, &call.http_response());
    if (const size_t bytes = call.http_response().body_size();
        bytes >= ServerConnection::kLargeBytes) {
      call.Fail(call.connection().RoomForReply(bytes));
    }
  }

 private:
  // The handlers of one route may name its variables differently.
  struct Entry {
    HttpHandler* handler;
    PathTemplate path;
  };

  // In the form that the handler wants. Fails the call if it returns false.
  static bool ProvideBody(HttpCall& call, HttpServerContext* /*context*/) {
    return call.TakeBody();
  }
  bool ProvideBody(StreamingHttpCall& call, HttpServerContext* context) const {
    if (!Streams(call.http_request().method())) return call.TakeBody();
    context->stream = &call.OpenStream();
    return true;
  }

  // Returns the route that is to answer, as a filter may change the path; null if the call has its
  // answer.
  template <class Call>
  const Route* PassGuards(Call& call, HttpServerContext* context) const {
    HttpRequest& request = call.http_request();
    HttpResponse& response = call.http_response();
    if (routes_.has_filters()) {
      if (call.came_whole() && !call.TakeBody()) return nullptr;
      if (!routes_.RunFilters(&request, &response, context)) return nullptr;
    }
    const Route& route = routes_.FindRoute(request.path());
    const Status refusal = call.Authenticate(route, &request);
    if (const ResponseMetadata* metadata = call.response_metadata()) {
      for (const auto& [name, value] : metadata->headers) response.headers().Append(name, value);
    }
    context->principal = call.controller().GetPrincipal();
    if (!refusal.ok()) {
      SetHttpError(HttpStatusOfFailure(refusal.code()), refusal.message(), &response);
    } else if (!Call::kStreams && routes_.has_streams() && route.Streams(request.method())) {
      SetHttpError(HttpStatus::InternalServerError,
                   "a filter has moved the request from an ordinary handler to one that streams",
                   &response);
    } else {
      return &route;
    }
    return nullptr;
  }

  void Handle(const HttpRequest& request, HttpResponse* response,
              HttpServerContext* context) const {
    if (const Entry* entry = FindHandler(request.method())) {
      if (!entry->path.variables.empty()) return HandleTemplate(*entry, request, response, context);
      entry->handler->HandleRequest(request, response, context);
    } else if (this == routes_.NotFound()) {
      if (request.uri() == "*") return;  // "OPTIONS *" asks only whether the server is there.
      SetHttpError(HttpStatus::NotFound, fmt::format("nothing is served at {}", request.path()),
                   response);
    } else {
      const std::string allowed = routes_.AllowedMethods(request.path());
      SetHttpError(HttpStatus::MethodNotAllowed,
                   fmt::format("{} takes only {}", request.path(), allowed), response);
      response->headers().Set("Allow", allowed);
    }
  }

  [[gnu::noinline]] static void HandleTemplate(const Entry& entry, const HttpRequest& request,
                                               HttpResponse* response, HttpServerContext* context) {
    std::vector<HttpPathParameter> parameters;
    parameters.reserve(entry.path.variables.size());
    for (const PathTemplate::Variable& variable : entry.path.variables) {
      parameters.push_back({variable.name, entry.path.ValueOf(variable, request.path())});
    }
    context->path_parameters = parameters;
    entry.handler->HandleRequest(request, response, context);
    context->path_parameters = {};
  }

  const Entry* FindAccepting(HttpMethod method) const {
    for (const Entry& entry : handlers_) {
      if (entry.handler->Accepts(method)) return &entry;
    }
    return nullptr;
  }

  const Entry* FindHandler(HttpMethod method) const {
    const Entry* entry = FindAccepting(method);
    return entry || method != HttpMethod::Head ? entry : FindAccepting(HttpMethod::Get);
  }

  const HttpRoutes& routes_;
  std::vector<Entry> handlers_;
};

HttpRoutes::HttpRoutes()
    : not_found_(std::make_unique<Route>("HTTP (no route)", *this)), all_{not_found_.get()} {}

HttpRoutes::~HttpRoutes() = default;

Status HttpRoutes::AddHandler(std::string_view path, HttpHandler* handler) {
  if (Status status = CheckPath(path); !status.ok()) return status;
  if (!IsTemplate(path)) return Add(path, handler, PathTemplate::Exactly(path));
  auto pattern = PathTemplate::Parse(path);
  return pattern ? Add(path, handler, std::move(*pattern)) : pattern.error();
}

Status HttpRoutes::AddPrefixHandler(std::string_view prefix, HttpHandler* handler) {
  if (Status status = CheckPath(prefix); !status.ok()) return status;
  if (!IsTemplate(prefix)) return Add(prefix, handler, PathTemplate::Prefix(prefix));
  return Status(rpc::STATUS_FAILED,
                fmt::format("a prefix has no parameters, unlike \"{}\"; give AddHttpHandler a path "
                            "that ends in {{rest=**}}",
                            prefix));
}

Status HttpRoutes::SetDefaultHandler(HttpHandler* handler) {
  if (!handler) return Status(rpc::STATUS_FAILED, "the default HTTP handler is null");
  has_handlers_ = true;
  has_streams_ |= handler->Streams();
  return not_found_->Add(handler, {});
}

bool HttpRoutes::AddBuiltinHandler(std::string_view path, HttpHandler* handler, Builtin kind) {
  const auto& [route, rest] = router_.Add(PathTemplate::Exactly(path));
  if (route || !rest.empty() || !AddHandler(path, handler).ok()) return false;
  route->set_limits({.exempt = true});
  if (kind == Builtin::kProbe) route->MakeProbe();
  return true;
}

bool HttpRoutes::RunFilters(HttpRequest* request, HttpResponse* response,
                            HttpServerContext* context) const {
  return std::all_of(filters_.begin(), filters_.end(), [&](HttpFilter* filter) {
    return filter->OnFilter(request, response, context) == HttpFilter::Action::KeepProcessing;
  });
}

Status HttpRoutes::Add(std::string_view path, HttpHandler* handler, PathTemplate pattern) {
  if (!handler) return Status(rpc::STATUS_FAILED, fmt::format("the handler of {} is null", path));
  std::unique_ptr<Route>& route = router_.Add(pattern).plain;
  if (!route) {
    route = std::make_unique<Route>(fmt::format("HTTP {}", path), *this);
    all_.push_back(route.get());
  }
  has_handlers_ = true;
  has_streams_ |= handler->Streams();
  return route->Add(handler, std::move(pattern));
}

Status HttpRoutes::AddFilter(HttpFilter* filter) {
  if (!filter) return Status(rpc::STATUS_FAILED, "an HTTP filter is null");
  filters_.push_back(filter);
  return {};
}

const Method* HttpRoutes::Find(std::string_view path) const { return &FindRoute(path); }

HttpRoutes::Streaming HttpRoutes::Streams(HttpMethod method, std::string_view path) const {
  const Route& route = FindRoute(path);
  if (route.Streams(method)) return Streaming::kYes;
  return has_filters() && (&route == NotFound() || !route.Serves(method)) ? Streaming::kPerhaps
                                                                          : Streaming::kNo;
}

const Method* HttpRoutes::NotFound() const { return not_found_.get(); }

const HttpRoutes::Route& HttpRoutes::FindRoute(std::string_view path) const {
  const Resource* found =
      router_.Find(path, [](const Resource& at) { return at.plain != nullptr; });
  return found ? *found->plain : *not_found_;
}

std::string HttpRoutes::AllowedMethods(std::string_view path) const {
  std::string list;
  const Route& plain = FindRoute(path);
  for (const HttpMethod method : kMethods) {
    if (FindRest(method, path).route || (&plain != NotFound() && plain.Serves(method))) {
      list.append(list.empty() ? "" : ", ").append(ToStringView(method));
    }
  }
  return list;
}

// REST.

Status HttpRoutes::AddRest(const Method& method) {
  auto bindings = ReadRestBindings(*method.descriptor());
  if (!bindings) return bindings.error();
  for (RestBinding& binding : *bindings) {
    rest_.push_back(std::make_unique<RestRoute>(RestRoute{std::move(binding), &method}));
    if (Status status = AddRest(*rest_.back()); !status.ok()) return status;
  }
  return {};
}

Status HttpRoutes::AddRest(const RestRoute& route) {
  const auto conflict = [&](std::string_view other) {
    return Status(rpc::STATUS_FAILED, fmt::format("the route {} takes the same requests as {}",
                                                  Describe(route), other));
  };
  Resource& resource = router_.Add(route.binding.path);
  for (const HttpMethod method : kMethods) {
    if (!Takes(route, method)) continue;
    if (resource.plain && resource.plain->Accepts(method)) return conflict(resource.plain->name());
    for (const RestRoute* other : resource.rest) {
      if (Takes(*other, method)) return conflict(Describe(*other));
    }
  }
  resource.rest.push_back(&route);
  return {};
}

// HEAD falls back to GET, but starts no stream: nothing would hold its writer back.
const RestRoute* HttpRoutes::Resource::FindRest(HttpMethod method) const {
  const bool is_head = method == HttpMethod::Head;
  const RestRoute* fallback = nullptr;
  for (const RestRoute* route : rest) {
    if (is_head && route->method->streams()) continue;
    if (Takes(*route, method)) return route;
    if (is_head && Takes(*route, HttpMethod::Get)) fallback = route;
  }
  return fallback && plain && plain->Accepts(method) ? nullptr : fallback;
}

HttpRoutes::RestMatch HttpRoutes::FindRest(HttpMethod method, std::string_view path) const {
  RestMatch match;
  router_.Find(path, [&](const Resource& resource) {
    match.route = resource.FindRest(method);
    match.wrong_method = !match.route && !resource.plain;
    return !match.wrong_method;
  });
  return match;
}

std::vector<const RestBinding*> HttpRoutes::RestBindings() const {
  std::vector<const RestBinding*> bindings;
  bindings.reserve(rest_.size());
  for (const auto& route : rest_) bindings.push_back(&route->binding);
  return bindings;
}

}  // namespace flare::internal
