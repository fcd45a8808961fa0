#pragma once

namespace flare::rpc {

// The codes of calls that failed. They are the same on every protocol. Applications use those above
// STATUS_RESERVED_MAX for their own.
enum StatusCode : int {
  // The call succeeded.
  STATUS_SUCCESS = 0,
  // No connection could be made. The server has not seen the call.
  STATUS_FAIL_TO_CONNECT = 2,
  // The deadline passed. The server may have run the call.
  STATUS_TIMEOUT = 3,
  // The request lacks a required field, or is too large.
  STATUS_SERIALIZE_REQUEST = 4,
  // The request's bytes are not a message of the method's type.
  STATUS_PARSE_REQUEST = 5,
  // The response lacks a required field, is too large, or cannot be encoded.
  STATUS_SERIALIZE_RESPONSE = 6,
  // The response's bytes are not a message of the method's type.
  STATUS_PARSE_RESPONSE = 7,
  // The service is not served on this port.
  STATUS_SERVICE_NOT_FOUND = 9,
  // There is no such method, or the service does not implement it.
  STATUS_METHOD_NOT_FOUND = 10,
  // The call hit a limit, which the text names.
  STATUS_OVERLOADED = 11,
  // The server is stopping.
  STATUS_OUT_OF_SERVICE = 14,
  // The channel knows of no server.
  STATUS_NO_PEER = 16,
  // The handler called SetFailed without a code, or threw.
  STATUS_FAILED = 99,
  // The protocol or the method does not support this kind of call.
  STATUS_NOT_SUPPORTED = 101,
  // The call breaks the protocol's rules, or is over the size limit.
  STATUS_MALFORMED_DATA = 102,
  // The channel is not open, or the process has no runtime. The text says which.
  STATUS_INVALID_CHANNEL = 103,
  // The connection broke. The server may have run the call.
  STATUS_IO_ERROR = 104,
  // This call was cancelled, or the call that made it was. The server may have run it.
  STATUS_CANCELLED = 200,

  // The rest are for handlers. Over grpc://, each is gRPC's code of that name.

  // The request is wrong, whatever the state of the service.
  STATUS_INVALID_ARGUMENT = 303,
  // What the request names does not exist.
  STATUS_NOT_FOUND = 305,
  // What the request would create exists already.
  STATUS_ALREADY_EXISTS = 306,
  // The caller is known, but may not do this.
  STATUS_PERMISSION_DENIED = 307,
  // A quota is used up, or a message is too large.
  STATUS_RESOURCE_EXHAUSTED = 308,
  // The service is not in the state that the request needs.
  STATUS_FAILED_PRECONDITION = 309,
  // The call conflicted with another, as in a transaction. Trying again may work.
  STATUS_ABORTED = 310,
  // The request goes past the end of a valid range.
  STATUS_OUT_OF_RANGE = 311,
  // The service has a bug, or something that it relies on is broken.
  STATUS_INTERNAL = 313,
  // Data is lost or corrupt.
  STATUS_DATA_LOSS = 315,
  // The call has no valid credentials.
  STATUS_UNAUTHENTICATED = 316,

  STATUS_RESERVED_MAX = 1000,
};

}  // namespace flare::rpc
