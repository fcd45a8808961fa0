// Text in which {{counter}}, {{uuid}} and the like stand for values that differ from call to call.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "flare/base/internal/hash.h"
#include "tools/press/text.h"

namespace flare::press {

// The random numbers of one request. They depend on its key and its number alone, so a seed gives
// the same requests however the calls are spread over fibers.
class Draw {
 public:
  Draw() = default;
  Draw(uint64_t key, uint64_t number)
      : number_(number), state_(internal::MixBits(internal::MixBits(key) + number)) {}

  uint64_t number() const { return number_; }

  uint64_t Next() { return internal::MixBits(state_ += 0x9e3779b97f4a7c15); }  // SplitMix64.
  // A bound of 0 stands for 2^64.
  uint64_t Below(uint64_t bound) {
    return bound == 0 ? Next() : static_cast<uint64_t>(__uint128_t{Next()} * bound >> 64);
  }
  double Fraction() { return static_cast<double>(Next() >> 11) * 0x1p-53; }  // In [0, 1).

 private:
  uint64_t number_ = 0;
  uint64_t state_ = 0;
};

// Its text has only letters, digits and "-:.", which mean nothing in a JSON string, a header or a
// URL's path or query. So no value needs escaping, and none can break out.
class Placeholder {
 public:
  enum class Kind : uint8_t { kCounter, kRandom, kZipf, kUnixS, kUnixMs, kTime, kUuid };

  // `words` is what stands between the braces, such as "random 1 100".
  static Expected<Placeholder> Parse(std::string_view words);

  Kind kind() const { return kind_; }
  bool is_number() const { return kind_ < Kind::kTime; }
  // The range of a number. That of a counter is where it starts.
  int64_t lowest() const { return lowest_; }
  int64_t highest() const { return highest_; }
  // With its braces.
  const std::string& source() const { return source_; }

  // For kTime, the Unix time in milliseconds. kUuid has none.
  int64_t Number(Draw& draw) const;
  void AppendTo(Draw& draw, std::string& text) const;

 private:
  Placeholder() = default;
  bool ReadArguments(const std::vector<std::string_view>& arguments);
  double ZipfArea(double x) const;
  int64_t ZipfRank(Draw& draw) const;

  std::string source_;
  Kind kind_ = Kind::kCounter;
  int64_t lowest_ = 0;
  int64_t highest_ = 0;
  double exponent_ = 0.99;  // These three are for kZipf. The default is that of YCSB.
  double area_from_ = 0;
  double area_to_ = 0;
};

// A text with placeholders in it, or with none.
struct Pattern {
  struct Piece {
    std::string before;
    Placeholder placeholder;
  };

  // Refuses a name in double braces that is no placeholder's. {{braces}} stands for "{{".
  // Bytes that are not UTF-8 are no text, and have no placeholders.
  static Expected<Pattern> Parse(std::string_view text);

  // Each piece takes many times the memory of its text.
  Status CheckSize() const;

  bool varies() const { return !pieces.empty(); }
  // Replaces what `text` holds, and keeps its memory.
  void Render(Draw& draw, std::string& text) const;

  std::vector<Piece> pieces;
  std::string end;
};

}  // namespace flare::press
