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
  STATUS_RESERVED_MAX = 1000,
};

}  // namespace flare::rpc
