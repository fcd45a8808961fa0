// Requests, from the text that the user wrote.
#pragma once

#include <memory>
#include <string_view>
#include <vector>

#include "tools/press/text.h"

namespace google::protobuf {
class Message;
}

namespace flare::press {

using Requests = std::vector<std::unique_ptr<google::protobuf::Message>>;

// Reads at least one message of the type of `prototype`. `text` is either JSON objects, laid out
// in any way (a line each, pretty-printed, in an array), or one message in protobuf's text format.
// A refusal names `source` and the line, and for an unknown field the nearest ones.
Expected<Requests> ParseRequests(std::string_view text, std::string_view source,
                                 const google::protobuf::Message& prototype);

}  // namespace flare::press
