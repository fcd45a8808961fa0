// What the macros of flare/base/logging.h expand to.
#pragma once

#include <fmt/core.h>

#include <atomic>
#include <cstdint>
#include <string>
#include <type_traits>

namespace flare {

class Endpoint;
class Status;

namespace internal {

enum class Severity { kInfo, kWarning, kError, kFatal };

struct LogSite {
  const char* file;
  int line;
};

void VLog(Severity severity, LogSite site, fmt::string_view format, fmt::format_args args);

// `failed_check` is null unless a check is the cause.
[[noreturn]] void VLogFatal(LogSite site, const char* failed_check, fmt::string_view format,
                            fmt::format_args args);

std::string DescribeComparison(const char* condition, fmt::format_args sides);

// fmt 9 has only the conversion, which fmt 12 deprecates.
template <class FormatString>
fmt::string_view TextOf(const FormatString& format) {
#if FMT_VERSION >= 100000
  return format.get();
#else
  return format;
#endif
}

template <class... Args>
[[gnu::noinline]] void Log(Severity severity, LogSite site, fmt::format_string<Args...> format,
                           Args&&... args) {
  VLog(severity, site, TextOf(format), fmt::make_format_args(args...));
}

template <class... Args>
[[noreturn, gnu::cold]] void LogFatal(LogSite site, fmt::format_string<Args...> format,
                                      Args&&... args) {
  VLogFatal(site, nullptr, TextOf(format), fmt::make_format_args(args...));
}

[[noreturn, gnu::cold]] void FailCheck(LogSite site, const char* condition);

template <class... Args>
[[noreturn, gnu::cold]] void FailCheck(LogSite site, const char* condition,
                                       fmt::format_string<Args...> format, Args&&... args) {
  VLogFatal(site, condition, TextOf(format), fmt::make_format_args(args...));
}

// Something that fmt can print, for a value of any type.
template <class T>
decltype(auto) Printable(const T& value) {
  if constexpr (std::is_enum_v<T>) {
    return +static_cast<std::underlying_type_t<T>>(value);
  } else if constexpr (std::is_convertible_v<T, const void*> && std::is_pointer_v<T>) {
    return static_cast<const void*>(value);
  } else if constexpr (!std::is_pointer_v<T> && fmt::is_formattable<T>::value) {
    return value;
  } else {
    return "(unprintable)";
  }
}

// Widens an integer to a type that holds every other, so that -1 is less than 0U.
template <class T>
decltype(auto) Comparable(const T& value) {
  if constexpr (std::is_integral_v<T> && sizeof(T) <= sizeof(int64_t)) {
    return static_cast<__int128_t>(value);
  } else {
    return value;
  }
}

template <class A, class B>
[[gnu::cold]] std::string DescribeComparison(const char* condition, const A& a, const B& b) {
  const auto& left = Printable(a);
  const auto& right = Printable(b);
  return DescribeComparison(condition, fmt::make_format_args(left, right));
}

// Decides which passes through one call site log. Thread-safe.
class LogLimiter {
 public:
  bool Once();
  bool EverySecond();

 private:
  bool Admit(int64_t now_ns, int64_t then_closed_until_ns);

  std::atomic<int64_t> closed_until_ns_{0};
};

}  // namespace internal
}  // namespace flare

template <class T>
requires std::is_same_v<T, flare::Status> || std::is_same_v<T, flare::Endpoint>
struct fmt::formatter<T> {
  constexpr auto parse(fmt::format_parse_context& context) { return context.begin(); }

  template <class Context>
  auto format(const T& value, Context& context) const {
    auto out = context.out();
    for (const char c : value.ToString()) *out++ = c;
    return out;
  }
};

#define FLARE_INTERNAL_LOG(severity, ...) \
  ::flare::internal::Log(::flare::internal::Severity::severity, {__FILE__, __LINE__}, __VA_ARGS__)

#define FLARE_INTERNAL_LOG_LIMITED(rule, severity, ...)                  \
  do {                                                                   \
    static constinit ::flare::internal::LogLimiter flare_limiter;        \
    if (flare_limiter.rule()) FLARE_INTERNAL_LOG(severity, __VA_ARGS__); \
  } while (false)

#define FLARE_INTERNAL_CHECK_OP(op, a, b, ...)                                                     \
  do {                                                                                             \
    const auto& flare_a = (a);                                                                     \
    const auto& flare_b = (b);                                                                     \
    if (!(::flare::internal::Comparable(flare_a) op ::flare::internal::Comparable(flare_b)))       \
        [[unlikely]]                                                                               \
      ::flare::internal::FailCheck({__FILE__, __LINE__}, ::flare::internal::DescribeComparison(    \
                                                             #a " " #op " " #b, flare_a, flare_b)  \
                                                             .c_str() __VA_OPT__(, ) __VA_ARGS__); \
  } while (false)
