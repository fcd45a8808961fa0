#include <google/protobuf/message.h>
#include <google/protobuf/unknown_field_set.h>
#include <google/protobuf/util/time_util.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <cstdint>
#include <limits>
#include <string>
#include <utility>
#include <vector>

#include "flare/base/internal/base64.h"
#include "flare/base/internal/text.h"
#include "flare/rpc/internal/call/json/plain_json.h"

namespace flare::internal {
namespace {

namespace pb = google::protobuf;
using Field = pb::FieldDescriptor;
using Reflection = pb::Reflection;
using pb::util::TimeUtil;

constexpr int32_t kNanosPerSecond = 1'000'000'000;

// The ASCII that stands for itself. Protobuf escapes the angle brackets too, for the sake of HTML.
constexpr auto kIsPlain = [] {
  std::array<bool, 256> plain{};
  for (char c = ' '; c <= '~'; ++c) plain[c] = c != '"' && c != '\\' && c != '<' && c != '>';
  return plain;
}();

// Beyond ASCII, protobuf escapes control and formatting characters. These ranges hold them all. In
// UTF-8, bytes sort as their characters do.
bool MayNeedEscape(std::string_view from_character) {
  static constexpr std::pair<std::string_view, std::string_view> kRanges[] = {
      {"\xC2\x80", "\u00A0"},      {"\u00AD", "\u00AE"},       {"\u0600", "\u0604"},
      {"\u06DD", "\u06DE"},        {"\u070F", "\u0710"},       {"\u17B4", "\u17B6"},
      {"\u200B", "\u2010"},        {"\u2028", "\xE2\x80\xAF"}, {"\u2060", "\u2070"},
      {"\uFEFF", "\uFF00"},        {"\uFFF9", "\uFFFC"},       {"\U0001D173", "\U0001D17B"},
      {"\U000E0001", "\U000E0080"}};
  constexpr std::string_view kLeads = "\xC2\xD8\xDB\xDC\xE1\xE2\xEF\xF0\xF3";
  if (kLeads.find(from_character.front()) == std::string_view::npos) return false;
  return std::ranges::any_of(kRanges, [&](const auto& range) {
    return from_character >= range.first && from_character < range.second;
  });
}

// One value: a singular field's, or an element of a repeated one.
struct Place {
  template <class T>
  T Get(T (Reflection::*single)(const pb::Message&, const Field*) const,
        T (Reflection::*element)(const pb::Message&, const Field*, int) const) const {
    return index < 0 ? (reflection.*single)(message, &field)
                     : (reflection.*element)(message, &field, index);
  }

  const pb::Message& message;
  const Reflection& reflection;
  const Field& field;
  int index = -1;
};

class Printer {
 public:
  Printer(bool proto_names, std::string& out) : proto_names_(proto_names), out_(out) {}

  bool WriteObject(const pb::Message& message, int depth) {
    const Reflection& reflection = *message.GetReflection();
    if (HidesKnownFields(message, reflection)) return false;
    std::vector<const Field*>& fields = fields_[depth];
    fields.clear();
    reflection.ListFields(message, &fields);
    out_ += '{';
    for (const Field* field : fields) {
      if (field->is_extension() || field->type() == Field::TYPE_GROUP ||
          !WriteString(proto_names_ ? field->name() : field->json_name())) {
        return false;
      }
      out_ += ':';
      if (!WriteField({message, reflection, *field}, depth)) return false;
      out_ += ',';
    }
    Close('}');
    return true;
  }

 private:
  // As an unknown value of a closed enum does.
  static bool HidesKnownFields(const pb::Message& message, const Reflection& reflection) {
    const pb::UnknownFieldSet& unknown = reflection.GetUnknownFields(message);
    for (int i = 0; i != unknown.field_count(); ++i) {
      if (unknown.field(i).type() == pb::UnknownField::TYPE_GROUP ||
          message.GetDescriptor()->FindFieldByNumber(unknown.field(i).number())) {
        return true;
      }
    }
    return false;
  }

  // In place of the comma that follows the last element.
  void Close(char bracket) {
    out_.back() == ',' ? void(out_.back() = bracket) : out_.push_back(bracket);
  }

  bool WriteField(Place place, int depth) {
    if (!place.field.is_repeated()) return WriteValue(place, depth);
    const bool is_map = place.field.is_map();
    out_ += is_map ? '{' : '[';
    const int count = place.reflection.FieldSize(place.message, &place.field);
    for (place.index = 0; place.index != count; ++place.index) {
      if (!(is_map ? WriteEntry(place, depth) : WriteValue(place, depth))) return false;
      out_ += ',';
    }
    Close(is_map ? '}' : ']');
    return true;
  }

  bool WriteEntry(const Place& place, int depth) {
    const pb::Message& entry =
        place.reflection.GetRepeatedMessage(place.message, &place.field, place.index);
    const pb::Descriptor& type = *place.field.message_type();
    const size_t start = out_.size();
    if (!WriteValue({entry, *entry.GetReflection(), *type.map_key()}, depth)) return false;
    if (out_[start] != '"') out_.insert(start, 1, '"').push_back('"');
    out_ += ':';
    return WriteValue({entry, *entry.GetReflection(), *type.map_value()}, depth);
  }

  bool WriteValue(const Place& place, int depth) {
    using R = Reflection;
    const auto& [message, reflection, field, index] = place;
    switch (field.cpp_type()) {
      case Field::CPPTYPE_INT32:
        return WriteInteger(place.Get(&R::GetInt32, &R::GetRepeatedInt32));
      case Field::CPPTYPE_INT64:
        return WriteInteger(place.Get(&R::GetInt64, &R::GetRepeatedInt64));
      case Field::CPPTYPE_UINT32:
        return WriteInteger(place.Get(&R::GetUInt32, &R::GetRepeatedUInt32));
      case Field::CPPTYPE_UINT64:
        return WriteInteger(place.Get(&R::GetUInt64, &R::GetRepeatedUInt64));
      case Field::CPPTYPE_DOUBLE:
        return WriteReal(place.Get(&R::GetDouble, &R::GetRepeatedDouble));
      case Field::CPPTYPE_FLOAT:
        return WriteReal(place.Get(&R::GetFloat, &R::GetRepeatedFloat));
      case Field::CPPTYPE_BOOL:
        out_ += place.Get(&R::GetBool, &R::GetRepeatedBool) ? "true" : "false";
        return true;
      case Field::CPPTYPE_ENUM:
        return WriteEnum(*field.enum_type(), place.Get(&R::GetEnumValue, &R::GetRepeatedEnumValue));
      case Field::CPPTYPE_STRING: {
        const std::string& text =
            index < 0 ? reflection.GetStringReference(message, &field, &scratch_)
                      : reflection.GetRepeatedStringReference(message, &field, index, &scratch_);
        return field.type() == Field::TYPE_BYTES ? WriteBytes(text) : WriteString(text);
      }
      default:
        return WriteMessage(index < 0 ? reflection.GetMessage(message, &field)
                                      : reflection.GetRepeatedMessage(message, &field, index),
                            *field.message_type(), depth + 1);
    }
  }

  bool WriteMessage(const pb::Message& message, const pb::Descriptor& type, int depth) {
    const JsonForm form = JsonFormOf(type);
    if (depth > kMaxPlainJsonNesting || form == JsonForm::kUnusual) return false;
    if (form == JsonForm::kObject) return WriteObject(message, depth);
    const Reflection& reflection = *message.GetReflection();
    if (!reflection.GetUnknownFields(message).empty()) return false;
    if (form == JsonForm::kOnlyField)
      return WriteValue({message, reflection, *type.field(0)}, depth);
    const int64_t seconds = reflection.GetInt64(message, type.field(0));
    const int32_t nanos = reflection.GetInt32(message, type.field(1));
    if (nanos < 0 || nanos >= kNanosPerSecond) return false;
    if (form == JsonForm::kDuration) {
      return seconds >= 0 && seconds <= TimeUtil::kDurationMaxSeconds &&
             WriteTime<pb::Duration>(seconds, nanos);
    }
    return seconds >= TimeUtil::kTimestampMinSeconds && seconds <= TimeUtil::kTimestampMaxSeconds &&
           WriteTime<pb::Timestamp>(seconds, nanos);
  }

  template <class Time>
  bool WriteTime(int64_t seconds, int32_t nanos) {
    Time time;
    time.set_seconds(seconds);
    time.set_nanos(nanos);
    return WriteString(TimeUtil::ToString(time));
  }

  bool WriteEnum(const pb::EnumDescriptor& type, int number) {
    const pb::EnumValueDescriptor* value = type.FindValueByNumber(number);
    return !IsJsonNull(type) && (value ? WriteString(value->name()) : WriteInteger(number));
  }

  // JavaScript's numbers do not hold 64 bits, so those are quoted.
  template <class T>
  bool WriteInteger(T value) {
    char text[24];
    if (sizeof value == sizeof(int64_t)) out_ += '"';
    out_.append(text, std::to_chars(text, std::end(text), value).ptr - text);
    if (sizeof value == sizeof(int64_t)) out_ += '"';
    return true;
  }

  // With the digits that every such number has, or else with all that any needs.
  template <class T>
  bool WriteReal(T value) {
    using Limits = std::numeric_limits<T>;
    if (value != 0 && !std::isnormal(value)) return false;
    char text[32];
    const auto print = [&](int digits) {
      return std::string_view(
          text, std::to_chars(text, std::end(text), value, std::chars_format::general, digits).ptr);
    };
    const std::string_view brief = print(Limits::digits10);
    out_ += ParseDecimal<T>(brief) == value ? brief : print(Limits::max_digits10);
    return true;
  }

  bool WriteBytes(std::string_view bytes) {
    out_.append("\"").append(EncodeBase64(bytes)).append((3 - bytes.size() % 3) % 3, '=') += '"';
    return true;
  }

  bool WriteString(std::string_view text) {
    out_ += '"';
    if (NeedsNoJsonEscape(text)) [[likely]] {
      out_ += text;
    } else if (!IsUtf8(text) || !WriteEscaped(text)) {
      return false;
    }
    out_ += '"';
    return true;
  }

  bool WriteEscaped(std::string_view text) {
    constexpr std::string_view kMeanings = "\"\\\b\f\n\r\t";
    constexpr std::string_view kLetters = "\"\\bfnrt";
    constexpr std::string_view kHex = "0123456789abcdef";
    for (; !text.empty(); text.remove_prefix(1)) {
      const auto c = static_cast<uint8_t>(text.front());
      if (c >= 0xC0 && MayNeedEscape(text)) return false;
      if (kIsPlain[c] || c >= 0x80) {
        out_ += text.front();
      } else if (const size_t at = kMeanings.find(text.front()); at != std::string_view::npos) {
        out_.append({'\\', kLetters[at]});
      } else {
        out_.append({'\\', 'u', '0', '0', kHex[c >> 4], kHex[c & 15]});
      }
    }
    return true;
  }

  const bool proto_names_;
  std::string& out_;
  std::string scratch_;
  std::array<std::vector<const Field*>, kMaxPlainJsonNesting + 1> fields_;  // By depth.
};

}  // namespace

bool NeedsNoJsonEscape(std::string_view text) {
  return std::ranges::all_of(text, [](uint8_t c) { return kIsPlain[c]; });
}

bool PrintPlainJson(const pb::Message& message, bool proto_names, std::string* json) {
  return JsonFormOf(*message.GetDescriptor()) == JsonForm::kObject &&
         Printer(proto_names, *json).WriteObject(message, 0);
}

}  // namespace flare::internal
