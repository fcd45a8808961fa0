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

#include "tools/press/text.h"

namespace flare::press {
namespace {

namespace pb = google::protobuf;

std::string NoSuchField(const pb::Descriptor& type, std::string_view name) {
  std::vector<std::string> names;
  names.reserve(type.field_count());
  for (int i = 0; i < type.field_count(); ++i) names.emplace_back(type.field(i)->name());
  return fmt::format("{} has no field \"{}\"; {}", type.full_name(), name,
                     NearestNames(name, std::move(names)));
}

const pb::FieldDescriptor* FindJsonField(const pb::Descriptor& type, const std::string& name) {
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
  if (status.ok()) return {};
  if (pb::Value value; pb::util::JsonStringToMessage(json, &value).ok()) {
    const std::string unknown = FindUnknownField(value, message.GetDescriptor());
    if (!unknown.empty()) return Refusal("{}", unknown);
  }
  const std::string reason(status.message());
  return Refusal("{}", Trim(reason.substr(0, reason.find('\n'))));
}

// The length of the JSON object that `text` starts with; 0 if it does not end.
size_t ObjectLength(std::string_view text) {
  size_t depth = 0;
  char quote = 0;
  for (size_t i = 0; i < text.size(); ++i) {
    if (quote != 0) {
      if (text[i] == quote) quote = 0;
      if (text[i] == '\\') ++i;
    } else if (text[i] == '"' || text[i] == '\'') {
      quote = text[i];
    } else if (text[i] == '{') {
      ++depth;
    } else if (text[i] == '}' && --depth == 0) {
      return i + 1;
    }
  }
  return 0;
}

Expected<Requests> ParseJsonObjects(std::string_view text, std::string_view source,
                                    const pb::Message& prototype) {
  Requests requests;
  bool in_array = false;
  size_t at = 0;
  const auto refuse = [&](std::string_view reason) {
    return Refusal("{}:{}: {}", source, 1 + std::ranges::count(text.substr(0, at), '\n'), reason);
  };
  while ((at = text.find_first_not_of(" \t\r\n,", at)) != text.npos) {
    if (text[at] == (in_array ? ']' : '[')) {
      in_array = !in_array;
      ++at;
      continue;
    }
    if (text[at] != '{') return refuse("expected a JSON object");
    const size_t length = ObjectLength(text.substr(at));
    if (length == 0) return refuse("the JSON object that starts here does not end");
    requests.emplace_back(prototype.New());
    const Status status = ParseJson(std::string(text.substr(at, length)), *requests.back());
    if (!status.ok()) return refuse(status.message());
    at += length;
  }
  if (in_array) return refuse("the JSON array does not end");
  if (requests.empty()) return Refusal("{} holds no request", source);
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
Status CheckFieldNames(std::string_view text, std::string_view source, const pb::Descriptor* root) {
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
  while (!levels.empty() && tokens.Next() && malformed.text().empty()) {
    const std::string& token = tokens.current().text;
    const pb::io::Tokenizer::Token& name = tokens.previous();
    const bool opens = token == "{" || token == "<";
    Level& level = levels.back();
    if (level.type && name.type == pb::io::Tokenizer::TYPE_IDENTIFIER && (opens || token == ":")) {
      const pb::FieldDescriptor* field = level.type->FindFieldByName(name.text);
      // A group goes by the name of its type.
      level.inner = field ? field->message_type() : level.type->FindNestedTypeByName(name.text);
      if (!field && !level.inner) {
        return Refusal("{}:{}: {}", source, name.line + 1, NoSuchField(*level.type, name.text));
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
  constexpr int kMaxDepth = 100;  // What protobuf allows the other formats.
  FirstTextError error;
  pb::TextFormat::Parser parser;
  parser.RecordErrorsTo(&error);
  parser.SetRecursionLimit(kMaxDepth);
  Requests requests;
  requests.emplace_back(prototype.New());
  if (parser.ParseFromString(std::string(text), requests[0].get())) return requests;
  if (Status status = CheckFieldNames(text, source, prototype.GetDescriptor()); !status.ok())
    return status;
  return Refusal("{}:{}: {}", source, error.line(), error.text());
}

}  // namespace

Expected<Requests> ParseRequests(std::string_view text, std::string_view source,
                                 const pb::Message& prototype) {
  const std::string_view content = Trim(text);
  if (content.empty()) return Refusal("{} holds no request; an empty one is {{}}", source);
  if (content[0] == '/' || content[0] == '`') {
    return Refusal("{} starts with a comment or a code fence, which JSON does not allow", source);
  }
  return content[0] == '{' || content[0] == '[' ? ParseJsonObjects(text, source, prototype)
                                                : ParseTextFormat(text, source, prototype);
}

}  // namespace flare::press
