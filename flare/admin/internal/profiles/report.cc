#include "flare/admin/internal/profiles/report.h"

#include <map>
#include <utility>

#include "flare/base/internal/text.h"

namespace flare::internal {

ProfileReport::ProfileReport(const Profile& profile, ProfileUnits its_units)
    : units(its_units), length(profile.length), period(profile.period) {
  std::vector<uintptr_t> addresses;
  for (const auto& [stack, weight] : profile.stacks()) {
    addresses.insert(addresses.end(), stack.addresses.begin(), stack.addresses.end());
  }
  const Symbols symbols(addresses);

  std::map<Frame, uint32_t> places;
  const auto place_of = [&](const Frame& frame) {
    const auto [entry, added] = places.try_emplace(frame, frames.size());
    if (added) {
      frames.push_back(
          {ToPrintable(frame.function), ToPrintable(frame.file), frame.line, frame.own});
    }
    return entry->second;
  };
  for (const auto& [stack, weight] : profile.stacks()) {
    Sample sample{ToPrintable(stack.origin), stack.state, {}, weight};
    for (const Frame& frame : symbols.FramesOf(stack.addresses)) {
      sample.stack.push_back(place_of(frame));
    }
    if (sample.stack.empty()) sample.stack.push_back(place_of({"(stack unknown)"}));
    samples.push_back(std::move(sample));
  }
}

}  // namespace flare::internal
