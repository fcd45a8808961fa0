#include "tools/press/input/request.h"

#include <google/protobuf/descriptor.h>

#include <algorithm>
#include <limits>
#include <optional>
#include <type_traits>
#include <utility>

#include "tools/press/units.h"

namespace flare::press {
namespace {

namespace pb = google::protobuf;
using Field = pb::FieldDescriptor;

// A mark is a prefix of five digits, and then the placeholder's place in three. It stays below
// 2^24, so that even a float holds it exactly.
constexpr int kMaxPlaceholders = 1000;
constexpr int kFirstPrefix = 13579;
constexpr int kLastPrefix = 16776;
constexpr size_t kMarkDigits = 8;
constexpr std::string_view kBeforeTimeMark = "1970-01-01T00:00:00.0";  // The mark is its `nanos`.
constexpr std::string_view kBeforeUuidMark = "uuid-";

std::string_view BeforeMark(const Placeholder& placeholder) {
  if (placeholder.is_number()) return "";
  return placeholder.kind() == Placeholder::Kind::kTime ? kBeforeTimeMark : kBeforeUuidMark;
}

// Calls `visit` with reflection's four functions for a field that is neither string nor message:
// the getters and then the setters, each for a single field and for a repeated one.
auto WithAccessors(const Field& field, auto visit) {
  using R = pb::Reflection;
  switch (field.cpp_type()) {
    case Field::CPPTYPE_INT32:
      return visit(&R::GetInt32, &R::GetRepeatedInt32, &R::SetInt32, &R::SetRepeatedInt32);
    case Field::CPPTYPE_INT64:
      return visit(&R::GetInt64, &R::GetRepeatedInt64, &R::SetInt64, &R::SetRepeatedInt64);
    case Field::CPPTYPE_UINT32:
      return visit(&R::GetUInt32, &R::GetRepeatedUInt32, &R::SetUInt32, &R::SetRepeatedUInt32);
    case Field::CPPTYPE_UINT64:
      return visit(&R::GetUInt64, &R::GetRepeatedUInt64, &R::SetUInt64, &R::SetRepeatedUInt64);
    case Field::CPPTYPE_FLOAT:
      return visit(&R::GetFloat, &R::GetRepeatedFloat, &R::SetFloat, &R::SetRepeatedFloat);
    case Field::CPPTYPE_DOUBLE:
      return visit(&R::GetDouble, &R::GetRepeatedDouble, &R::SetDouble, &R::SetRepeatedDouble);
    case Field::CPPTYPE_BOOL:
      return visit(&R::GetBool, &R::GetRepeatedBool, &R::SetBool, &R::SetRepeatedBool);
    default:
      return visit(&R::GetEnumValue, &R::GetRepeatedEnumValue, &R::SetEnumValue,
                   &R::SetRepeatedEnumValue);
  }
}

double GetNumber(const pb::Message& message, const Field& field, int index) {
  return WithAccessors(field, [&](auto get, auto get_repeated, auto /*set*/, auto /*repeated*/) {
    const pb::Reflection* reflection = message.GetReflection();
    return static_cast<double>(index < 0 ? (reflection->*get)(message, &field)
                                         : (reflection->*get_repeated)(message, &field, index));
  });
}

void SetNumber(pb::Message& message, const Field& field, int index, int64_t number) {
  WithAccessors(field, [&](auto get, auto /*get_repeated*/, auto set, auto set_repeated) {
    const pb::Reflection* reflection = message.GetReflection();
    const auto value = static_cast<decltype((reflection->*get)(message, &field))>(number);
    index < 0 ? (reflection->*set)(&message, &field, value)
              : (reflection->*set_repeated)(&message, &field, index, value);
  });
}

bool Fits(const Placeholder& placeholder, const Field& field) {
  return WithAccessors(field, [&](auto get, auto... /*others*/) {
    using Type = std::invoke_result_t<decltype(get), pb::Reflection, pb::Message&, const Field*>;
    using Range = std::numeric_limits<Type>;
    return static_cast<double>(placeholder.lowest()) >= static_cast<double>(Range::lowest()) &&
           static_cast<double>(placeholder.highest()) <= static_cast<double>(Range::max());
  });
}

}  // namespace

// Finds the marks of a request, in its message or a copy of that.
class Request::Finder {
 public:
  Finder(const Request& request, const pb::Message& message) : request_(request) {
    Visit(message);
    std::ranges::sort(blanks, {}, &Blank::place);
  }

  std::vector<Blank> blanks;
  std::vector<size_t> places;  // One for each mark that was found.

 private:
  void Visit(const pb::Message& message) {
    // Its content is serialized already, and a value of another length would break that.
    if (message.GetDescriptor()->full_name() == "google.protobuf.Any") return;
    std::vector<const Field*> fields;
    message.GetReflection()->ListFields(message, &fields);
    for (const Field* field : fields) {
      const int end = field->is_repeated() ? message.GetReflection()->FieldSize(message, field) : 0;
      for (int index = field->is_repeated() ? 0 : -1; index < end; ++index) {
        path_.push_back({field, index});
        Visit(message, *field, index);
        path_.pop_back();
      }
    }
  }

  void Visit(const pb::Message& message, const Field& field, int index) {
    const pb::Reflection& reflection = *message.GetReflection();
    if (field.cpp_type() == Field::CPPTYPE_MESSAGE) {
      Visit(index < 0 ? reflection.GetMessage(message, &field)
                      : reflection.GetRepeatedMessage(message, &field, index));
    } else if (field.cpp_type() == Field::CPPTYPE_STRING) {
      VisitText(index < 0 ? reflection.GetString(message, &field)
                          : reflection.GetRepeatedString(message, &field, index));
    } else if (const auto place = PlaceOf(GetNumber(message, field, index))) {
      const Placeholder& placeholder = request_.placeholders_[*place];
      const bool is_timestamp = field.full_name() == "google.protobuf.Timestamp.nanos";
      if (placeholder.is_number() == is_timestamp) return;
      blanks.push_back({path_, {{{"", placeholder}}, ""}, *place});
      places.push_back(*place);
    }
  }

  void VisitText(std::string_view text) {
    const std::string prefix = std::to_string(request_.mark_prefix_);
    Blank blank;
    for (size_t at = 0; (at = text.find(prefix, at)) != text.npos;) {
      const auto place = PlaceOf(ParseNumber(text.substr(at, kMarkDigits)).value_or(0));
      const size_t lead = place ? BeforeMark(request_.placeholders_[*place]).size() : 0;
      if (!place || lead > at || !text.substr(at - lead).starts_with(request_.MarkOf(*place))) {
        ++at;
        continue;
      }
      if (!blank.pattern.varies()) blank.place = *place;
      blank.pattern.pieces.push_back(
          {std::string(text.substr(0, at - lead)), request_.placeholders_[*place]});
      places.push_back(*place);
      text.remove_prefix(std::exchange(at, 0) - lead + request_.MarkOf(*place).size());
    }
    if (!blank.pattern.varies()) return;
    blank.pattern.end = text;
    blank.path = path_;
    blanks.push_back(std::move(blank));
  }

  std::optional<size_t> PlaceOf(double mark) const {
    const double place = mark - request_.mark_prefix_ * kMaxPlaceholders;
    const bool is_one = place >= 0 && place < static_cast<double>(request_.placeholders_.size()) &&
                        place == static_cast<int>(place);
    return is_one ? std::optional(static_cast<size_t>(place)) : std::nullopt;
  }

  const Request& request_;
  std::vector<Blank::Step> path_;
};

Expected<Request> Request::Parse(std::string_view text, const pb::Message& prototype,
                                 const Parser& parser) {
  const auto pattern = Pattern::Parse(text);
  if (!pattern) return pattern.error();
  if (pattern->pieces.size() > kMaxPlaceholders) {
    return Refusal("a request may have {} placeholders, and this has {}", kMaxPlaceholders,
                   pattern->pieces.size());
  }
  Request request;
  request.mark_prefix_ = kFirstPrefix;
  while (pattern->varies() && request.mark_prefix_ < kLastPrefix &&
         text.find(std::to_string(request.mark_prefix_)) != text.npos) {
    ++request.mark_prefix_;
  }
  std::string marked;
  for (const Pattern::Piece& piece : pattern->pieces) {
    request.placeholders_.push_back(piece.placeholder);
    marked += piece.before + request.MarkOf(request.placeholders_.size() - 1);
  }
  marked += pattern->end;

  request.marked_.reset(prototype.New());
  Status status = parser(marked, *request.marked_);
  if (status.ok() && request.varies()) status = request.CheckBlanks();
  if (status.ok()) return request;
  std::string reason = status.message();
  for (size_t place = 0; place < request.placeholders_.size(); ++place) {
    const std::string mark = request.MarkOf(place);
    const size_t at = reason.find(mark);
    if (at != reason.npos) reason.replace(at, mark.size(), request.placeholders_[place].source());
  }
  return Refusal("{}", reason);
}

std::string Request::MarkOf(size_t place) const {
  const Placeholder& placeholder = placeholders_[place];
  return fmt::format("{}{}{:03}{}", BeforeMark(placeholder), mark_prefix_, place,
                     placeholder.kind() == Placeholder::Kind::kTime ? "Z" : "");
}

Status Request::CheckBlanks() const {
  const Finder found(*this, *marked_);
  for (size_t place = 0; place < placeholders_.size(); ++place) {
    if (std::ranges::count(found.places, place) == 1) continue;
    return Refusal(
        "{} must be a whole number field, a timestamp, or part of a string, and not within an "
        "Any, a comment or base64; for bytes, use the text format",
        placeholders_[place].source());
  }
  for (const Blank& blank : found.blanks) {
    const Field& field = *blank.path.back().field;
    const Placeholder& placeholder = blank.pattern.pieces[0].placeholder;
    if (field.cpp_type() == Field::CPPTYPE_STRING || Fits(placeholder, field)) continue;
    return Refusal("the values of {} do not fit {}, whose type is {}", placeholder.source(),
                   field.full_name(), field.type_name());
  }
  return {};
}

const pb::Message& RequestFiller::Fill(const Request& request, Draw& draw) {
  if (!request.varies()) return *request.marked_;
  if (std::exchange(copied_, &request) != &request) {
    if (!message_) message_.reset(request.marked_->New());
    message_->CopyFrom(*request.marked_);
    blanks_ = Request::Finder(request, *message_).blanks;
  }
  for (const Request::Blank& blank : blanks_) Set(blank, draw);
  return *message_;
}

void RequestFiller::Set(const Request::Blank& blank, Draw& draw) {
  // The way down is taken each time, as that is what tells a map of the change.
  pb::Message* message = message_.get();
  for (size_t i = 0; i + 1 < blank.path.size(); ++i) {
    const auto [field, index] = blank.path[i];
    message = index < 0 ? message->GetReflection()->MutableMessage(message, field)
                        : message->GetReflection()->MutableRepeatedMessage(message, field, index);
  }
  const auto [field, index] = blank.path.back();
  const pb::Reflection& reflection = *message->GetReflection();
  if (field->cpp_type() == Field::CPPTYPE_STRING) {
    blank.pattern.Render(draw, text_);
    return index < 0 ? reflection.SetString(message, field, text_)
                     : reflection.SetRepeatedString(message, field, index, text_);
  }
  const Placeholder& placeholder = blank.pattern.pieces[0].placeholder;
  const int64_t number = placeholder.Number(draw);
  if (placeholder.is_number()) return SetNumber(*message, *field, index, number);
  SetNumber(*message, *message->GetDescriptor()->FindFieldByNumber(1), -1, number / 1000);
  SetNumber(*message, *field, -1, number % 1000 * 1'000'000);
}

}  // namespace flare::press
