// Logging and assertions, with fmt's format strings. Status and Endpoint can be arguments.
//
//   FLARE_LOG_INFO("listening on {}", endpoint);
//   FLARE_LOG_WARNING_EVERY_SECOND("refused {}: too many connections", peer);
//   FLARE_CHECK(fd >= 0);
//   FLARE_CHECK_LE(size, limit, "while reading {}", path);
//
// Lines go to glog. A message is always one line: its control characters are escaped, so text from
// a peer cannot forge another. Logging never suspends a fiber, and leaves errno as it was.
// Under flare::Start it never waits for a file or a pipe either, and nor does glog's own LOG().
// There, a line that is logged in a trace also ends with " trace_id=" and its id.
#pragma once

#include "flare/base/internal/log/logging.h"  // IWYU pragma: export

#define FLARE_LOG_INFO(...) FLARE_INTERNAL_LOG(kInfo, __VA_ARGS__)
#define FLARE_LOG_WARNING(...) FLARE_INTERNAL_LOG(kWarning, __VA_ARGS__)
#define FLARE_LOG_ERROR(...) FLARE_INTERNAL_LOG(kError, __VA_ARGS__)
// Ends the process, with a stack trace.
#define FLARE_LOG_FATAL(...) ::flare::internal::LogFatal({__FILE__, __LINE__}, __VA_ARGS__)

// These limit each call site. They evaluate their arguments only when they log.
#define FLARE_LOG_INFO_ONCE(...) FLARE_INTERNAL_LOG_LIMITED(Once, kInfo, __VA_ARGS__)
#define FLARE_LOG_WARNING_ONCE(...) FLARE_INTERNAL_LOG_LIMITED(Once, kWarning, __VA_ARGS__)
#define FLARE_LOG_ERROR_ONCE(...) FLARE_INTERNAL_LOG_LIMITED(Once, kError, __VA_ARGS__)
#define FLARE_LOG_INFO_EVERY_SECOND(...) FLARE_INTERNAL_LOG_LIMITED(EverySecond, kInfo, __VA_ARGS__)
#define FLARE_LOG_WARNING_EVERY_SECOND(...) \
  FLARE_INTERNAL_LOG_LIMITED(EverySecond, kWarning, __VA_ARGS__)
#define FLARE_LOG_ERROR_EVERY_SECOND(...) \
  FLARE_INTERNAL_LOG_LIMITED(EverySecond, kError, __VA_ARGS__)

// Ends the process unless `condition` holds, in every build. A message may follow.
#define FLARE_CHECK(condition, ...)                                                              \
  do {                                                                                           \
    if (!(condition)) [[unlikely]]                                                               \
      ::flare::internal::FailCheck({__FILE__, __LINE__}, #condition __VA_OPT__(, ) __VA_ARGS__); \
  } while (false)

// These also print both sides. Integers compare by value, whatever their signedness.
#define FLARE_CHECK_EQ(a, b, ...) FLARE_INTERNAL_CHECK_OP(==, a, b, __VA_ARGS__)
#define FLARE_CHECK_NE(a, b, ...) FLARE_INTERNAL_CHECK_OP(!=, a, b, __VA_ARGS__)
#define FLARE_CHECK_LT(a, b, ...) FLARE_INTERNAL_CHECK_OP(<, a, b, __VA_ARGS__)
#define FLARE_CHECK_LE(a, b, ...) FLARE_INTERNAL_CHECK_OP(<=, a, b, __VA_ARGS__)
#define FLARE_CHECK_GT(a, b, ...) FLARE_INTERNAL_CHECK_OP(>, a, b, __VA_ARGS__)
#define FLARE_CHECK_GE(a, b, ...) FLARE_INTERNAL_CHECK_OP(>=, a, b, __VA_ARGS__)

// Like FLARE_CHECK, but with NDEBUG it is compiled and never evaluated.
#ifdef NDEBUG
#define FLARE_DCHECK(condition, ...) FLARE_CHECK(true || (condition), __VA_ARGS__)
#else
#define FLARE_DCHECK(condition, ...) FLARE_CHECK(condition, __VA_ARGS__)
#endif
