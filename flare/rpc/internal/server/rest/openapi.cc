#include "flare/rpc/internal/server/rest/openapi.h"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <google/protobuf/descriptor.h>
#include <google/protobuf/descriptor.pb.h>

#include <algorithm>
#include <map>
#include <optional>
#include <set>
#include <utility>
#include <vector>

#include "flare/http/internal/syntax.h"
#include "flare/rpc/internal/call/text_encodings.h"
#include "flare/rpc/internal/server/rest/parameters.h"

namespace flare::internal {
namespace {

using google::protobuf::Descriptor;
using google::protobuf::EnumDescriptor;
using google::protobuf::FieldDescriptor;

// Messages within messages can have more leaves than anybody would read. The shallowest are listed.
constexpr size_t kMaxQueryFields = 1000;

// JSON is put together as text, since a google.protobuf.Struct has no order.
using Json = std::string;
using Members = std::map<std::string, Json>;

Json Object(const Members& members) {
  std::vector<std::string> texts;
  texts.reserve(members.size());
  for (const auto& [name, value] : members) texts.push_back(QuoteJson(name) + ":" + value);
  return fmt::format("{{{}}}", fmt::join(texts, ","));
}

Json Array(const std::vector<Json>& values) { return fmt::format("[{}]", fmt::join(values, ",")); }

// Schemas, after protobuf's JSON mapping.

// No message can have this name.
constexpr std::string_view kErrorName = "google.rpc.Status-error";
constexpr std::string_view kErrorSchema =
    R"({"type":"object","title":"Status","properties":{"code":{"type":"integer","format":"int32"},)"
    R"("message":{"type":"string"},"details":{"type":"array","items":{"type":"object",)"
    R"("properties":{"@type":{"type":"string"}},"additionalProperties":true}}}})";

Json Typed(std::string_view type, std::string_view format = {}) {
  if (format.empty()) return fmt::format(R"({{"type":"{}"}})", type);
  return fmt::format(R"({{"type":"{}","format":"{}"}})", type, format);
}

Json ArrayOf(const Json& items) { return fmt::format(R"({{"type":"array","items":{}}})", items); }

Json MapOf(const Json& values) {
  return fmt::format(R"({{"type":"object","additionalProperties":{}}})", values);
}

Json ObjectOf(const Members& properties) {
  return fmt::format(R"({{"type":"object","properties":{}}})", Object(properties));
}

Json Reference(std::string_view name) {
  return fmt::format(R"({{"$ref":"#/components/schemas/{}"}})", name);
}

// Describes types, and collects the named ones that those refer to.
class Schemas {
 public:
  Json Of(const FieldDescriptor& field) {
    if (field.is_map()) return MapOf(Of(*field.message_type()->map_value()));
    return field.is_repeated() ? ArrayOf(OfElement(field)) : OfElement(field);
  }

  Json Of(const Descriptor& type) {
    constexpr std::string_view kAnyValue = R"({"nullable":true})";
    switch (type.well_known_type()) {
      case Descriptor::WELLKNOWNTYPE_UNSPECIFIED:
        if (named_.try_emplace(std::string(type.full_name())).second) unwritten_.push_back(&type);
        return Reference(type.full_name());
      case Descriptor::WELLKNOWNTYPE_TIMESTAMP:
        return Typed("string", "date-time");
      case Descriptor::WELLKNOWNTYPE_DURATION:
        return Typed("string", "google-duration");
      case Descriptor::WELLKNOWNTYPE_FIELDMASK:
        return Typed("string", "google-fieldmask");
      case Descriptor::WELLKNOWNTYPE_ANY:
      case Descriptor::WELLKNOWNTYPE_STRUCT:
        return MapOf("true");
      case Descriptor::WELLKNOWNTYPE_LISTVALUE:
        return ArrayOf(Json(kAnyValue));
      case Descriptor::WELLKNOWNTYPE_VALUE:
        return Json(kAnyValue);
      default:
        return Of(*type.field(0));  // A wrapper.
    }
  }

  Json WriteNamed() {
    while (!unwritten_.empty()) {
      const Descriptor& type = *unwritten_.back();
      unwritten_.pop_back();
      Members properties;
      for (int i = 0; i != type.field_count(); ++i) {
        properties[std::string(type.field(i)->json_name())] = Of(*type.field(i));
      }
      named_[std::string(type.full_name())] = ObjectOf(properties);
    }
    return Object(named_);
  }

 private:
  Json Of(const EnumDescriptor& type) {
    if (type.full_name() == "google.protobuf.NullValue")
      return R"({"nullable":true,"enum":[null]})";
    if (Json& schema = named_[std::string(type.full_name())]; schema.empty()) {
      std::vector<Json> names;
      names.reserve(type.value_count());
      for (int i = 0; i != type.value_count(); ++i)
        names.push_back(QuoteJson(type.value(i)->name()));
      schema = fmt::format(R"({{"type":"string","enum":{}}})", Array(names));
    }
    return Reference(type.full_name());
  }

  Json OfElement(const FieldDescriptor& field) {
    switch (field.cpp_type()) {
      case FieldDescriptor::CPPTYPE_INT32:
        return Typed("integer", "int32");
      case FieldDescriptor::CPPTYPE_UINT32:
        return Typed("integer", "int64");  // OpenAPI has no unsigned formats.
      case FieldDescriptor::CPPTYPE_INT64:
      case FieldDescriptor::CPPTYPE_UINT64:
        return Typed("string", field.cpp_type_name());
      case FieldDescriptor::CPPTYPE_FLOAT:
      case FieldDescriptor::CPPTYPE_DOUBLE:
        return Typed("number", field.cpp_type_name());
      case FieldDescriptor::CPPTYPE_BOOL:
        return Typed("boolean");
      case FieldDescriptor::CPPTYPE_STRING:
        return Typed("string", field.type() == FieldDescriptor::TYPE_BYTES ? "byte" : "");
      case FieldDescriptor::CPPTYPE_ENUM:
        return Of(*field.enum_type());
      case FieldDescriptor::CPPTYPE_MESSAGE:
        break;
    }
    return Of(*field.message_type());
  }

  Members named_ = {{std::string(kErrorName), Json(kErrorSchema)}};
  std::vector<const Descriptor*> unwritten_;
};

// Paths. A parameter of OpenAPI is one segment, so each wildcard becomes one, and
// "/v1/{name=books/*}" is "/v1/books/{books_id}".

struct Wildcard {
  std::string name;
  const FieldDescriptor* field;  // Null unless the segment is all of its value.
};

std::vector<Wildcard> WildcardsOf(const RestBinding& binding) {
  const PathTemplate& path = binding.path;
  const size_t count = path.segments.size() + (path.tail == PathTemplate::Tail::kNothing ? 0 : 1);
  std::vector<Wildcard> wildcards;
  for (size_t at = 0; at != count; ++at) {
    if (at != path.segments.size() && path.segments[at]) continue;
    Wildcard wildcard{(at == 0 ? "" : path.segments[at - 1].value_or("segment") + "_") + "id", {}};
    for (size_t i = 0; i != path.variables.size(); ++i) {
      const PathTemplate::Variable& variable = path.variables[i];
      if (variable.begin != at || variable.end != at + 1) continue;
      wildcard = {variable.name, binding.path_fields[i].back()};
    }
    while (std::ranges::count(wildcards, wildcard.name, &Wildcard::name) != 0) wildcard.name += '_';
    wildcards.push_back(std::move(wildcard));
  }
  return wildcards;
}

// Wildcards beyond the last of `named` have no names.
std::string Spell(const PathTemplate& path, std::span<const Wildcard> named) {
  std::string text;
  size_t used = 0;
  const auto next = [&] { return used == named.size() ? "{}" : "{" + named[used++].name + "}"; };
  for (const auto& literal : path.segments) text.append("/").append(literal ? *literal : next());
  if (path.tail != PathTemplate::Tail::kNothing) text.append("/").append(next());
  return path.verb.empty() ? text : text + ":" + path.verb;
}

// Operations.

std::vector<HttpMethod> MethodsOf(const RestBinding& binding) {
  using enum HttpMethod;
  return binding.http_method ? std::vector{*binding.http_method}
                             : std::vector{Get, Put, Post, Delete, Patch};
}

// Breadth first, and into no type that it is within.
std::vector<FieldPath> QueryFieldsOf(const RestBinding& binding) {
  std::vector<FieldPath> fields;
  std::vector<FieldPath> messages = {{}};
  for (size_t next = 0; next != messages.size(); ++next) {
    const FieldPath parent = messages[next];
    const Descriptor* type =
        next == 0 ? binding.method->input_type() : parent.back()->message_type();
    if (std::ranges::count(parent, type, &FieldDescriptor::containing_type) != 0) continue;
    for (int i = 0; i != type->field_count(); ++i) {
      if (fields.size() + messages.size() > kMaxQueryFields) return fields;
      const FieldDescriptor& field = *type->field(i);
      FieldPath path = parent;
      path.push_back(&field);
      if (binding.InBody(path)) continue;
      if (FitsInParameter(field)) {
        if (!binding.InPath(path)) fields.push_back(std::move(path));
      } else if (!field.is_repeated() && !HasOwnJson(*field.message_type())) {
        messages.push_back(std::move(path));
      }
    }
  }
  return fields;
}

Json Content(std::string_view media_type, const Json& schema) {
  return fmt::format(R"({{"{}":{{"schema":{}}}}})", media_type, schema);
}

Json Response(std::string_view description, const Json& content) {
  return Object({{"description", QuoteJson(description)}, {"content", content}});
}

class Document {
 public:
  // OpenAPI allows only one spelling of a path, so bindings of one shape share the first's names.
  void Add(const RestBinding& binding) {
    PathItem& item = paths_[Spell(binding.path, {})];
    std::vector<Wildcard> wildcards = WildcardsOf(binding);
    if (item.path.empty()) item = {Spell(binding.path, wildcards), wildcards, {}};
    for (size_t i = 0; i != wildcards.size(); ++i) wildcards[i].name = item.wildcards[i].name;
    for (const HttpMethod method : MethodsOf(binding)) {
      std::string key(ToStringView(method));
      std::ranges::transform(key, key.begin(), ToLower);
      // Of "*" and "**" in one place, a client that sends one segment reaches the first.
      if (item.operations.contains(key) && binding.path.tail != PathTemplate::Tail::kNothing)
        continue;
      item.operations[key] = OperationOf(binding, wildcards);
    }
  }

  Json Write(std::string_view title) {
    Members paths;
    for (const auto& [shape, item] : paths_) paths[item.path] = Object(item.operations);
    return Object({{"openapi", R"("3.0.3")"},
                   {"info", Object({{"title", QuoteJson(title)}, {"version", R"("1")"}})},
                   {"paths", Object(paths)},
                   {"components", Object({{"schemas", schemas_.WriteNamed()}})}});
  }

 private:
  struct PathItem {
    std::string path;
    std::vector<Wildcard> wildcards;
    Members operations;
  };

  Json OperationOf(const RestBinding& binding, std::span<const Wildcard> wildcards) {
    const google::protobuf::MethodDescriptor& method = *binding.method;
    const Json failure = Content("application/json", Reference(kErrorName));
    Members operation = {
        {"operationId", QuoteJson(NewOperationId(method))},
        {"summary", QuoteJson(binding.name)},
        {"tags", Array({QuoteJson(method.service()->full_name())})},
        {"parameters", ParametersOf(binding, wildcards)},
        {"responses", Object({{"200", SuccessOf(binding)},
                              {"default", Response("The call failed.", failure)}})}};
    if (binding.request_body) {
      const Json content = ContentOf(*binding.request_body, *method.input_type());
      operation["requestBody"] = Object({{"content", content}});
    }
    if (method.options().deprecated()) operation["deprecated"] = "true";
    return Object(operation);
  }

  std::string NewOperationId(const google::protobuf::MethodDescriptor& method) {
    const std::string stem =
        std::string(method.service()->name()) + "_" + std::string(method.name());
    std::string id = stem;
    for (int n = 2; !operation_ids_.insert(id).second; ++n) id = fmt::format("{}_{}", stem, n);
    return id;
  }

  Json ParametersOf(const RestBinding& binding, std::span<const Wildcard> wildcards) {
    std::vector<Json> parameters;
    for (const auto& [name, field] : wildcards) {
      parameters.push_back(Object({{"name", QuoteJson(name)},
                                   {"in", R"("path")"},
                                   {"required", "true"},
                                   {"schema", field ? schemas_.Of(*field) : Typed("string")}}));
    }
    for (const FieldPath& path : QueryFieldsOf(binding)) {
      std::string name;
      for (const auto* field : path)
        name.append(name.empty() ? "" : ".").append(field->json_name());
      parameters.push_back(Object({{"name", QuoteJson(name)},
                                   {"in", R"("query")"},
                                   {"schema", schemas_.Of(*path.back())}}));
    }
    return Array(parameters);
  }

  Json SuccessOf(const RestBinding& binding) {
    const RestBody& body = binding.response_body;
    const Descriptor& type = *binding.method->output_type();
    if (body.raw || !binding.method->server_streaming()) {
      return Response("The call succeeded.", ContentOf(body, type));
    }
    const Json line =
        ObjectOf({{"result", SchemaOf(body, type)}, {"error", Reference(kErrorName)}});
    return Response("A line for each message, and one more if the call then fails.",
                    Content("application/x-ndjson", line));
  }

  Json ContentOf(const RestBody& body, const Descriptor& message) {
    return body.raw ? Content("*/*", Typed("string", "binary"))
                    : Content("application/json", SchemaOf(body, message));
  }

  Json SchemaOf(const RestBody& body, const Descriptor& message) {
    return body.field ? schemas_.Of(*body.field) : schemas_.Of(message);
  }

  Schemas schemas_;
  std::map<std::string, PathItem> paths_;  // By their spelling without names.
  std::set<std::string> operation_ids_;
};

}  // namespace

std::string DescribeInOpenApi(std::string_view title,
                              std::span<const RestBinding* const> bindings) {
  Document document;
  for (const RestBinding* binding : bindings) {
    if (!binding->method->client_streaming()) document.Add(*binding);
  }
  return document.Write(title) + "\n";
}

}  // namespace flare::internal
