#include <google/protobuf/message.h>
#include <google/protobuf/util/time_util.h>

#include <algorithm>
#include <bitset>
#include <charconv>
#include <cmath>
#include <cstdint>
#include <limits>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "flare/base/internal/base64.h"
#include "flare/base/internal/text.h"
#include "flare/rpc/internal/call/json/plain_json.h"
#include "flare/rpc/internal/call/json/scanner.h"

namespace flare::internal {
namespace {

namespace pb = google::protobuf;
using Field = pb::FieldDescriptor;
using Reflection = pb::Reflection;
using pb::util::TimeUtil;

constexpr size_t kMaxFields = 512;
// A map that reflection has filled copies all that is in it when first read, so few may nest.
constexpr int kDepthOfAMap = kMaxPlainJsonNesting / 3;

// Only in its one spelling: no "-0", and no zeros in front.
template <class T>
std::optional<T> ToInteger(std::optional<std::string_view> text) {
  if (!text || text->starts_with("-0") || (text->starts_with('0') && text->size() > 1)) return {};
  return ParseDecimal<T>(*text);
}

// Protobuf reads what looks like an integer as one, and then minds a loss of precision.
template <class T>
std::optional<T> ToReal(std::optional<std::string_view> text) {
  if (!text) return {};
  const bool integer = text->find_first_of(".eE") == std::string_view::npos;
  if (integer && (*text == "-0" || text->size() > std::numeric_limits<T>::digits10)) return {};
  const std::optional<double> value = ParseDecimal<double>(*text);
  if (!value || std::abs(*value) > std::numeric_limits<T>::max()) return {};
  return static_cast<T>(*value);
}

// Only as it is printed: in the standard alphabet, with padding, and without stray bits.
std::optional<std::string> ToBytes(std::optional<std::string_view> text) {
  std::optional<std::string> bytes = text ? DecodeBase64(*text) : std::nullopt;
  if (!bytes || text->size() % 4 != 0 || text->size() != (bytes->size() + 2) / 3 * 4) return {};
  return text->starts_with(EncodeBase64(*bytes)) ? bytes : std::nullopt;
}

// What comes before an optional fraction of up to nine digits, and then `unit`. Empty for other
// text.
std::string_view WholePart(std::string_view text, char unit) {
  if (!text.ends_with(unit)) return {};
  text.remove_suffix(1);
  const size_t point = text.find('.');
  if (point == std::string_view::npos) return text;
  const std::string_view digits = text.substr(point + 1);
  return digits.size() <= 9 && ParseDecimal<uint32_t>(digits) ? text.substr(0, point) : "";
}

// `Time` is Timestamp or Duration. What is printed for it must have the same whole seconds.
template <class Time>
bool SetTime(std::optional<std::string_view> text, char unit, pb::Message& message) {
  constexpr size_t kMaxDurationDigits = 10;
  const std::string_view whole = text ? WholePart(*text, unit) : "";
  if (whole.empty() || whole.starts_with("0000")) return false;
  if (unit == 's' && (whole.size() > kMaxDurationDigits || whole == "-0")) return false;
  Time time;
  if (!TimeUtil::FromString(std::string(*text), &time) ||
      time.seconds() > TimeUtil::kTimestampMaxSeconds ||
      WholePart(TimeUtil::ToString(time), unit) != whole) {
    return false;
  }
  const pb::Descriptor& type = *message.GetDescriptor();
  message.GetReflection()->SetInt64(&message, type.field(0), time.seconds());
  message.GetReflection()->SetInt32(&message, type.field(1), time.nanos());
  return true;
}

// A field's JSON name comes before another's own name.
const Field* FindField(const pb::Descriptor& type, std::string_view name) {
  for (int i = 0; i != type.field_count(); ++i) {
    if (type.field(i)->json_name() == name) return type.field(i);
  }
  for (int i = 0; i != type.field_count(); ++i) {
    if (type.field(i)->name() == name) return type.field(i);
  }
  return nullptr;
}

// Where a value goes: it replaces a singular field's, and follows those of a repeated one.
struct Place {
  template <class T>
  using Setter = void (Reflection::*)(pb::Message*, const Field*, T) const;

  template <class T>
  bool Store(std::optional<T> value, Setter<T> set, Setter<T> add) const {
    if (!value) return false;
    (reflection.*(field.is_repeated() ? add : set))(&message, &field, *std::move(value));
    return true;
  }

  pb::Message& message;
  const Reflection& reflection;
  const Field& field;
};

class Parser {
 public:
  Parser(std::string_view json, bool ignore_unknown)
      : scanner_(json), ignore_unknown_(ignore_unknown) {}

  bool ReadAll(pb::Message& message) { return ReadObject(message, 0) && scanner_.AtEnd(); }

 private:
  bool ReadObject(pb::Message& message, int depth) {
    const pb::Descriptor& type = *message.GetDescriptor();
    const Reflection& reflection = *message.GetReflection();
    if (std::cmp_greater(type.field_count(), kMaxFields)) return false;
    std::bitset<kMaxFields> seen;
    return scanner_.TakeList('{', '}', [&] {
      const std::optional<std::string_view> name = scanner_.TakeString();
      if (!name || name->empty() || !scanner_.Take(':')) return false;
      const Field* field = FindField(type, *name);
      if (!field) return ignore_unknown_ && type.extension_range_count() == 0 && Skip(depth);
      const pb::OneofDescriptor* choice = field->containing_oneof();
      const int index = (choice ? choice->field(0) : field)->index();
      if (seen[index]) return false;
      seen[index] = true;
      return ReadField({message, reflection, *field}, depth);
    });
  }

  bool ReadField(const Place& place, int depth) {
    const Field& field = place.field;
    if (scanner_.Take("null")) {
      if (field.enum_type()) return !IsJsonNull(*field.enum_type());
      return !field.message_type() || JsonFormOf(*field.message_type()) != JsonForm::kUnusual;
    }
    if (!field.is_repeated()) return ReadValue(place, depth);
    if (field.is_map()) return ReadMap(place, depth);
    return scanner_.TakeList('[', ']', [&] { return ReadValue(place, depth); });
  }

  bool ReadMap(const Place& place, int depth) {
    const pb::Descriptor& type = *place.field.message_type();
    std::vector<std::string> keys;
    const bool read = scanner_.TakeList('{', '}', [&] {
      const std::optional<std::string_view> key = scanner_.TakeString();
      if (!key || key->empty() || !scanner_.Take(':')) return false;
      keys.emplace_back(*key);
      pb::Message& entry = *place.reflection.AddMessage(&place.message, &place.field);
      const Reflection& reflection = *entry.GetReflection();
      return StoreScalar({entry, reflection, *type.map_key()}, key) &&
             ReadValue({entry, reflection, *type.map_value()}, depth + kDepthOfAMap);
    });
    std::ranges::sort(keys);
    return read && std::ranges::adjacent_find(keys) == keys.end();
  }

  bool ReadValue(const Place& place, int depth) {
    const bool quoted = scanner_.Peek() == '"';
    switch (place.field.cpp_type()) {
      case Field::CPPTYPE_MESSAGE:
        return place.field.type() != Field::TYPE_GROUP && ReadMessage(place, depth + 1);
      case Field::CPPTYPE_ENUM:
        return ReadEnum(place, quoted);
      case Field::CPPTYPE_STRING:
        return StoreScalar(place, scanner_.TakeString());
      case Field::CPPTYPE_BOOL:
        return scanner_.Take("true") ? StoreScalar(place, "true")
                                     : scanner_.Take("false") && StoreScalar(place, "false");
      case Field::CPPTYPE_DOUBLE:
      case Field::CPPTYPE_FLOAT:
        return StoreScalar(place, scanner_.TakeNumber());
      default:
        return StoreScalar(place, quoted ? scanner_.TakeString() : scanner_.TakeNumber());
    }
  }

  static bool StoreScalar(const Place& place, std::optional<std::string_view> text) {
    using R = Reflection;
    switch (place.field.cpp_type()) {
      case Field::CPPTYPE_INT32:
        return place.Store(ToInteger<int32_t>(text), &R::SetInt32, &R::AddInt32);
      case Field::CPPTYPE_INT64:
        return place.Store(ToInteger<int64_t>(text), &R::SetInt64, &R::AddInt64);
      case Field::CPPTYPE_UINT32:
        return place.Store(ToInteger<uint32_t>(text), &R::SetUInt32, &R::AddUInt32);
      case Field::CPPTYPE_UINT64:
        return place.Store(ToInteger<uint64_t>(text), &R::SetUInt64, &R::AddUInt64);
      case Field::CPPTYPE_DOUBLE:
        return place.Store(ToReal<double>(text), &R::SetDouble, &R::AddDouble);
      case Field::CPPTYPE_FLOAT:
        return place.Store(ToReal<float>(text), &R::SetFloat, &R::AddFloat);
      case Field::CPPTYPE_BOOL:
        return (text == "true" || text == "false") &&
               place.Store(std::optional(text == "true"), &R::SetBool, &R::AddBool);
      default:
        return place.Store<std::string>(place.field.type() == Field::TYPE_BYTES
                                            ? ToBytes(text)
                                            : std::optional<std::string>(text),
                                        &R::SetString, &R::AddString);
    }
  }

  bool ReadEnum(const Place& place, bool quoted) {
    const pb::EnumDescriptor& type = *place.field.enum_type();
    const pb::EnumValueDescriptor* value = nullptr;
    if (const auto name = quoted ? scanner_.TakeString() : std::nullopt) {
      value = type.FindValueByName(std::string(*name));
    } else if (const auto number = quoted ? std::nullopt : ToInteger<int>(scanner_.TakeNumber())) {
      value = type.FindValueByNumber(*number);
    }
    return value && !IsJsonNull(type) &&
           place.Store(std::optional(value), &Reflection::SetEnum, &Reflection::AddEnum);
  }

  bool ReadMessage(const Place& place, int depth) {
    if (depth > kMaxPlainJsonNesting) return false;
    const auto& [parent, reflection, field] = place;
    pb::Message& message = field.is_repeated() ? *reflection.AddMessage(&parent, &field)
                                               : *reflection.MutableMessage(&parent, &field);
    const pb::Descriptor& type = *field.message_type();
    switch (JsonFormOf(type)) {
      case JsonForm::kObject:
        return ReadObject(message, depth);
      case JsonForm::kOnlyField:
        return ReadValue({message, *message.GetReflection(), *type.field(0)}, depth);
      case JsonForm::kTimestamp:
        return SetTime<pb::Timestamp>(scanner_.TakeString(), 'Z', message);
      case JsonForm::kDuration:
        return SetTime<pb::Duration>(scanner_.TakeString(), 's', message);
      default:
        return false;
    }
  }

  // The value of a field that the message lacks.
  bool Skip(int depth) {
    if (++depth > kMaxPlainJsonNesting) return false;
    switch (scanner_.Peek()) {
      case '{':
        return scanner_.TakeList('{', '}', [&] {
          return !scanner_.TakeString().value_or("").empty() && scanner_.Take(':') && Skip(depth);
        });
      case '[':
        return scanner_.TakeList('[', ']', [&] { return Skip(depth); });
      case '"':
        return scanner_.TakeString().has_value();
      default:
        if (scanner_.Take("true") || scanner_.Take("false") || scanner_.Take("null")) return true;
        return ParseDecimal<double>(scanner_.TakeNumber().value_or("")).has_value();
    }
  }

  JsonScanner scanner_;
  const bool ignore_unknown_;
};

}  // namespace

bool ParsePlainJson(std::string_view json, bool ignore_unknown, pb::Message* message) {
  return JsonFormOf(*message->GetDescriptor()) == JsonForm::kObject && IsUtf8(json) &&
         Parser(json, ignore_unknown).ReadAll(*message) && message->IsInitialized();
}

}  // namespace flare::internal
