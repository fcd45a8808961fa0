#pragma once

#include "flare/rpc/http_handler.h"

namespace flare {

// Sees every plain HTTP request before it is routed; see Server::AddHttpFilter. It does not see
// RPCs over HTTP. Filters run in the order in which they were added, on the request's fiber.
class HttpFilter {
 public:
  enum class Action {
    KeepProcessing,  // On to the next filter, and then the handler.
    EarlyReturn,     // Send `response` as it is.
  };

  virtual ~HttpFilter() = default;

  // May change the request, including its URI, and may start on the response. Many requests may be
  // inside at once. If this throws, the client gets a 500.
  virtual Action OnFilter(HttpRequest* request, HttpResponse* response,
                          HttpServerContext* context) = 0;
};

}  // namespace flare
