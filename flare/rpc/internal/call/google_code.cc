#include "flare/rpc/internal/call/google_code.h"

#include <algorithm>
#include <array>
#include <cstddef>

#include "flare/rpc/status_code.h"

namespace flare::internal {
namespace {

// Our code for each of Google's.
constexpr std::array<int, 17> kCodes = {rpc::STATUS_SUCCESS,
                                        rpc::STATUS_CANCELLED,
                                        rpc::STATUS_FAILED,
                                        rpc::STATUS_INVALID_ARGUMENT,
                                        rpc::STATUS_TIMEOUT,
                                        rpc::STATUS_NOT_FOUND,
                                        rpc::STATUS_ALREADY_EXISTS,
                                        rpc::STATUS_PERMISSION_DENIED,
                                        rpc::STATUS_RESOURCE_EXHAUSTED,
                                        rpc::STATUS_FAILED_PRECONDITION,
                                        rpc::STATUS_ABORTED,
                                        rpc::STATUS_OUT_OF_RANGE,
                                        rpc::STATUS_METHOD_NOT_FOUND,
                                        rpc::STATUS_INTERNAL,
                                        rpc::STATUS_OUT_OF_SERVICE,
                                        rpc::STATUS_DATA_LOSS,
                                        rpc::STATUS_UNAUTHENTICATED};

// The one of kCodes that says most nearly the same.
int NearestCode(int code) {
  switch (code) {
    case rpc::STATUS_SERVICE_NOT_FOUND:
    case rpc::STATUS_NOT_SUPPORTED:
      return rpc::STATUS_METHOD_NOT_FOUND;
    case rpc::STATUS_OVERLOADED:
      return rpc::STATUS_RESOURCE_EXHAUSTED;
    case rpc::STATUS_FAIL_TO_CONNECT:
    case rpc::STATUS_NO_PEER:
    case rpc::STATUS_IO_ERROR:
      return rpc::STATUS_OUT_OF_SERVICE;
    case rpc::STATUS_SERIALIZE_REQUEST:
    case rpc::STATUS_PARSE_REQUEST:
    case rpc::STATUS_SERIALIZE_RESPONSE:
    case rpc::STATUS_PARSE_RESPONSE:
    case rpc::STATUS_MALFORMED_DATA:
    case rpc::STATUS_INVALID_CHANNEL:
      return rpc::STATUS_INTERNAL;
    default:
      return std::ranges::find(kCodes, code) != kCodes.end() ? code : rpc::STATUS_FAILED;
  }
}

constexpr std::array<std::string_view, kCodes.size()> kNames = {
    "OK",        "CANCELLED",      "UNKNOWN",           "INVALID_ARGUMENT",   "DEADLINE_EXCEEDED",
    "NOT_FOUND", "ALREADY_EXISTS", "PERMISSION_DENIED", "RESOURCE_EXHAUSTED", "FAILED_PRECONDITION",
    "ABORTED",   "OUT_OF_RANGE",   "UNIMPLEMENTED",     "INTERNAL",           "UNAVAILABLE",
    "DATA_LOSS", "UNAUTHENTICATED"};

}  // namespace

int GoogleCodeOf(int code) {
  return static_cast<int>(std::ranges::find(kCodes, NearestCode(code)) - kCodes.begin());
}

int CodeOfGoogle(int google_code) {
  const auto index = static_cast<size_t>(google_code);
  return index < kCodes.size() ? kCodes[index] : rpc::STATUS_FAILED;
}

std::string_view GoogleNameOf(int code) { return kNames[GoogleCodeOf(code)]; }

}  // namespace flare::internal
