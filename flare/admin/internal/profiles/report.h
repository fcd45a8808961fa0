// A profile with names in place of its addresses, and the forms in which it is served.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "flare/base/chrono.h"
#include "flare/fiber/internal/diagnosis/profile.h"
#include "flare/fiber/internal/diagnosis/symbols.h"

namespace flare::internal {

// What a kind of profile measures. All but the title are pprof's words.
struct ProfileUnits {
  bool in_bytes() const { return unit == "bytes"; }

  std::string_view title;
  std::string_view count_type;
  std::string_view amount_type;
  std::string_view unit;
};

struct ProfileReport {
  struct Sample {
    std::string origin;  // These two are as in Profile::Stack.
    std::string state;
    std::vector<uint32_t> stack;  // Places in `frames`, innermost first. Never empty.
    Profile::Weight weight;
  };

  // Reads the program's files, as Symbols does. Every string that it has is printable.
  ProfileReport(const Profile& profile, ProfileUnits its_units);

  ProfileUnits units;
  Duration length;
  int64_t period;
  std::vector<Frame> frames;
  std::vector<Sample> samples;
};

// Gzipped, and complete without the program's binary. A sample's state and origin are its outermost
// frames, and its labels too.
std::string ToPprof(const ProfileReport& report);

// These two give each of the program's own functions what it spends itself or in libraries, and
// leave out the frames that lead to the program's code. The first is for a terminal, and the second
// is an inspect::FlameGraph.
std::string ToText(const ProfileReport& report);
std::string ToJson(const ProfileReport& report);

}  // namespace flare::internal
