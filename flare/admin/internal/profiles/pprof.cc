#include <cerrno>
#include <chrono>
#include <map>
#include <string>
#include <utility>

#include "flare/admin/internal/profiles/pprof.pb.h"
#include "flare/admin/internal/profiles/report.h"
#include "flare/base/buffer.h"
#include "flare/base/internal/text.h"
#include "flare/rpc/internal/call/compression.h"

namespace flare::internal {
namespace {

class PprofWriter {
 public:
  explicit PprofWriter(const ProfileReport& report) {
    String("");
    AddMapping();
    *profile_.add_types() = Type(report.units.count_type, "count");
    *profile_.add_types() = Type(report.units.amount_type, report.units.unit);
    *profile_.mutable_period_type() = profile_.types(1);
    profile_.set_period(report.period);
    const Duration now = std::chrono::system_clock::now().time_since_epoch();
    profile_.set_start_ns((now - report.length).count());
    profile_.set_length_ns(report.length.count());
    for (const ProfileReport::Sample& sample : report.samples) AddSample(sample, report);
  }

  std::string Serialize() const { return profile_.SerializeAsString(); }

 private:
  static constexpr uint64_t kMapping = 1;

  // It claims to have all that pprof would otherwise look for in the binary.
  void AddMapping() {
    auto& mapping = *profile_.add_mappings();
    mapping.set_id(kMapping);
    mapping.set_file(String(ToPrintable(program_invocation_short_name)));
    mapping.set_has_functions(true);
    mapping.set_has_files(true);
    mapping.set_has_lines(true);
    mapping.set_has_inlined_frames(true);
  }

  void AddSample(const ProfileReport::Sample& sample, const ProfileReport& report) {
    auto& row = *profile_.add_samples();
    row.add_values(sample.weight.count);
    row.add_values(sample.weight.amount);
    for (const uint32_t frame : sample.stack) row.add_locations(Location(report.frames[frame]));
    for (const auto& [key, value] : {std::pair("state", sample.state), {"method", sample.origin}}) {
      if (value.empty()) continue;
      row.add_locations(Location({"[" + value + "]"}));
      auto& label = *row.add_labels();
      label.set_key(String(key));
      label.set_value(String(value));
    }
  }

  pprof::Profile::Type Type(std::string_view name, std::string_view unit) {
    pprof::Profile::Type type;
    type.set_name(String(name));
    type.set_unit(String(unit));
    return type;
  }

  uint64_t Location(const Frame& frame) {
    const auto [entry, added] = locations_.try_emplace(frame, locations_.size() + 1);
    if (!added) return entry->second;
    auto& location = *profile_.add_locations();
    location.set_id(entry->second);
    location.set_mapping(kMapping);
    auto& line = *location.add_lines();
    line.set_function(Function(String(frame.function), String(frame.file)));
    line.set_line(frame.line);
    return entry->second;
  }

  uint64_t Function(int64_t name, int64_t file) {
    const auto [entry, added] = functions_.try_emplace({name, file}, functions_.size() + 1);
    if (!added) return entry->second;
    auto& function = *profile_.add_functions();
    function.set_id(entry->second);
    function.set_name(name);
    function.set_file(file);
    return entry->second;
  }

  int64_t String(std::string_view text) {
    const auto [entry, added] = strings_.try_emplace(std::string(text), strings_.size());
    if (added) profile_.add_strings(entry->first);
    return entry->second;
  }

  pprof::Profile profile_;
  std::map<Frame, uint64_t> locations_;
  std::map<std::pair<int64_t, int64_t>, uint64_t> functions_;
  std::map<std::string, int64_t> strings_;
};

}  // namespace

std::string ToPprof(const ProfileReport& report) {
  const NoncontiguousBuffer plain = CreateBufferSlow(PprofWriter(report).Serialize());
  return FlattenSlow(Compress(rpc::COMPRESSION_ALGORITHM_GZIP, plain));
}

}  // namespace flare::internal
