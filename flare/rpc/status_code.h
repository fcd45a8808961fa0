#pragma once

namespace flare::rpc {

// The codes of calls that failed. They are the same on every protocol. Applications use those above
// STATUS_RESERVED_MAX for their own.
enum StatusCode : int {
  STATUS_SUCCESS = 0,
  STATUS_FAIL_TO_CONNECT = 2,
  STATUS_TIMEOUT = 3,
  STATUS_SERIALIZE_REQUEST = 4,
  STATUS_PARSE_REQUEST = 5,
  STATUS_SERIALIZE_RESPONSE = 6,
  STATUS_PARSE_RESPONSE = 7,
  STATUS_SERVICE_NOT_FOUND = 9,  // Not served on this port.
  STATUS_METHOD_NOT_FOUND = 10,
  STATUS_OVERLOADED = 11,
  STATUS_OUT_OF_SERVICE = 14,  // The server is stopping.
  STATUS_NO_PEER = 16,
  STATUS_FAILED = 99,  // SetFailed without a code, or an exception.
  STATUS_NOT_SUPPORTED = 101,
  STATUS_MALFORMED_DATA = 102,
  STATUS_INVALID_CHANNEL = 103,
  STATUS_IO_ERROR = 104,
  STATUS_CANCELLED = 200,  // By this call's client, or by the client of the call that made it.

  // For handlers. Over grpc://, each is gRPC's code of that name.
  STATUS_INVALID_ARGUMENT = 303,
  STATUS_NOT_FOUND = 305,
  STATUS_ALREADY_EXISTS = 306,
  STATUS_PERMISSION_DENIED = 307,
  STATUS_RESOURCE_EXHAUSTED = 308,
  STATUS_FAILED_PRECONDITION = 309,
  STATUS_ABORTED = 310,
  STATUS_OUT_OF_RANGE = 311,
  STATUS_INTERNAL = 313,
  STATUS_DATA_LOSS = 315,
  STATUS_UNAUTHENTICATED = 316,

  STATUS_RESERVED_MAX = 1000,
};

}  // namespace flare::rpc
