// The fields of a request that travel in its URL.
#pragma once

#include <string_view>

#include "flare/base/status.h"
#include "flare/rpc/internal/server/rest/binding.h"

namespace google::protobuf {
class Message;
}  // namespace google::protobuf

namespace flare::internal {

// Sets the fields that the path and the query of `target` give. The path must match the binding's.
// A failure names the parameter at fault.
Status ReadParameters(const RestBinding& binding, std::string_view target,
                      google::protobuf::Message* request);

// Whether one parameter can give `field` a value. Among messages that is so for those whose JSON is
// a string, a number or a boolean, unless they are repeated.
bool FitsInParameter(const google::protobuf::FieldDescriptor& field);

}  // namespace flare::internal
