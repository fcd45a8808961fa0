#include "flare/rpc/internal/server/rest/parameters.h"

#include <fmt/core.h>
#include <google/protobuf/descriptor.h>
#include <google/protobuf/message.h>

#include <algorithm>
#include <cerrno>
#include <cstdint>
#include <optional>
#include <set>
#include <string>
#include <utility>

#include "flare/base/internal/base64.h"
#include "flare/base/internal/text.h"
#include "flare/http/internal/query.h"
#include "flare/http/internal/syntax.h"
#include "flare/rpc/internal/call/text_encodings.h"

namespace flare::internal {
namespace {

namespace pb = google::protobuf;
using pb::Descriptor;
using pb::FieldDescriptor;
using pb::Message;
using pb::Reflection;

constexpr size_t kMaxQuotedBytes = 100;

std::string Quoted(std::string_view text) {
  const std::string_view front = Truncate(text, kMaxQuotedBytes);
  return fmt::format("\"{}{}\"", ToPrintable(front), front.size() == text.size() ? "" : "...");
}

// Values. Each is spelt as in JSON, without the quotes.

bool IsWrapper(const Descriptor& type) {
  return type.file()->name() == "google/protobuf/wrappers.proto";
}

// How to write a message whose JSON is a string. Null for any other.
const char* ExampleOf(const Descriptor& type) {
  switch (type.well_known_type()) {
    case Descriptor::WELLKNOWNTYPE_TIMESTAMP:
      return "2030-01-31T12:00:00Z";
    case Descriptor::WELLKNOWNTYPE_DURATION:
      return "1.5s";
    case Descriptor::WELLKNOWNTYPE_FIELDMASK:
      return "title,author.name";
    default:
      return nullptr;
  }
}

std::optional<bool> ParseBool(std::string_view text) {
  if (text == "1" || EqualsIgnoringCase(text, "true")) return true;
  if (text == "0" || EqualsIgnoringCase(text, "false")) return false;
  return std::nullopt;
}

std::optional<int> ParseEnum(const FieldDescriptor& field, const std::string& text) {
  if (const auto* named = field.enum_type()->FindValueByName(text)) return named->number();
#if GOOGLE_PROTOBUF_VERSION >= 4023000
  const bool is_closed = field.legacy_enum_field_treated_as_closed();
#else
  const bool is_closed = field.file()->syntax() == pb::FileDescriptor::SYNTAX_PROTO2;
#endif
  const std::optional<int> number = ParseDecimal<int>(text);
  if (number && is_closed && !field.enum_type()->FindValueByNumber(*number)) return std::nullopt;
  return number;
}

// For a type whose text never needs an escape.
bool ParseJsonString(std::string_view text, Message* message) {
  const auto is_plain = [](char c) { return c > ' ' && c < '\x7F' && c != '"' && c != '\\'; };
  return std::ranges::all_of(text, is_plain) &&
         ParseJson(fmt::format("\"{}\"", text), message).ok();
}

std::optional<std::string> ParseString(const FieldDescriptor& field, const std::string& text) {
  if (field.type() == FieldDescriptor::TYPE_BYTES) return DecodeBase64(text);
  return IsUtf8(text) ? std::optional(text) : std::nullopt;
}

// Sets `field`, or adds to it. Returns false if `text` is no value of its type.
bool Store(const std::string& text, const FieldDescriptor& field, Message* message) {
  const Reflection& reflection = *message->GetReflection();
  const auto store = [&]<class T>(std::optional<T> value,
                                  void (Reflection::*set)(Message*, const FieldDescriptor*, T)
                                      const,
                                  decltype(set) add) {
    if (!value) return false;
    (reflection.*(field.is_repeated() ? add : set))(message, &field, std::move(*value));
    return true;
  };
  switch (field.cpp_type()) {
    case FieldDescriptor::CPPTYPE_INT32:
      return store(ParseDecimal<int32_t>(text), &Reflection::SetInt32, &Reflection::AddInt32);
    case FieldDescriptor::CPPTYPE_INT64:
      return store(ParseDecimal<int64_t>(text), &Reflection::SetInt64, &Reflection::AddInt64);
    case FieldDescriptor::CPPTYPE_UINT32:
      return store(ParseDecimal<uint32_t>(text), &Reflection::SetUInt32, &Reflection::AddUInt32);
    case FieldDescriptor::CPPTYPE_UINT64:
      return store(ParseDecimal<uint64_t>(text), &Reflection::SetUInt64, &Reflection::AddUInt64);
    case FieldDescriptor::CPPTYPE_FLOAT:
      return store(ParseDecimal<float>(text), &Reflection::SetFloat, &Reflection::AddFloat);
    case FieldDescriptor::CPPTYPE_DOUBLE:
      return store(ParseDecimal<double>(text), &Reflection::SetDouble, &Reflection::AddDouble);
    case FieldDescriptor::CPPTYPE_BOOL:
      return store(ParseBool(text), &Reflection::SetBool, &Reflection::AddBool);
    case FieldDescriptor::CPPTYPE_ENUM:
      return store(ParseEnum(field, text), &Reflection::SetEnumValue, &Reflection::AddEnumValue);
    case FieldDescriptor::CPPTYPE_STRING:
      return store(ParseString(field, text), &Reflection::SetString, &Reflection::AddString);
    case FieldDescriptor::CPPTYPE_MESSAGE:
      break;
  }
  const Descriptor& type = *field.message_type();
  Message* const inner = reflection.MutableMessage(message, &field);
  return IsWrapper(type) ? Store(text, *type.field(0), inner) : ParseJsonString(text, inner);
}

std::string DescribeValues(const FieldDescriptor& field) {
  if (const Descriptor* type = field.message_type()) {
    return IsWrapper(*type) ? DescribeValues(*type->field(0))
                            : fmt::format("like {}", ExampleOf(*type));
  }
  if (field.enum_type()) return "a value of " + std::string(field.enum_type()->full_name());
  if (field.type() == FieldDescriptor::TYPE_STRING) return "UTF-8";
  if (field.type() == FieldDescriptor::TYPE_BYTES) return "base64";
  if (field.type() == FieldDescriptor::TYPE_BOOL) return "true or false";
  return "a number of type " + std::string(field.cpp_type_name());
}

// Parameters. A failure's message goes on from the parameter's name.

Status Bad(std::string why) { return Status(EINVAL, std::move(why)); }

Status Assign(const std::string& text, const FieldPath& path, Message* message) {
  for (size_t i = 0; i + 1 != path.size(); ++i) {
    message = message->GetReflection()->MutableMessage(message, path[i]);
  }
  if (Store(text, *path.back(), message)) return {};
  return Bad(fmt::format("is {}, and must be {}", Quoted(text), DescribeValues(*path.back())));
}

const FieldDescriptor* FindField(const Descriptor& type, std::string_view name) {
  for (int i = 0; i != type.field_count(); ++i) {
    if (type.field(i)->json_name() == name) return type.field(i);
  }
  return type.FindFieldByName(std::string(name));
}

Expected<FieldPath> FindQueryField(const RestBinding& binding, std::string_view name) {
  FieldPath path;
  const Descriptor* type = binding.method->input_type();
  for (const std::string_view word : Split(name, '.')) {
    const FieldDescriptor* field = type ? FindField(*type, word) : nullptr;
    if (!field) {
      return Bad("is no field of " + std::string(binding.method->input_type()->full_name()));
    }
    type = field->message_type();
    if (type && field->is_repeated()) {
      return Bad("is a map or a list of messages, which a query cannot hold");
    }
    path.push_back(field);
    if (path.size() > kMaxTextNesting) {
      return Bad(fmt::format("nests deeper than {} levels", kMaxTextNesting));
    }
  }
  if (binding.InBody(path)) return Bad("belongs in the body");
  if (!FitsInParameter(*path.back())) return Bad("is a message; give each of its fields instead");
  if (binding.InPath(path)) return Bad("belongs in the path");
  return path;
}

// Setting one member of a oneof would silently clear another.
Status CheckOneofs(const FieldPath& path, const Message* message) {
  for (const FieldDescriptor* field : path) {
    const Reflection& reflection = *message->GetReflection();
    const pb::OneofDescriptor* oneof = field->real_containing_oneof();
    const auto* chosen = oneof ? reflection.GetOneofFieldDescriptor(*message, oneof) : nullptr;
    if (chosen && chosen != field) {
      return Bad("cannot be given together with " + std::string(chosen->name()));
    }
    if (field->message_type()) message = &reflection.GetMessage(*message, field);
  }
  return {};
}

Status ReadQuery(const RestBinding& binding, std::string_view query, Message* request) {
  std::set<FieldPath> given;
  const auto read = [&](const std::string& name, const std::string& value) {
    const Expected<FieldPath> path = FindQueryField(binding, name);
    // Such names are not meant for the method: Google's clients send $alt, and jQuery sends _.
    if (!path) return name.starts_with('$') || name == "_" ? Status() : path.error();
    if (!path->back()->is_repeated() && !given.insert(*path).second) return Bad("is given twice");
    const Status clash = CheckOneofs(*path, request);
    return clash.ok() ? Assign(value, *path, request) : clash;
  };
  while (!query.empty()) {
    std::string_view parameter = TakeUntil(&query, '&');
    if (parameter.empty()) continue;
    const std::string name = DecodeFormText(TakeUntil(&parameter, '='));
    if (const Status fault = read(name, DecodeFormText(parameter)); !fault.ok()) {
      return Bad(fmt::format("the query parameter {} {}", Quoted(name), fault.message()));
    }
  }
  return {};
}

}  // namespace

Status ReadParameters(const RestBinding& binding, std::string_view target, Message* request) {
  const std::string_view path = TakeUntil(&target, '?');
  for (size_t i = 0; i != binding.path_fields.size(); ++i) {
    const PathTemplate::Variable& variable = binding.path.variables[i];
    Status fault = CheckOneofs(binding.path_fields[i], request);
    if (fault.ok()) {
      fault = Assign(binding.path.ValueOf(variable, path), binding.path_fields[i], request);
    }
    if (!fault.ok()) {
      return Bad(fmt::format("the path parameter \"{}\" {}", variable.name, fault.message()));
    }
  }
  return ReadQuery(binding, target, request);
}

bool FitsInParameter(const FieldDescriptor& field) {
  const Descriptor* type = field.message_type();
  return !type || (!field.is_repeated() && (IsWrapper(*type) || ExampleOf(*type)));
}

}  // namespace flare::internal
