// The way of a protobuf call through the server's HTTP filters, in whichever dialect it came. Only
// a server that has filters makes one. A plain request needs none: its route runs them.
#pragma once

#include <string>
#include <utility>

#include "flare/base/status.h"
#include "flare/http/request.h"
#include "flare/http/response.h"
#include "flare/rpc/internal/server/server_call.h"

namespace flare::internal {

class FilterPass {
 public:
  // `request` has no body yet.
  explicit FilterPass(HttpRequest request) : request_(std::move(request)) {}

  // Before it is dispatched, for a call that its dialect has refused: lets it start all the same,
  // so that the filters see it. It fails as before unless they answer it.
  void PutOffFailure(ServerCall& call);

  // On the call's fiber. Fails the call if it returns false.
  bool Run(ServerCall& call);

  // Null unless a filter has answered. The fields that can be metadata have moved to the call's.
  const HttpResponse* answer() const { return answered_ ? &response_ : nullptr; }
  // After Run: the request's query, as the filters have left it.
  const std::string& query() const { return query_; }

 private:
  HttpRequest request_;
  std::string query_;
  HttpResponse response_;
  Status failure_;
  bool answered_ = false;
};

}  // namespace flare::internal
