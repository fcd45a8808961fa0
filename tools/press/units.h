// Quantities, to and from the way that people write them.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace flare::press {

std::string FormatCount(double count);      // 1,234,567
std::string FormatRate(double per_second);  // 1,234/s, 12.5/s
std::string FormatMicros(double us);        // 41.2 us, 1.25 ms, 3.00 s
std::string FormatBytes(double bytes);      // 16 B, 1.50 MB
std::string FormatPercent(double percent);  // 70.0%, 0.0125%

// Each takes the whole text, and gives a finite number that is not negative, or nothing.
std::optional<double> ParseNumber(std::string_view text);   // 1500, 1.5k, 2M
std::optional<double> ParseMicros(std::string_view text);   // 250us, 10ms, 1s
std::optional<double> ParseBytes(std::string_view text);    // 100, 10MB, 64KiB
std::optional<double> ParsePercent(std::string_view text);  // 0.1%, 0
std::optional<double> ParseWeight(std::string_view text);   // As a number, up to a trillion

// These take a sign, and no unit.
std::optional<double> ParseSignedNumber(std::string_view text);
std::optional<int64_t> ParseInteger(std::string_view text);

}  // namespace flare::press
