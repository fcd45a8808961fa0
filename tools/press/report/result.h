// What follows from a Result's books, and its saved form.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "tools/press/report/histogram.h"
#include "tools/press/report/result.pb.h"
#include "tools/press/text.h"

namespace flare::press {

inline constexpr uint32_t kFormatVersion = 1;

// Above this share of its CPUs, calls queue inside a process.
inline constexpr double kBusyPercent = 85;

inline double ToMicros(Nanoseconds duration) { return static_cast<double>(duration.count()) / 1e3; }

inline double ToSeconds(Nanoseconds duration) {
  return std::chrono::duration<double>(duration).count();
}
inline Nanoseconds FromSeconds(double s) {
  return std::chrono::round<Nanoseconds>(std::chrono::duration<double>(s));
}

inline std::optional<double> OnlyIf(bool known, double value) {
  return known ? std::optional(value) : std::nullopt;
}

Latency Summarize(const Histogram& histogram);
SavedHistogram Save(const Histogram& histogram);
Histogram Restore(const SavedHistogram& saved);

// Given the counts, times, usage and histograms, fills in the rest: the total, the rate, the
// percentiles, and the warnings that press itself may have shaped the figures. It does the same for
// the methods and the stages.
void Conclude(Result& result);

// Without the bulky parts: a step of a search or a sweep.
Result Abridged(Result result);

// The share of calls that failed or did not finish.
double ErrorPercent(const Result& result);

std::optional<double> CpuPerCallUs(const Result& result, const Usage& usage);

// The figures of each method, which for a sole one are the run's. A file from a press that kept
// none has none.
std::vector<const Result*> MethodsOf(const Result& result);
std::vector<std::string> MethodNames(const Result& result);

// Whether no limit broke, and some call succeeded, in the run and in every step of its sweeps; or,
// after a search, whether it found a capacity.
bool Passed(const Result& result);

std::string ToJson(const Result& result);

// Refuses a newer format, and a result that is incomplete or does not add up.
Expected<Result> FromJson(std::string_view json);
Expected<Result> LoadResult(const std::string& path);

}  // namespace flare::press
