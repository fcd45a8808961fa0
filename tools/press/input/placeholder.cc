#include "tools/press/input/placeholder.h"

#include <fmt/format.h>

#include <algorithm>
#include <cctype>
#include <chrono>
#include <cmath>
#include <optional>
#include <utility>

#include "tools/press/units.h"

namespace flare::press {
namespace {

using Kind = Placeholder::Kind;

constexpr size_t kLongestPlaceholder = 100;
constexpr size_t kMaxPlaceholders = 100'000;
constexpr int64_t kMaxZipfKeys = int64_t{1} << 40;  // A double still tells neighbours apart.
constexpr double kMaxZipfExponent = 10;

struct Spelling {
  std::string_view name;
  Kind kind;
  std::string_view usage;
};

constexpr Spelling kSpellings[] = {
    {"counter", Kind::kCounter, "{{counter}} or {{counter 1000}}"},
    {"random", Kind::kRandom, "{{random 1 100}}"},
    {"zipf", Kind::kZipf, "{{zipf 1000}} or {{zipf 1000 1.2}}, with an exponent of at most 10"},
    {"time", Kind::kTime, "{{time}}, {{time s}} or {{time ms}}"},
    {"uuid", Kind::kUuid, "{{uuid}}"}};

int64_t UnixMs() {
  const auto now = std::chrono::system_clock::now().time_since_epoch();
  return std::chrono::floor<std::chrono::milliseconds>(now).count();
}

void AppendTime(int64_t unix_ms, std::string& text) {
  const std::chrono::sys_time<std::chrono::milliseconds> time{std::chrono::milliseconds(unix_ms)};
  const auto day = std::chrono::floor<std::chrono::days>(time);
  const std::chrono::year_month_day date(day);
  const std::chrono::hh_mm_ss clock(time - day);
  char form[] = "0000-00-00T00:00:00.000Z";
  const auto put = [&](size_t last, int64_t value) {
    for (; value > 0; value /= 10) form[last--] = static_cast<char>('0' + value % 10);
  };
  put(3, static_cast<int>(date.year()));
  put(6, static_cast<unsigned>(date.month()));
  put(9, static_cast<unsigned>(date.day()));
  put(12, clock.hours().count());
  put(15, clock.minutes().count());
  put(18, clock.seconds().count());
  put(22, clock.subseconds().count());
  text.append(form, sizeof form - 1);
}

// Of version 4, as RFC 9562 lays it out.
void AppendUuid(Draw& draw, std::string& text) {
  constexpr std::string_view kHex = "0123456789abcdef";
  char form[] = "xxxxxxxx-xxxx-4xxx-xxxx-xxxxxxxxxxxx";
  const auto put = [&](size_t from, size_t count, uint64_t& bits) {
    for (size_t i = from; i < from + count; ++i, bits >>= 4) form[i] = kHex[bits & 15];
  };
  uint64_t bits = draw.Next();
  put(0, 8, bits);
  put(9, 4, bits);
  put(15, 3, bits);
  form[19] = kHex[8 | (bits & 3)];
  bits = draw.Next();
  put(20, 3, bits);
  put(24, 12, bits);
  text.append(form, sizeof form - 1);
}

// What stands between the braces that open `text`, if it looks as if meant to be a placeholder.
// Those of other tools, such as {{.RequestNumber}} and {{$uuid}}, do.
std::optional<std::string_view> WordsAt(std::string_view text) {
  const std::string_view rest = text.substr(2, kLongestPlaceholder);
  const size_t end = rest.find_first_of("{}\"\n");
  if (end == rest.npos || !rest.substr(end).starts_with("}}")) return std::nullopt;
  const std::string_view words = Trim(rest.substr(0, end));
  const bool named = words.starts_with('.') || words.starts_with('$') ||
                     (!words.empty() && std::isalpha(static_cast<unsigned char>(words[0])) != 0);
  return named ? std::optional(rest.substr(0, end)) : std::nullopt;
}

}  // namespace

Expected<Placeholder> Placeholder::Parse(std::string_view words) {
  Placeholder placeholder;
  placeholder.source_ = fmt::format("{{{{{}}}}}", words);
  std::vector<std::string_view> arguments = internal::Split(Trim(words), ' ');
  const std::string_view name = arguments.front();
  arguments.erase(arguments.begin());
  std::erase(arguments, "");

  const Spelling* spelling = std::ranges::find(kSpellings, name, &Spelling::name);
  if (spelling == std::end(kSpellings)) {
    return Refusal(
        "{} is no placeholder: there are counter, random, zipf, uuid and time, and "
        "{{{{braces}}}} gives two opening braces",
        placeholder.source_);
  }
  placeholder.kind_ = spelling->kind;
  if (placeholder.ReadArguments(arguments)) return placeholder;
  return Refusal("cannot read {}; write it like {}", placeholder.source_, spelling->usage);
}

bool Placeholder::ReadArguments(const std::vector<std::string_view>& arguments) {
  const auto read = [&](size_t index, int64_t& number) {
    const std::optional<int64_t> value = ParseInteger(arguments[index]);
    number = value.value_or(0);
    return value.has_value();
  };
  const size_t count = arguments.size();
  switch (kind_) {
    case Kind::kCounter:
      return count == 0 || (count == 1 && read(0, lowest_) && read(0, highest_));
    case Kind::kRandom:
      return count == 2 && read(0, lowest_) && read(1, highest_) && lowest_ <= highest_;
    case Kind::kZipf:
      if (count < 1 || count > 2 || !read(0, highest_)) return false;
      if (count == 2) exponent_ = ParseNumber(arguments[1]).value_or(-1);
      if (highest_ < 1 || highest_ > kMaxZipfKeys) return false;
      lowest_ = 1;
      area_from_ = ZipfArea(1.5) - 1;
      area_to_ = ZipfArea(static_cast<double>(highest_) + 0.5);
      return exponent_ >= 0 && exponent_ <= kMaxZipfExponent;
    case Kind::kTime:
      if (count != 1 || (arguments[0] != "s" && arguments[0] != "ms")) return count == 0;
      kind_ = arguments[0] == "s" ? Kind::kUnixS : Kind::kUnixMs;
      lowest_ = highest_ = UnixMs() / (kind_ == Kind::kUnixS ? 1000 : 1);
      return true;
    default:
      return count == 0;
  }
}

// The area under x^-exponent, from 1 to x.
double Placeholder::ZipfArea(double x) const {
  const double power = 1 - exponent_;
  return power == 0 ? std::log(x) : std::expm1(power * std::log(x)) / power;
}

// Hörmann and Derflinger's rejection-inversion, which needs no table. A point is picked in the area
// under the curve. The strip around each rank is a little larger than that rank's weight, as the
// curve is convex, and a point in the excess is picked again.
int64_t Placeholder::ZipfRank(Draw& draw) const {
  const double power = 1 - exponent_;
  for (;;) {
    const double area = area_from_ + draw.Fraction() * (area_to_ - area_from_);
    const double x = std::exp(power == 0 ? area : std::log1p(std::max(power * area, -1.0)) / power);
    const double rank = std::clamp(std::round(x), 1.0, static_cast<double>(highest_));
    // The excess lies at the left of a strip, and never reaches its middle.
    if (x >= rank || area >= ZipfArea(rank + 0.5) - std::pow(rank, -exponent_)) {
      return static_cast<int64_t>(rank);
    }
  }
}

int64_t Placeholder::Number(Draw& draw) const {
  const auto from = static_cast<uint64_t>(lowest_);  // Unsigned, so that the widest range wraps.
  switch (kind_) {
    case Kind::kCounter:
      return static_cast<int64_t>(from + draw.number());
    case Kind::kRandom:
      return static_cast<int64_t>(from + draw.Below(static_cast<uint64_t>(highest_) - from + 1));
    case Kind::kZipf:
      return ZipfRank(draw);
    case Kind::kUnixS:
      return UnixMs() / 1000;
    default:
      return UnixMs();
  }
}

void Placeholder::AppendTo(Draw& draw, std::string& text) const {
  if (kind_ == Kind::kUuid) return AppendUuid(draw, text);
  if (kind_ == Kind::kTime) return AppendTime(Number(draw), text);
  const fmt::format_int digits(Number(draw));
  text.append(digits.data(), digits.size());
}

Expected<Pattern> Pattern::Parse(std::string_view text) {
  if (!internal::IsUtf8(text)) return Pattern{{}, std::string(text)};
  Pattern pattern;
  for (size_t open = 0; (open = text.find("{{", open)) != text.npos;) {
    const std::optional<std::string_view> words = WordsAt(text.substr(open));
    if (!words) {
      ++open;
      continue;
    }
    pattern.end += text.substr(0, open);
    text.remove_prefix(std::exchange(open, 0) + words->size() + 4);
    if (Trim(*words) == "braces") {
      pattern.end += "{{";
      continue;
    }
    auto placeholder = Placeholder::Parse(*words);
    if (!placeholder) return placeholder.error();
    pattern.pieces.push_back({std::exchange(pattern.end, {}), std::move(*placeholder)});
    if (Status status = pattern.CheckSize(); !status.ok()) return status;
  }
  pattern.end += text;
  return pattern;
}

Status Pattern::CheckSize() const {
  if (pieces.size() <= kMaxPlaceholders) return {};
  return Refusal("one text may have {} placeholders", FormatCount(kMaxPlaceholders));
}

void Pattern::Render(Draw& draw, std::string& text) const {
  text.clear();
  for (const Piece& piece : pieces) {
    text += piece.before;
    piece.placeholder.AppendTo(draw, text);
  }
  text += end;
}

}  // namespace flare::press
