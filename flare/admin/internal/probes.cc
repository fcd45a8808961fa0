#include "flare/admin/internal/probes.h"

#include <string>

#include "flare/rpc/internal/server/server_core.h"

namespace flare::internal {
namespace {

void Answer(HttpStatus status, const char* text, HttpResponse* response) {
  response->set_status(status);
  response->headers().Set("Content-Type", "text/plain; charset=utf-8");
  response->headers().Set("Cache-Control", "no-store");
  response->set_body(std::string(text));
}

}  // namespace

std::unique_ptr<HttpHandler> NewLivenessProbe() {
  return NewHttpGetHandler([](const HttpRequest&, HttpResponse* response, HttpServerContext*) {
    Answer(HttpStatus::OK, "ok\n", response);
  });
}

std::unique_ptr<HttpHandler> NewReadinessProbe(const ServerCore& server) {
  return NewHttpGetHandler(
      [&server](const HttpRequest&, HttpResponse* response, HttpServerContext*) {
        if (server.stopping())
          return Answer(HttpStatus::ServiceUnavailable, "stopping\n", response);
        if (!server.ready()) return Answer(HttpStatus::ServiceUnavailable, "not ready\n", response);
        Answer(HttpStatus::OK, "ready\n", response);
      });
}

}  // namespace flare::internal
