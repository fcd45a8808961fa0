#pragma once

#include "flare/rpc/http_handler.h"

namespace flare {

// Sees every request of either version of HTTP; see Server::AddHttpFilter. Filters run in the order
// in which they were added, on the request's fiber. To guard flare:// and baidu-std:// as well, use
// an Authenticator.
//
// A request for a handler that streams has no body here. A new URI may lead to such a handler,
// unless the old one has an ordinary handler of its own.
//
// A call on /rpc/ or over gRPC is such a request. Its body is its message as that arrived, or empty
// if the method streams. Changes to its header fields reach the handler as metadata, and those of
// the response reach the client so, but a new URI does not choose another method. An early return
// fails the call, with the code that the response's status stands for.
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
