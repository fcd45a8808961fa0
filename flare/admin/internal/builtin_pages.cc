#include "flare/admin/internal/builtin_pages.h"

#include <string>

#include "flare/admin/internal/access.h"
#include "flare/rpc/internal/server/rest/openapi.h"
#include "flare/rpc/internal/server/server_core.h"

namespace flare::internal {
namespace {

void Answer(HttpStatus status, const char* text, HttpResponse* response) {
  response->set_status(status);
  response->headers().Set("Content-Type", "text/plain; charset=utf-8");
  response->headers().Set("Cache-Control", "no-store");
  response->set_body(std::string(text));
}

// That it answers at all shows that workers read sockets and run fibers.
void AnswerLiveness(const HttpRequest&, HttpResponse* response, HttpServerContext*) {
  Answer(HttpStatus::OK, "ok\n", response);
}

// An overloaded server is ready: taking it out of rotation only overloads the others.
std::unique_ptr<HttpHandler> NewReadinessProbe(const ServerCore& host) {
  return NewHttpGetHandler([&host](const HttpRequest&, HttpResponse* response, auto*) {
    for (const ServerCore* server : host.subjects()) {
      if (server->stopping()) return Answer(HttpStatus::ServiceUnavailable, "stopping\n", response);
      if (!server->ready()) return Answer(HttpStatus::ServiceUnavailable, "not ready\n", response);
    }
    Answer(HttpStatus::OK, "ready\n", response);
  });
}

std::unique_ptr<HttpHandler> NewOpenApiPage(ServerCore& server) {
  const std::string& name = server.options().service_name;
  const NoncontiguousBuffer document = CreateBufferSlow(
      DescribeInOpenApi(name.empty() ? "API" : name, server.http_routes().RestBindings()));
  return NewHttpGetHandler([document](const HttpRequest&, HttpResponse* response, auto*) {
    response->headers().Set("Content-Type", "application/json");
    response->set_body(document);
  });
}

}  // namespace

void AddBuiltinPages(ServerCore& served, ServerCore& host) {
  host.AddBuiltinPage("/healthz", NewHttpGetHandler(AnswerLiveness), Builtin::kProbe);
  host.AddBuiltinPage("/readyz", NewReadinessProbe(host), Builtin::kProbe);
  host.AddBuiltinPage("/metrics", KeepFromForeignPages(host, NewMetricsPage(host)));
  AddStatusPage(host);
  if (served.http_routes().has_rest()) host.AddBuiltinPage("/openapi.json", NewOpenApiPage(served));
  AddProfilePages(host);
  if (&served != &host || !host.Speaks("grpc")) return;
  AddGrpcHealth(host);
  AddGrpcReflection(host);
}

}  // namespace flare::internal
