// What the option google.api.http says about a method. docs/reference/rest.md describes it.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "flare/base/expected.h"
#include "flare/http/internal/path_template.h"
#include "flare/http/request.h"

namespace google::protobuf {
class Descriptor;
class FieldDescriptor;
class MethodDescriptor;
}  // namespace google::protobuf

namespace flare::internal {

// From a message down to a field, as in "book.author.name".
using FieldPath = std::vector<const google::protobuf::FieldDescriptor*>;

// The part of a message that an HTTP body holds.
struct RestBody {
  const google::protobuf::FieldDescriptor* field = nullptr;  // Null for the whole message.
  bool raw = false;  // That part is a google.api.HttpBody, whose data is the body.
};

// One way to call a method: an HTTP method, a path, and where the messages' fields travel.
struct RestBinding {
  // Whether the path or the body carries `field` of the request; for the path, also a part of it.
  bool InPath(const FieldPath& field) const;
  bool InBody(const FieldPath& field) const;

  const google::protobuf::MethodDescriptor* method = nullptr;
  std::string name = {};                       // Like "GET /v1/{name=books/*}".
  std::optional<HttpMethod> http_method = {};  // Nothing for any.
  PathTemplate path = {};
  std::vector<FieldPath> path_fields = {};  // One for each of path.variables.
  std::optional<RestBody> request_body = {};
  RestBody response_body = {};
};

// None if the method lacks the option. A failure names the method and the rule that it breaks.
Expected<std::vector<RestBinding>> ReadRestBindings(
    const google::protobuf::MethodDescriptor& method);

// Whether JSON has a form of its own for `type`, such as a Timestamp's string.
bool HasOwnJson(const google::protobuf::Descriptor& type);

}  // namespace flare::internal
