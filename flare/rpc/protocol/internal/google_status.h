// A failure as google.rpc.Status, which is how gRPC and REST report one. The message is written and
// read by its field numbers, so that a program may link Google's generated code or not.
#pragma once

#include <string>
#include <string_view>

#include "flare/base/status.h"
#include "flare/rpc/internal/call/google_code.h"  // IWYU pragma: export

namespace flare::internal {

// The message of `status`, which protobuf and JSON need to be UTF-8. It is escaped if it is not.
std::string Utf8MessageOf(const Status& status);

std::string SerializeGoogleStatus(const Status& status);
// A detail whose type is not linked into the program, or that is not valid, has its bytes in base64
// as "value", beside its "@type".
std::string GoogleStatusJson(const Status& status);

// The code that Connect and REST report for `code`. Two differ from gRPC's, so that the HTTP status
// blames the right side, and invites a retry.
int CodeForWeb(int code);
// The HTTP status that goes with that.
int HttpStatusForWeb(int code);

// Our own protocols carry the code and the message elsewhere. They send a google.rpc.Status with
// only the details, in base64, under this name.
inline constexpr std::string_view kRpcErrorDetails = "Rpc-Error-Details";
std::string EncodeDetails(const Status& status);

// Adds to `failure` the details of a google.rpc.Status in base64. If that is malformed, the failure
// keeps its code, and its message says so. An ok status stays as it is.
void DecodeDetails(std::string_view base64, Status* failure);

}  // namespace flare::internal
