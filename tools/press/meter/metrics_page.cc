#include "tools/press/meter/metrics_page.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "flare/base/internal/text.h"
#include "tools/press/text.h"

namespace flare::press {
namespace {

// Keeps every sum and ratio finite, as JSON needs. No real counter comes near.
constexpr double kLargest = 1e18;
constexpr double kFewestCpus = 1e-3;  // The least that a cgroup grants is about this.
constexpr size_t kMaxBuckets = 1000;  // A server has 20.

constexpr std::string_view kBucket = "flare_server_queue_wait_seconds_bucket";
constexpr std::pair<std::string_view, double MetricsPage::*> kFigures[] = {
    {"process_start_time_seconds", &MetricsPage::start_unix_s},
    {"process_cpu_seconds_total", &MetricsPage::cpu_s},
    {"process_resident_memory_bytes", &MetricsPage::memory_bytes},
    {"flare_usable_cpus", &MetricsPage::cpus},
    {"flare_workers", &MetricsPage::workers},
    {"flare_server_queue_wait_seconds_count", &MetricsPage::calls},
    {"flare_server_queue_wait_seconds_sum", &MetricsPage::queue_wait_s},
    {"flare_server_handler_seconds_sum", &MetricsPage::handler_s}};

// Reads the number that is the whole of `text`.
std::optional<double> ParseFigure(std::string_view text) {
  const std::optional<double> value = internal::ParseDecimal<double>(text);
  return value && *value >= 0 && *value <= kLargest ? value : std::nullopt;
}

// `labels` is like {a="1",b="2"}. A quote within a value is escaped, so it cannot be taken for the
// start of another label's.
std::string_view FindLabel(std::string_view labels, std::string_view name) {
  for (const char before : {'{', ','}) {
    const std::string opening = fmt::format("{}{}=\"", before, name);
    if (const size_t at = labels.find(opening); at != labels.npos) {
      labels.remove_prefix(at + opening.size());
      return labels.substr(0, labels.find('"'));
    }
  }
  return {};
}

// A line is `name{labels} value timestamp`, where only the name and the value must be there.
bool AddLine(std::string_view line, MetricsPage& page) {
  const std::string_view name = line.substr(0, line.find_first_of("{ \t"));
  const auto* figure =
      std::ranges::find_if(kFigures, [&](const auto& known) { return known.first == name; });
  if (figure == std::end(kFigures) && name != kBucket) return true;

  line.remove_prefix(name.size());
  const std::string_view labels = line.substr(0, line.rfind('}') + 1);
  line = Trim(line.substr(labels.size()));
  const std::optional<double> value = ParseFigure(line.substr(0, line.find_first_of(" \t")));
  if (!value) return false;
  if (FindLabel(labels, "method") == "HTTP /metrics") return true;
  if (name != kBucket) {
    page.*figure->second += *value;
  } else if (const std::string_view text = FindLabel(labels, "le"); text != "+Inf") {
    const std::optional<double> bound = ParseFigure(text);
    if (!bound) return false;
    page.waited_at_most[*bound] += *value;
  }
  return page.waited_at_most.size() <= kMaxBuckets;
}

}  // namespace

bool MetricsPage::Follows(const MetricsPage& earlier) const {
  return start_unix_s == earlier.start_unix_s && cpu_s >= earlier.cpu_s && calls >= earlier.calls;
}

Expected<MetricsPage> ParseMetricsPage(std::string_view text) {
  MetricsPage page;
  for (int number = 1; !text.empty(); ++number) {
    const size_t end = text.find('\n');
    // The format ends every line, so that a page that was cut cannot pass for one with less in it.
    if (end == text.npos && page.cpus > 0) return Refusal("it ends in the middle of a line");
    if (!AddLine(Trim(text.substr(0, end)), page)) return Refusal("line {} is malformed", number);
    text.remove_prefix(end == text.npos ? text.size() : end + 1);
  }
  if (page.cpus < kFewestCpus || page.workers < 1 || page.cpu_s == 0) {
    return Refusal("it is not a flare server's");
  }
  return page;
}

}  // namespace flare::press
