#include "flare/rpc/internal/server/http_call.h"

#include <fmt/core.h>

#include <utility>

#include "flare/rpc/internal/call/http_compression.h"
#include "flare/rpc/status_code.h"

namespace flare::internal {

bool MoveBody(ServerCall& call, HttpRequest* request) {
  if (call.request().Empty()) return true;
  const CompressionAlgorithm coding = CodingOf(request->headers());
  call.compression().request.algorithm = coding;
  if (!call.DecompressRequest()) return false;
  coding == kUncompressed ? request->set_body(std::move(call.request()))
                          : SetDecompressedBody(std::move(call.request()), request);
  call.request().Clear();
  return true;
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

int FailureOfHttpStatus(HttpStatus status) {
  switch (status) {
    case HttpStatus::BadRequest:
      return rpc::STATUS_INVALID_ARGUMENT;
    case HttpStatus::Unauthorized:
      return rpc::STATUS_UNAUTHENTICATED;
    case HttpStatus::Forbidden:
      return rpc::STATUS_PERMISSION_DENIED;
    case HttpStatus::NotFound:
      return rpc::STATUS_NOT_FOUND;
    case HttpStatus::Conflict:
      return rpc::STATUS_ABORTED;
    case HttpStatus::ContentTooLarge:
    case HttpStatus::TooManyRequests:
      return rpc::STATUS_RESOURCE_EXHAUSTED;
    case HttpStatus::ServiceUnavailable:
      return rpc::STATUS_OVERLOADED;
    case HttpStatus::GatewayTimeout:
      return rpc::STATUS_TIMEOUT;
    default:
      return rpc::STATUS_FAILED;
  }
}

}  // namespace flare::internal
