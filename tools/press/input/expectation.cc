#include "tools/press/input/expectation.h"

#include <google/protobuf/descriptor.h>
#include <google/protobuf/message.h>

#include <algorithm>
#include <utility>

#include "flare/rpc/internal/call/call_metrics.h"
#include "tools/press/input/request_text.h"
#include "tools/press/units.h"

namespace flare::press {
namespace {

namespace pb = google::protobuf;
using Field = pb::FieldDescriptor;
using Relation = Expectation::Relation;

// Each comes before the shorter ones that it starts with.
constexpr std::pair<std::string_view, Relation> kRelations[] = {
    {"==", Relation::kIs},      {"=", Relation::kIs},      {"!=", Relation::kIsNot},
    {"~", Relation::kHas},      {"<=", Relation::kAtMost}, {"<", Relation::kBelow},
    {">=", Relation::kAtLeast}, {">", Relation::kAbove}};

bool Holds(const Expectation& expectation, std::string_view value) {
  if (expectation.relation == Relation::kHas)
    return value.find(expectation.values[0]) != value.npos;
  if (!expectation.orders()) {
    const bool is_one = std::ranges::count(expectation.values, value) > 0;
    return is_one == (expectation.relation == Relation::kIs);
  }
  const std::optional<double> number = ParseSignedNumber(value);
  if (!number) return false;
  switch (expectation.relation) {
    case Relation::kAtMost:
      return *number <= expectation.bound;
    case Relation::kAtLeast:
      return *number >= expectation.bound;
    case Relation::kBelow:
      return *number < expectation.bound;
    default:
      return *number > expectation.bound;
  }
}

std::optional<Fault> CheckAll(const std::vector<Expectation>& expectations,
                              const std::string& value) {
  for (const Expectation& expectation : expectations) {
    if (auto fault = expectation.Check(value)) return fault;
  }
  return std::nullopt;
}

// A repeated field stands for its length.
std::string ValueOf(const pb::Message& message, const Field* field) {
  const pb::Reflection& reflection = *message.GetReflection();
  if (field->is_repeated()) return std::to_string(reflection.FieldSize(message, field));
  switch (field->cpp_type()) {
    case Field::CPPTYPE_INT32:
      return std::to_string(reflection.GetInt32(message, field));
    case Field::CPPTYPE_INT64:
      return std::to_string(reflection.GetInt64(message, field));
    case Field::CPPTYPE_UINT32:
      return std::to_string(reflection.GetUInt32(message, field));
    case Field::CPPTYPE_UINT64:
      return std::to_string(reflection.GetUInt64(message, field));
    case Field::CPPTYPE_FLOAT:
      return fmt::format("{}", reflection.GetFloat(message, field));
    case Field::CPPTYPE_DOUBLE:
      return fmt::format("{}", reflection.GetDouble(message, field));
    case Field::CPPTYPE_BOOL:
      return reflection.GetBool(message, field) ? "true" : "false";
    case Field::CPPTYPE_ENUM: {
      const int number = reflection.GetEnumValue(message, field);
      const pb::EnumValueDescriptor* known = field->enum_type()->FindValueByNumber(number);
      return known ? std::string(known->name()) : std::to_string(number);
    }
    default:
      return reflection.GetString(message, field);
  }
}

bool IsText(const Field& field) {
  return !field.is_repeated() && field.cpp_type() == Field::CPPTYPE_STRING;
}

bool IsNamed(const Field& field) {
  return !field.is_repeated() &&
         (field.cpp_type() == Field::CPPTYPE_BOOL || field.cpp_type() == Field::CPPTYPE_ENUM);
}

// These spell a value as the checks will meet it. They give nothing if they never will.

std::optional<std::string> SpellInteger(const std::string& value) {
  if (const auto number = ParseInteger(value)) return std::to_string(*number);
  const bool is_unsigned = !value.empty() && value.find_first_not_of("0123456789") == value.npos;
  return is_unsigned ? std::optional(value) : std::nullopt;
}

std::optional<std::string> SpellStatus(const std::string& value) {
  if (const auto code = ParseInteger(value)) return internal::NameOfStatus(static_cast<int>(*code));
  for (int code = 0; code <= rpc::STATUS_RESERVED_MAX; ++code) {
    if (internal::NameOfStatus(code) == Lowercase(value)) return Lowercase(value);
  }
  return std::nullopt;
}

std::optional<std::string> SpellValue(const Field& field, const std::string& value) {
  if (field.is_repeated()) return SpellInteger(value);
  const std::optional<double> number = ParseSignedNumber(value);
  switch (field.cpp_type()) {
    case Field::CPPTYPE_STRING:
      return value;
    case Field::CPPTYPE_BOOL:
      return value == "true" || value == "false" ? std::optional(value) : std::nullopt;
    case Field::CPPTYPE_ENUM: {
      const pb::EnumValueDescriptor* known = field.enum_type()->FindValueByName(value);
      if (!known) return std::nullopt;
      return std::string(field.enum_type()->FindValueByNumber(known->number())->name());
    }
    case Field::CPPTYPE_FLOAT:
    case Field::CPPTYPE_DOUBLE:
      return number ? std::optional(fmt::format("{}", *number)) : std::nullopt;
    default:
      return SpellInteger(value);
  }
}

Status Respell(Expectation& expectation, auto spell) {
  if (expectation.orders()) return {};
  for (std::string& value : expectation.values) {
    const std::optional<std::string> spelled = spell(value);
    if (!spelled) return Refusal("{} is never \"{}\"", expectation.subject, value);
    value = *spelled;
  }
  return {};
}

Expected<std::vector<const Field*>> FindPath(std::string_view names, const pb::Descriptor* type) {
  std::vector<const Field*> path;
  for (const std::string_view name : internal::Split(names, '.')) {
    if (type == nullptr) return Refusal("{} has no single fields to check", path.back()->name());
    const auto field = FindField(*type, name);
    if (!field) return field.error();
    path.push_back(*field);
    type = (*field)->is_repeated() ? nullptr : (*field)->message_type();
  }
  if (type != nullptr) return Refusal("{} is a message; name one of its fields", names);
  return path;
}

}  // namespace

Expected<Expectation> Expectation::Parse(std::string_view text) {
  const size_t at = std::min(text.find_first_of("=!~<>"), text.size());
  const auto* relation = std::ranges::find_if(
      kRelations, [&](const auto& known) { return text.substr(at).starts_with(known.first); });
  if (relation == std::end(kRelations)) {
    return Refusal("write it like 'status=ok|not_found' or 'reply.total>0', in quotes");
  }
  const size_t start = text.substr(0, at).rfind(':') + 1;  // 0 if there is none.
  Expectation expectation;
  expectation.text = Trim(text.substr(start));
  if (start > 0) expectation.method = Trim(text.substr(0, start - 1));
  expectation.subject = Trim(text.substr(start, at - start));
  expectation.relation = relation->second;

  const std::string_view value = Trim(text.substr(at + relation->first.size()));
  if (expectation.orders()) {
    const std::optional<double> bound = ParseSignedNumber(value);
    if (!bound) return Refusal("{} needs a number", relation->first);
    expectation.bound = *bound;
  } else if (expectation.relation == Relation::kHas) {
    if (value.empty()) return Refusal("~ needs a text to look for");
    expectation.values.emplace_back(value);
  } else {
    for (const std::string_view one : internal::Split(value, '|')) {
      expectation.values.emplace_back(Trim(one));
    }
  }
  return expectation;
}

std::optional<Fault> Expectation::Check(std::string_view value) const {
  constexpr size_t kQuotedBytes = 200;
  if (Holds(*this, value)) return std::nullopt;
  return Fault{"expected " + text,
               fmt::format("got \"{}\"", internal::Truncate(value, kQuotedBytes))};
}

Expected<std::vector<std::vector<Expectation>>> AssignExpectations(
    const std::vector<std::string>& texts, const std::vector<std::string>& methods) {
  std::vector<std::vector<Expectation>> assigned(methods.size());
  for (const std::string& text : texts) {
    const auto expectation = Expectation::Parse(text);
    if (!expectation) return Refusal("--expect={}: {}", text, expectation.error().message());
    if (expectation->method.empty()) {
      for (auto& list : assigned) list.push_back(*expectation);
      continue;
    }
    const auto index = FindMethodName(expectation->method, methods);
    if (!index) return Refusal("--expect={}: {}", text, index.error().message());
    assigned[*index].push_back(*expectation);
  }
  return assigned;
}

Expected<ReplyChecks> ReplyChecks::Bind(const std::vector<Expectation>& expectations,
                                        const pb::Descriptor& reply) {
  ReplyChecks checks;
  for (const Expectation& expectation : expectations) {
    const Status status = checks.Add(expectation, reply);
    if (!status.ok()) return Refusal("--expect={}: {}", expectation.text, status.message());
  }
  return checks;
}

Status ReplyChecks::Add(Expectation expectation, const pb::Descriptor& reply) {
  constexpr std::string_view kReply = "reply.";
  const bool searches = expectation.relation == Relation::kHas;
  if (expectation.subject == "status") {
    if (expectation.orders() || searches) return Refusal("status takes = or !=");
    return Respell(status_.emplace_back(std::move(expectation)), SpellStatus);
  }
  if (expectation.subject == "messages") {
    if (searches) return Refusal("~ applies only to text");
    return Respell(messages_.emplace_back(std::move(expectation)), SpellInteger);
  }
  if (!expectation.subject.starts_with(kReply)) {
    return Refusal("a method's check is on status, messages or reply.FIELD");
  }
  auto path = FindPath(std::string_view(expectation.subject).substr(kReply.size()), &reply);
  if (!path) return path.error();
  const Field& field = *path->back();
  if (searches && !IsText(field)) return Refusal("~ applies only to text");
  if (expectation.orders() && (IsText(field) || IsNamed(field))) {
    return Refusal("{} is no number", field.name());
  }
  fields_.push_back({std::move(expectation), std::move(*path)});
  return Respell(fields_.back().expectation,
                 [&](const std::string& value) { return SpellValue(field, value); });
}

std::optional<Fault> ReplyChecks::CheckStatus(int code) const {
  return status_.empty() ? std::nullopt : CheckAll(status_, internal::NameOfStatus(code));
}

std::optional<Fault> ReplyChecks::CheckCount(size_t messages) const {
  return messages_.empty() ? std::nullopt : CheckAll(messages_, std::to_string(messages));
}

std::optional<Fault> ReplyChecks::CheckReply(const pb::Message& reply) const {
  for (const auto& [expectation, path] : fields_) {
    const pb::Message* message = &reply;
    for (size_t i = 0; i + 1 < path.size(); ++i) {
      message = &message->GetReflection()->GetMessage(*message, path[i]);
    }
    if (auto fault = expectation.Check(ValueOf(*message, path.back()))) return fault;
  }
  return std::nullopt;
}

}  // namespace flare::press
