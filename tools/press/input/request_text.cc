#include "tools/press/input/request_text.h"

#include <google/protobuf/descriptor.h>
#include <google/protobuf/io/tokenizer.h>
#include <google/protobuf/io/zero_copy_stream_impl_lite.h>
#include <google/protobuf/message.h>
#include <google/protobuf/struct.pb.h>
#include <google/protobuf/text_format.h>
#include <google/protobuf/util/json_util.h>

#include <algorithm>
#include <string>

#include "tools/press/input/file.h"
#include "tools/press/input/nesting.h"

namespace flare::press {
namespace {

namespace pb = google::protobuf;
using Requests = std::vector<Request>;

std::string NoSuchField(const pb::Descriptor& type, std::string_view name) {
  constexpr size_t kLongestName = 100;
  std::vector<std::string> names;
  name = internal::Truncate(name, kLongestName);
  names.reserve(type.field_count());
  for (int i = 0; i < type.field_count(); ++i) names.emplace_back(type.field(i)->name());
  return fmt::format("{} has no field \"{}\"; {}", type.full_name(), name,
                     NearestNames(name, std::move(names)));
}

const pb::FieldDescriptor* FindJsonField(const pb::Descriptor& type, std::string_view name) {
  for (int i = 0; i < type.field_count(); ++i) {
    if (type.field(i)->name() == name || type.field(i)->json_name() == name) return type.field(i);
  }
  return nullptr;
}

// Describes a key, at any depth of `value`, that is no field. Empty if there is none.
std::string FindUnknownField(const pb::Value& value, const pb::Descriptor* type) {
  // The well-known types have JSON forms of their own.
  if (type == nullptr || type->file()->package() == "google.protobuf") return {};
  for (const pb::Value& element : value.list_value().values()) {
    if (std::string found = FindUnknownField(element, type); !found.empty()) return found;
  }
  for (const auto& [key, member] : value.struct_value().fields()) {
    const pb::FieldDescriptor* field =
        type->map_value() ? type->map_value() : FindJsonField(*type, key);
    if (field == nullptr) return NoSuchField(*type, key);
    if (std::string found = FindUnknownField(member, field->message_type()); !found.empty()) {
      return found;
    }
  }
  return {};
}

Status ParseJson(const std::string& json, pb::Message& message) {
  const auto status = pb::util::JsonStringToMessage(json, &message);
  if (status.ok() && message.IsInitialized()) return {};
  if (status.ok()) return Refusal("it lacks the required {}", message.InitializationErrorString());
  if (pb::Value value; pb::util::JsonStringToMessage(json, &value).ok()) {
    const std::string unknown = FindUnknownField(value, message.GetDescriptor());
    if (!unknown.empty()) return Refusal("{}", unknown);
  }
  const std::string reason(status.message());
  return Refusal("{}", Trim(reason.substr(0, reason.find('\n'))));
}

// Whether JSON writes it as something other than an object, as it does a Timestamp.
bool HasFormOfItsOwn(const pb::Descriptor& type) {
  const auto kind = type.well_known_type();
  return kind != pb::Descriptor::WELLKNOWNTYPE_UNSPECIFIED &&
         kind != pb::Descriptor::WELLKNOWNTYPE_ANY && kind != pb::Descriptor::WELLKNOWNTYPE_STRUCT;
}

// If so, an array is one request, and not a list of them.
bool MayBeAnArray(const pb::Descriptor& type) {
  return type.well_known_type() == pb::Descriptor::WELLKNOWNTYPE_LISTVALUE ||
         type.well_known_type() == pb::Descriptor::WELLKNOWNTYPE_VALUE;
}

bool LooksLikeJson(std::string_view content, const pb::Descriptor& type) {
  if (content[0] == '{' || content[0] == '[') return true;
  const std::string_view word = content.substr(0, content.find_first_of(" \t\r\n,"));
  return HasFormOfItsOwn(type) && (content.substr(0, 1).find_first_of("\"-0123456789") == 0 ||
                                   word == "true" || word == "false" || word == "null");
}

Expected<Requests> ParseJsonValues(std::string_view text, std::string_view source,
                                   const pb::Message& prototype) {
  const pb::Descriptor& type = *prototype.GetDescriptor();
  // All are found first, as that is quick and parsing is not.
  std::vector<std::string_view> values;
  bool in_array = false;
  size_t at = 0;
  const auto refuse = [&](std::string_view reason) {
    return Refusal("{}:{}: {}", source, 1 + std::ranges::count(text.substr(0, at), '\n'), reason);
  };
  while ((at = text.find_first_not_of(" \t\r\n,", at)) != text.npos) {
    if (text[at] == (in_array ? ']' : '[') && !MayBeAnArray(type)) {
      in_array = !in_array;
      ++at;
      continue;
    }
    if (text[at] != '{' && !HasFormOfItsOwn(type)) return refuse("expected a JSON object");
    const auto length = MeasureJsonValue(text.substr(at));
    if (!length) return refuse(length.error().message());
    values.push_back(text.substr(at, *length));
    if (Status status = CheckRequestCount(values.size()); !status.ok()) {
      return refuse(status.message());
    }
    at += *length;
  }
  if (in_array) return refuse("the JSON array does not end");
  if (values.empty()) return Refusal("{} holds no request", source);

  Requests requests;
  for (const std::string_view value : values) {
    at = value.data() - text.data();
    auto request = Request::Parse(value, prototype, ParseJson);
    if (!request) return refuse(request.error().message());
    requests.push_back(std::move(*request));
  }
  return requests;
}

class FirstTextError : public pb::io::ErrorCollector {
 public:
#if GOOGLE_PROTOBUF_VERSION >= 4022000
  void RecordError(int line, int /*column*/, absl::string_view text) override {
#else
  void AddError(int line, int /*column*/, const std::string& text) override {
#endif
    if (!text_.empty()) return;
    line_ = std::max(line, 0) + 1;
    text_ = text;
  }

  int line() const { return line_; }
  const std::string& text() const { return text_; }

 private:
  int line_ = 1;
  std::string text_;
};

// Refuses the first name in `text`, at any depth, that is no field. The parser tells of such a name
// only in words, which change between releases.
Status CheckFieldNames(std::string_view text, const pb::Descriptor* root, int& line) {
  pb::io::ArrayInputStream input(text.data(), static_cast<int>(text.size()));
  FirstTextError malformed;
  pb::io::Tokenizer tokens(&input, &malformed);
  tokens.set_comment_style(pb::io::Tokenizer::SH_COMMENT_STYLE);
  tokens.set_allow_f_after_float(true);
  struct Level {
    const pb::Descriptor* type;             // Null within an extension or an Any.
    const pb::Descriptor* inner = nullptr;  // Of the field that was named last.
  };
  std::vector<Level> levels = {{root}};
  while (!levels.empty() && levels.size() <= kMaxNesting && tokens.Next() &&
         malformed.text().empty()) {
    const std::string& token = tokens.current().text;
    const pb::io::Tokenizer::Token& name = tokens.previous();
    const bool opens = token == "{" || token == "<";
    Level& level = levels.back();
    if (level.type && name.type == pb::io::Tokenizer::TYPE_IDENTIFIER && (opens || token == ":")) {
      const pb::FieldDescriptor* field = level.type->FindFieldByName(name.text);
      // A group goes by the name of its type.
      level.inner = field ? field->message_type() : level.type->FindNestedTypeByName(name.text);
      if (!field && !level.inner) {
        line = name.line + 1;
        return Refusal("{}", NoSuchField(*level.type, name.text));
      }
    }
    if (token == "]") level.inner = nullptr;
    if (opens) levels.push_back({level.inner});
    if (token == "}" || token == ">") levels.pop_back();
  }
  return {};
}

Expected<Requests> ParseTextFormat(std::string_view text, std::string_view source,
                                   const pb::Message& prototype) {
  int line = 0;
  auto request =
      Request::Parse(text, prototype, [&](const std::string& marked, pb::Message& message) {
        FirstTextError error;
        pb::TextFormat::Parser parser;
        parser.RecordErrorsTo(&error);
        parser.SetRecursionLimit(kMaxNesting);
        if (parser.ParseFromString(marked, &message)) return Status();
        line = error.line();
        const Status unknown = CheckFieldNames(marked, message.GetDescriptor(), line);
        return unknown.ok() ? Refusal("{}", error.text()) : unknown;
      });
  if (!request) {
    return Refusal("{}{}: {}", source, line == 0 ? "" : fmt::format(":{}", line),
                   request.error().message());
  }
  Requests requests;
  requests.push_back(std::move(*request));
  return requests;
}

}  // namespace

Expected<Requests> ParseRequests(std::string_view text, std::string_view source,
                                 const pb::Message& prototype) {
  const std::string_view content = Trim(text);
  if (content.empty()) return Refusal("{} holds no request; an empty one is {{}}", source);
  if (content[0] == '/' || content[0] == '`') {
    return Refusal("{} starts with a comment or a code fence, which JSON does not allow", source);
  }
  return LooksLikeJson(content, *prototype.GetDescriptor())
             ? ParseJsonValues(text, source, prototype)
             : ParseTextFormat(text, source, prototype);
}

Expected<Requests> EmptyRequest(const pb::Message& prototype) {
  if (prototype.IsInitialized()) return ParseTextFormat("", "", prototype);
  return Refusal("give a --request, as {} requires {}", prototype.GetTypeName(),
                 prototype.InitializationErrorString());
}

Expected<const pb::FieldDescriptor*> FindField(const pb::Descriptor& type, std::string_view name) {
  if (const pb::FieldDescriptor* field = FindJsonField(type, name)) return field;
  return Refusal("{}", NoSuchField(type, name));
}

}  // namespace flare::press
