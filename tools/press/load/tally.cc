#include "tools/press/load/tally.h"

#include <algorithm>

#include "tools/press/report/result.h"

namespace flare::press {
namespace {

// A server chooses its codes and texts, so both are bounded.
constexpr size_t kMaxCauses = 32;
constexpr size_t kMaxExampleBytes = 300;

constexpr uint64_t Tally::*kCounts[] = {&Tally::ok,
                                        &Tally::failed,
                                        &Tally::unfinished,
                                        &Tally::held,
                                        &Tally::ended_in_window,
                                        &Tally::hung,
                                        &Tally::messages_sent,
                                        &Tally::messages_received};
constexpr Histogram Tally::*kHistograms[] = {&Tally::latency, &Tally::service, &Tally::lag,
                                             &Tally::first_message, &Tally::gaps};

void AddParts(const std::vector<Tally>& parts, std::vector<Tally>& sums) {
  sums.resize(std::max(sums.size(), parts.size()));
  for (size_t i = 0; i < parts.size(); ++i) sums[i].Add(parts[i]);
}

}  // namespace

void Tally::AddFailures(const std::string& cause, const std::string& example, uint64_t count) {
  const bool fits = failures.size() < kMaxCauses || failures.contains(cause);
  Failures& entry = fits ? failures[cause] : failures["other causes"];
  if (entry.count == 0) entry.example = example.substr(0, kMaxExampleBytes);
  entry.count += count;
}

void Tally::Add(const Tally& other) {
  for (const auto count : kCounts) this->*count += other.*count;
  for (const auto histogram : kHistograms) (this->*histogram).Add(other.*histogram);
  last_ok = std::max(last_ok, other.last_ok);
  for (const auto& [cause, entry] : other.failures) AddFailures(cause, entry.example, entry.count);
  AddParts(other.methods, methods);
  AddParts(other.stages, stages);
  for (const auto& [index, slice] : other.slices) {
    slices[index].calls += slice.calls;
    slices[index].errors += slice.errors;
    slices[index].sum_ns += slice.sum_ns;
  }
}

void Tally::Clear() {
  for (const auto count : kCounts) this->*count = 0;
  for (const auto histogram : kHistograms) (this->*histogram).Clear();
  last_ok = {};
  failures.clear();
  for (Tally& method : methods) method.Clear();
  for (Tally& stage : stages) {
    if (stage.latency.count() == 0) stage = Tally();  // It is over, so its memory can go.
    stage.Clear();
  }
  slices.clear();
}

void Tally::WriteTo(Result& result) const {
  result.set_ok(static_cast<double>(ok));
  result.set_failed(static_cast<double>(failed));
  result.set_unfinished(static_cast<double>(unfinished));
  result.set_ended_in_window(static_cast<double>(ended_in_window));
  if (hung > 0) result.set_hung(static_cast<double>(hung));
  for (const auto& [cause, entry] : failures) {
    Failure& failure = *result.add_failures();
    failure.set_cause(ToPrintable(cause));
    failure.set_count(static_cast<double>(entry.count));
    failure.set_example(ToPrintable(entry.example));
  }
  *result.mutable_latency_histogram() = Save(latency);
  if (messages_sent + messages_received + first_message.count() == 0) return;
  Streams& streams = *result.mutable_streams();
  streams.set_sent(static_cast<double>(messages_sent));
  streams.set_received(static_cast<double>(messages_received));
  *streams.mutable_first_histogram() = Save(first_message);
  *streams.mutable_gap_histogram() = Save(gaps);
}

Second Tally::AsSecond(double end_s, double length_s) const {
  Second second;
  second.set_end_s(end_s);
  second.set_ok(static_cast<double>(ok));
  second.set_failed(static_cast<double>(failed));
  second.set_qps(second.ok() / length_s);
  if (messages_received > 0) second.set_messages(static_cast<double>(messages_received) / length_s);
  if (latency.count() == 0) return second;
  const Latency summary = Summarize(latency);
  second.set_avg_us(summary.avg());
  second.set_p50_us(summary.p50());
  second.set_p90_us(summary.p90());
  second.set_p99_us(summary.p99());
  second.set_p999_us(summary.p999());
  second.set_max_us(summary.max());
  return second;
}

}  // namespace flare::press
