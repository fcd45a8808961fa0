#include "flare/rpc/internal/server/rest/binding.h"

#include <fmt/core.h>
#include <google/protobuf/descriptor.h>
#include <google/protobuf/descriptor.pb.h>

#include <algorithm>
#include <string_view>
#include <utility>

#include "flare/base/internal/text.h"
#include "flare/rpc/internal/server/rest/http_rule.pb.h"
#include "flare/rpc/status_code.h"

namespace flare::internal {
namespace {

using google::protobuf::Descriptor;
using google::protobuf::FieldDescriptor;
using google::protobuf::MethodDescriptor;

Status Mistake(std::string what) { return Status(rpc::STATUS_FAILED, std::move(what)); }

// The HTTP method and the path template.
std::pair<std::string_view, std::string_view> PatternOf(const rest::Rule& rule) {
  if (rule.has_get()) return {"GET", rule.get()};
  if (rule.has_put()) return {"PUT", rule.put()};
  if (rule.has_post()) return {"POST", rule.post()};
  if (rule.has_delete_()) return {"DELETE", rule.delete_()};
  if (rule.has_patch()) return {"PATCH", rule.patch()};
  return {rule.custom().kind(), rule.custom().path()};
}

Expected<FieldPath> FindPathField(const Descriptor& request, std::string_view name) {
  FieldPath path;
  const Descriptor* type = &request;
  for (const std::string_view word : Split(name, '.')) {
    const FieldDescriptor* field = type ? type->FindFieldByName(std::string(word)) : nullptr;
    if (!field) {
      return Mistake(fmt::format("{} has no field {}", std::string(request.full_name()), name));
    }
    if (field->is_repeated()) {
      return Mistake(fmt::format("a path cannot hold {}, which is repeated or a map", word));
    }
    path.push_back(field);
    type = field->message_type();
  }
  if (type) return Mistake(fmt::format("a path cannot hold {}, which is a message", name));
  return path;
}

// An empty `name` stands for the whole message.
Expected<RestBody> FindBody(const Descriptor& message, const std::string& name) {
  RestBody body;
  const Descriptor* type = &message;
  if (!name.empty()) {
    body.field = message.FindFieldByName(name);
    if (!body.field || HasOwnJson(message)) {
      return Mistake(fmt::format("a body must be a top-level field in the JSON of {}, unlike {}",
                                 std::string(message.full_name()), name));
    }
    type = body.field->is_repeated() ? nullptr : body.field->message_type();
  }
  body.raw = type && type->full_name() == "google.api.HttpBody";
  return body;
}

Expected<RestBinding> Bind(const MethodDescriptor& method, const rest::Rule& rule) {
  if (rule.pattern_case() == rest::Rule::PATTERN_NOT_SET) {
    return Mistake("a rule needs one of get, put, post, delete, patch and custom");
  }
  const auto [kind, text] = PatternOf(rule);
  RestBinding binding{.method = &method, .name = fmt::format("{} {}", kind, text)};
  binding.http_method = HttpMethodFromString(kind);
  if (kind != "*" && binding.http_method.value_or(HttpMethod::Connect) == HttpMethod::Connect) {
    return Mistake(fmt::format(
        "the kind \"{}\" is none of GET, HEAD, POST, PUT, DELETE, OPTIONS, PATCH, TRACE and *",
        kind));
  }
  if (text.starts_with("/rpc/")) return Mistake("paths below /rpc/ are the server's own");
  auto path = PathTemplate::Parse(text);
  if (!path) return path.error();
  binding.path = std::move(*path);
  for (const PathTemplate::Variable& variable : binding.path.variables) {
    auto field = FindPathField(*method.input_type(), variable.name);
    if (!field) return field.error();
    binding.path_fields.push_back(std::move(*field));
  }
  if (!rule.body().empty()) {
    const auto body = FindBody(*method.input_type(), rule.body() == "*" ? "" : rule.body());
    if (!body) return body.error();
    binding.request_body = *body;
    if (binding.InPath({body->field}) && !body->field->message_type()) {
      return Mistake(fmt::format("{} cannot be both the body and in the path", rule.body()));
    }
  }
  const auto body = FindBody(*method.output_type(), rule.response_body());
  if (!body) return body.error();
  binding.response_body = *body;
  return binding;
}

}  // namespace

bool RestBinding::InPath(const FieldPath& field) const {
  return std::ranges::any_of(path_fields, [&](const FieldPath& variable) {
    return std::ranges::mismatch(field, variable).in1 == field.end();
  });
}

bool RestBinding::InBody(const FieldPath& field) const {
  return request_body && (!request_body->field || request_body->field == field.front());
}

Expected<std::vector<RestBinding>> ReadRestBindings(const MethodDescriptor& method) {
  const auto fail = [&](std::string_view why) {
    return Mistake(
        fmt::format("in google.api.http of {}, {}", std::string(method.full_name()), why));
  };
  // The option is an extension or an unknown field, by what the program links. Its bytes are alike.
  rest::MethodOptions options;
  if (!options.ParseFromString(method.options().SerializeAsString())) {
    return fail("the rule does not parse");
  }
  std::vector<RestBinding> bindings;
  if (!options.has_http()) return bindings;
  std::vector<const rest::Rule*> rules = {&options.http()};
  for (const rest::Rule& rule : options.http().additional_bindings()) {
    if (!rule.additional_bindings().empty()) return fail("additional_bindings cannot nest");
    rules.push_back(&rule);
  }
  for (const rest::Rule* rule : rules) {
    auto binding = Bind(method, *rule);
    if (!binding) return fail(binding.error().message());
    bindings.push_back(std::move(*binding));
  }
  return bindings;
}

bool HasOwnJson(const Descriptor& type) {
  return type.well_known_type() != Descriptor::WELLKNOWNTYPE_UNSPECIFIED;
}

}  // namespace flare::internal
