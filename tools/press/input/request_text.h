// Requests, from the text that the user wrote.
#pragma once

#include <string_view>
#include <vector>

#include "tools/press/input/request.h"
#include "tools/press/text.h"

namespace flare::press {

// Reads at least one message of the type of `prototype`. `text` is either JSON values, laid out
// in any way (a line each, pretty-printed, in an array), or one message in protobuf's text format.
// A refusal names `source` and the line, and for an unknown field the nearest ones.
Expected<std::vector<Request>> ParseRequests(std::string_view text, std::string_view source,
                                             const google::protobuf::Message& prototype);

// One request, in which no field is set.
Expected<std::vector<Request>> EmptyRequest(const google::protobuf::Message& prototype);

// By its name in the .proto or in JSON. A refusal lists the nearest ones.
Expected<const google::protobuf::FieldDescriptor*> FindField(
    const google::protobuf::Descriptor& type, std::string_view name);

}  // namespace flare::press
