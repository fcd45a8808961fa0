#include "flare/rpc/internal/call/text_encodings.h"

#include <fmt/format.h>
#include <google/protobuf/descriptor.h>
#include <google/protobuf/io/tokenizer.h>
#include <google/protobuf/message.h>
#include <google/protobuf/stubs/common.h>
#include <google/protobuf/text_format.h>
#include <google/protobuf/util/json_util.h>
#include <google/protobuf/wrappers.pb.h>

#include <algorithm>
#include <cerrno>
#include <memory>
#include <vector>

#include "flare/base/internal/text.h"
#include "flare/rpc/internal/call/json/plain_json.h"

namespace flare::internal {
namespace {

namespace pb = google::protobuf;

// Of an Any in an Any, in JSON that is printed. Each level copies all that is below it.
constexpr int kMaxAnyNesting = 32;

// Protobuf's errors quote the offending value, which may be as long as the input.
constexpr size_t kMaxErrorBytes = 400;

Status Invalid(std::string message) {
  if (message.size() > kMaxErrorBytes)
    message = fmt::format("{}...", Truncate(message, kMaxErrorBytes));
  return Status(EINVAL, std::move(message));
}

// Keeps the first complaint of the text parser, which would otherwise log it.
class FirstError final : public pb::io::ErrorCollector {
 public:
#if GOOGLE_PROTOBUF_VERSION >= 4022000
  void RecordError(int line, int column, absl::string_view what) override {
#else
  void AddError(int line, int column, const std::string& what) override {
#endif
    if (!text_.empty()) return;
    if (line >= 0) text_ = fmt::format("line {}, column {}: ", line + 1, column + 1);
    text_.append(what.data(), what.size());
  }

  const std::string& text() const { return text_; }

 private:
  std::string text_;
};

// JSON shows what an Any holds, and prints whatever it can make of that, however deep. `root` is
// the message that is to be printed so, or null if an Any is just bytes.
struct AnyExpansion {
  const pb::Message* root = nullptr;
  int depth = 0;
};

Status CheckStrings(const pb::Message& message, AnyExpansion expansion = {});

Status CheckPacked(const pb::Message& any, AnyExpansion expansion) {
  const auto read = [&](int number) {
    return any.GetReflection()->GetString(any, any.GetDescriptor()->FindFieldByNumber(number));
  };
  const std::string url = read(1);
  if (url.empty()) return Status();
  if (++expansion.depth > kMaxAnyNesting) {
    return Invalid(fmt::format("google.protobuf.Any nests deeper than {} levels", kMaxAnyNesting));
  }
  const pb::Message& root = *expansion.root;
  const std::string name = url.substr(url.rfind('/') + 1);
  const pb::Descriptor* type = root.GetDescriptor()->file()->pool()->FindMessageTypeByName(name);
  const pb::Message* empty =
      type ? root.GetReflection()->GetMessageFactory()->GetPrototype(type) : nullptr;
  if (!empty) return Invalid("a google.protobuf.Any holds the unknown type " + name);
  const std::unique_ptr<pb::Message> packed(empty->New());
  if (!packed->ParsePartialFromString(read(2))) {
    return Invalid(fmt::format(
        "a google.protobuf.Any holds no valid {}; a string in it may not be UTF-8", name));
  }
  return CheckStrings(*packed, expansion);
}

// Protobuf logs such a field whenever it serialises the message, and its JSON drops the bad bytes.
Status CheckStrings(const pb::Message& message, AnyExpansion expansion) {
  const pb::Reflection& reflection = *message.GetReflection();
  std::vector<const pb::FieldDescriptor*> fields;
  reflection.ListFields(message, &fields);
  std::string scratch;
  for (const pb::FieldDescriptor* field : fields) {
    const bool repeated = field->is_repeated();
    const int count = repeated ? reflection.FieldSize(message, field) : 1;
    for (int i = 0; i != count; ++i) {
      if (field->cpp_type() == pb::FieldDescriptor::CPPTYPE_MESSAGE) {
        Status status = CheckStrings(repeated ? reflection.GetRepeatedMessage(message, field, i)
                                              : reflection.GetMessage(message, field),
                                     expansion);
        if (!status.ok()) return status;
      } else if (field->type() != pb::FieldDescriptor::TYPE_STRING) {
        break;
      } else if (!IsUtf8(repeated
                             ? reflection.GetRepeatedStringReference(message, field, i, &scratch)
                             : reflection.GetStringReference(message, field, &scratch))) {
        return Invalid(std::string(field->full_name()) + " is a string, but does not hold UTF-8");
      }
    }
  }
  const bool is_any =
      message.GetDescriptor()->well_known_type() == pb::Descriptor::WELLKNOWNTYPE_ANY;
  return is_any && expansion.root ? CheckPacked(message, expansion) : Status();
}

// Counts the brackets outside strings and comments. JSON's are a subset of the text format's.
// A line's end breaks a string of the text format off, but protobuf reads a JSON string on over it.
bool NestsTooDeeply(std::string_view text, bool is_json) {
  int depth = 0;
  char closer = 0;  // What ends the string or comment that the scan is in.
  for (size_t i = 0; i < text.size(); ++i) {
    const char c = text[i];
    if (closer != 0) {
      if (c == '\\' && closer != '\n') ++i;
      if (c == closer || (c == '\n' && !is_json)) closer = 0;
    } else if (c == '"' || c == '\'') {
      closer = c;
    } else if (c == '#') {
      closer = '\n';
    } else if (c == '{' || c == '[' || c == '<') {
      if (++depth > kMaxTextNesting) return true;
    } else if ((c == '}' || c == ']' || c == '>') && depth != 0) {
      --depth;
    }
  }
  return false;
}

// Removes a byte order mark, and refuses what no parser should see.
Status Prepare(std::string_view* text, bool is_json) {
  const auto checked = AsText(*text);
  if (!checked) return checked.error();
  *text = *checked;
  if (NestsTooDeeply(*text, is_json)) {
    return Invalid(fmt::format("the message nests deeper than {} levels", kMaxTextNesting));
  }
  return Status();
}

Status CheckRequiredFields(const pb::Message& message) {
  if (message.IsInitialized()) return Status();
  return Invalid("required fields are missing: " + message.InitializationErrorString());
}

Status ParseJsonWith(bool ignore_unknown, std::string_view json, pb::Message* message) {
  message->Clear();
  if (ParsePlainJson(json, ignore_unknown, message)) return Status();
  if (Status status = Prepare(&json, /*is_json=*/true); !status.ok()) return status;
  if (json.empty()) return Invalid("the JSON is empty; a message without fields is {}");
  message->Clear();
  pb::util::JsonParseOptions options;
  options.ignore_unknown_fields = ignore_unknown;
  const auto status = pb::util::JsonStringToMessage({json.data(), json.size()}, message, options);
  if (status.ok()) return CheckRequiredFields(*message);  // Only older releases do that themselves.
  const std::string error(status.message());
  return Invalid(error.substr(error.starts_with(": ") ? 2 : 0));  // Protobuf 3.21's empty path.
}

Status PrintJsonWith(bool proto_names, const pb::Message& message, std::string* json) {
  json->clear();
  if (Status status = CheckRequiredFields(message); !status.ok()) return status;
  if (PrintPlainJson(message, proto_names, json)) return Status();
  json->clear();
  if (Status status = CheckStrings(message, {.root = &message}); !status.ok()) return status;
  pb::util::JsonPrintOptions options;
  options.preserve_proto_field_names = proto_names;
  const auto status = pb::util::MessageToJsonString(message, json, options);
  return status.ok() ? Status() : Invalid(std::string(status.message()));
}

}  // namespace

Status ParseJson(std::string_view json, pb::Message* message) {
  return ParseJsonWith(/*ignore_unknown=*/false, json, message);
}

Status ParseJsonIgnoringUnknown(std::string_view json, pb::Message* message) {
  return ParseJsonWith(/*ignore_unknown=*/true, json, message);
}

Status ParseText(std::string_view text, pb::Message* message) {
  if (Status status = Prepare(&text, /*is_json=*/false); !status.ok()) return status;
  FirstError error;
  pb::TextFormat::Parser parser;
  parser.RecordErrorsTo(&error);
  // It reads on after a broken string, and may then see brackets where Prepare saw none.
  parser.SetRecursionLimit(kMaxTextNesting);
  if (!parser.ParseFromString(std::string(text), message)) return Invalid(error.text());
  return CheckStrings(*message);
}

Status PrintJson(const pb::Message& message, std::string* json) {
  return PrintJsonWith(/*proto_names=*/false, message, json);
}

Status PrintJsonWithProtoNames(const pb::Message& message, std::string* json) {
  return PrintJsonWith(/*proto_names=*/true, message, json);
}

Status PrintText(const pb::Message& message, std::string* text) {
  if (Status status = CheckStrings(message); !status.ok()) return status;
  return pb::TextFormat::PrintToString(message, text) ? Status() : Invalid("cannot print as text");
}

std::string QuoteJson(std::string_view text) {
  // Protobuf takes microseconds for each, and most are names.
  if (NeedsNoJsonEscape(text)) return fmt::format("\"{}\"", text);
  pb::StringValue value;
  value.set_value(IsUtf8(text) ? std::string(text) : ToPrintable(text));
  std::string json;
  return PrintJson(value, &json).ok() ? json : R"("")";
}

}  // namespace flare::internal
