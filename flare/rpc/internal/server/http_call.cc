#include "flare/rpc/internal/server/http_call.h"

#include <fmt/core.h>

#include "flare/base/logging.h"
#include "flare/rpc/status_code.h"

namespace flare::internal {
namespace {

bool IsFinal(HttpStatus status) { return status >= HttpStatus::OK && status < HttpStatus{1000}; }

}  // namespace

void HttpCall::WriteReply(const Payload& /*unused*/) {
  if (status().ok() && IsFinal(http_response_.status())) return WriteResponse(http_response_);
  if (status().ok()) {
    FLARE_LOG_ERROR_EVERY_SECOND("{} set the status {}, which is not from 200 to 999",
                                 method()->name(), static_cast<int>(http_response_.status()));
  }
  // What a handler threw is in the log, and is not for whoever is on the web.
  const HttpStatus code = HttpStatusOfFailure(status().code());
  HttpResponse error;
  SetHttpError(code,
               code == HttpStatus::InternalServerError
                   ? "the handler failed; the server's log has the cause"
                   : std::string_view(status().message()),
               &error);
  WriteResponse(error);
}

void SetHttpError(HttpStatus status, std::string_view cause, HttpResponse* response) {
  response->set_status(status);
  response->headers().Set("Content-Type", "text/plain; charset=utf-8");
  // The cause may quote the request, so no browser may take it for a page.
  response->headers().Set("X-Content-Type-Options", "nosniff");
  response->set_body(fmt::format("{}\n", cause));
}

HttpStatus HttpStatusOfFailure(int code) {
  switch (code) {
    case rpc::STATUS_PARSE_REQUEST:
    case rpc::STATUS_INVALID_ARGUMENT:
    case rpc::STATUS_FAILED_PRECONDITION:
    case rpc::STATUS_OUT_OF_RANGE:
      return HttpStatus::BadRequest;
    case rpc::STATUS_UNAUTHENTICATED:
      return HttpStatus::Unauthorized;
    case rpc::STATUS_PERMISSION_DENIED:
      return HttpStatus::Forbidden;
    case rpc::STATUS_ALREADY_EXISTS:
    case rpc::STATUS_ABORTED:
      return HttpStatus::Conflict;
    case rpc::STATUS_RESOURCE_EXHAUSTED:
      return HttpStatus::TooManyRequests;
    case rpc::STATUS_NOT_FOUND:
    case rpc::STATUS_SERVICE_NOT_FOUND:
    case rpc::STATUS_METHOD_NOT_FOUND:
      return HttpStatus::NotFound;
    case rpc::STATUS_OVERLOADED:
    case rpc::STATUS_OUT_OF_SERVICE:
      return HttpStatus::ServiceUnavailable;
    case rpc::STATUS_TIMEOUT:
      return HttpStatus::GatewayTimeout;
    default:
      return HttpStatus::InternalServerError;
  }
}

}  // namespace flare::internal
