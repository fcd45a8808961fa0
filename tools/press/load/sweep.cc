#include "tools/press/load/sweep.h"

#include <algorithm>
#include <cmath>
#include <string>

#include "tools/press/report/result.h"
#include "tools/press/text.h"
#include "tools/press/units.h"

namespace flare::press {
namespace {

struct Dimension {
  std::string_view name;
  std::optional<double> (*parse)(std::string_view);
  uint32_t highest;
  std::string_view usual_values;
};

constexpr Dimension kDimensions[] = {
    {"connections", ParseNumber, kMaxConnections, "1,3,10,30,100,300,1000"},
    {"pending", ParseNumber, kMaxPending, "1,3,10,30,100,300,1000"},
    {"payload", ParseBytes, kMaxPayloadBytes, "1,10,100,1kB,10kB,100kB,1MB,10MB"},
};

Expected<Sweep> ParseSweep(std::string_view text) {
  const size_t equals = text.find('=');
  const std::string_view name = Trim(text.substr(0, equals));
  const Dimension* dimension = std::ranges::find(kDimensions, name, &Dimension::name);
  if (dimension == std::end(kDimensions)) {
    return Refusal("--sweep: cannot sweep \"{}\"; choose connections, pending or payload", name);
  }
  Sweep sweep;
  sweep.set_over(std::string(name));
  for (const std::string& value_text :
       ListItems(equals == text.npos ? dimension->usual_values : text.substr(equals + 1))) {
    const double value = dimension->parse(value_text).value_or(0);
    if (value < 1 || value > dimension->highest || value != std::floor(value)) {
      return Refusal("--sweep: {} takes whole numbers from 1 to {}, not \"{}\"", name,
                     FormatCount(dimension->highest), value_text);
    }
    sweep.add_values(value);
  }
  if (sweep.values().empty()) return Refusal("--sweep: no values follow \"{}\"", text);
  return sweep;
}

Settings Varied(Settings settings, const std::string& over, uint32_t value) {
  if (over == "connections") {
    settings.set_connections(value);
    // A connection without a call in flight would only be idle. Plain HTTP opens one for each.
    const bool multiplexed = !settings.server_addr().starts_with("http://") &&
                             !settings.server_addr().starts_with("https://");
    settings.set_max_pending(multiplexed ? std::max(settings.max_pending(), value) : value);
  } else if (over == "pending") {
    settings.set_max_pending(value);
  } else if (settings.has_body_size()) {
    settings.set_body_size(value);
  } else {
    settings.set_attachment_size(value);
  }
  return settings;
}

}  // namespace

Expected<std::vector<Sweep>> ParseSweeps(std::string_view list) {
  std::vector<std::string> texts;
  for (const std::string& piece : ListItems(list)) {
    const bool is_value = piece[0] < 'A' && !texts.empty();
    if (is_value) {
      texts.back() += "," + piece;
    } else {
      texts.push_back(piece);
    }
  }
  std::vector<Sweep> sweeps;
  for (const std::string& text : texts) {
    const auto sweep = ParseSweep(text);
    if (!sweep) return sweep.error();
    sweeps.push_back(*sweep);
  }
  return sweeps;
}

Result RunSweeps(const Settings& base, const std::vector<Sweep>& sweeps, const Trial& trial) {
  Result last;
  google::protobuf::RepeatedPtrField<Sweep> done;
  for (const Sweep& planned : sweeps) {
    if (last.interrupted()) break;
    Sweep& sweep = *done.Add();
    sweep.set_over(planned.over());
    for (const double value : planned.values()) {
      if (last.interrupted()) break;
      last = trial(Varied(base, planned.over(), static_cast<uint32_t>(value)));
      sweep.add_values(value);
      *sweep.add_steps() = Abridged(last);
    }
  }
  *last.mutable_sweeps() = std::move(done);
  return last;
}

}  // namespace flare::press
