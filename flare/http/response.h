#pragma once

#include <string_view>

#include "flare/http/message.h"

namespace flare {

// The codes of RFC 9110, 6585 and 8297. Any other code of three digits may be cast to this type.
enum class HttpStatus {
  Continue = 100,
  SwitchingProtocols = 101,
  EarlyHints = 103,
  OK = 200,
  Created = 201,
  Accepted = 202,
  NonAuthoritativeInformation = 203,
  NoContent = 204,
  ResetContent = 205,
  PartialContent = 206,
  MultipleChoices = 300,
  MovedPermanently = 301,
  Found = 302,
  SeeOther = 303,
  NotModified = 304,
  TemporaryRedirect = 307,
  PermanentRedirect = 308,
  BadRequest = 400,
  Unauthorized = 401,
  PaymentRequired = 402,
  Forbidden = 403,
  NotFound = 404,
  MethodNotAllowed = 405,
  NotAcceptable = 406,
  ProxyAuthenticationRequired = 407,
  RequestTimeout = 408,
  Conflict = 409,
  Gone = 410,
  LengthRequired = 411,
  PreconditionFailed = 412,
  ContentTooLarge = 413,
  URITooLong = 414,
  UnsupportedMediaType = 415,
  RangeNotSatisfiable = 416,
  ExpectationFailed = 417,
  MisdirectedRequest = 421,
  UnprocessableContent = 422,
  UpgradeRequired = 426,
  PreconditionRequired = 428,
  TooManyRequests = 429,
  RequestHeaderFieldsTooLarge = 431,
  InternalServerError = 500,
  NotImplemented = 501,
  BadGateway = 502,
  ServiceUnavailable = 503,
  GatewayTimeout = 504,
  HTTPVersionNotSupported = 505,
};

// The reason phrase, such as "Not Found"; empty for a code that has no name above.
std::string_view ToStringView(HttpStatus status);

// An HTTP response; an empty 200 until it is changed.
class HttpResponse : public HttpMessage {
 public:
  HttpStatus status() const { return status_; }
  void set_status(HttpStatus status) { status_ = status; }

 private:
  HttpStatus status_ = HttpStatus::OK;
};

}  // namespace flare
