#include "flare/base/logging.h"

#include <gtest/gtest.h>

#include <cerrno>
#include <string>

#include "flare/base/chrono.h"
#include "flare/base/endpoint.h"
#include "flare/base/status.h"

namespace flare {
namespace {

// glog writes to stderr until it is initialised.
template <class F>
std::string LoggedBy(F function) {
  testing::internal::CaptureStderr();
  function();
  return testing::internal::GetCapturedStderr();
}

TEST(Logging, FormatsItsArgumentsAndNamesTheCallSite) {
  const std::string log = LoggedBy(
      [] { FLARE_LOG_WARNING("{} from {}", Status(3, "no"), EndpointFromIpv4("1.2.3.4", 5)); });
  EXPECT_TRUE(log.ends_with("] error 3: no from 1.2.3.4:5\n")) << log;
  EXPECT_NE(log.find("logging_test.cc:"), std::string::npos) << log;
}

TEST(Logging, TextCannotForgeALine) {
  const std::string log =
      LoggedBy([] { FLARE_LOG_ERROR("{}", std::string("a\nE0101 b\r\x1b[2J\0\x7f", 16)); });
  EXPECT_TRUE(log.ends_with("] a\\nE0101 b\\r\\x1b[2J\\x00\\x7f\n")) << log;
}

TEST(Logging, LeavesErrnoAlone) {
  errno = EDOM;
  FLARE_LOG_INFO("errno is {}", EDOM);
  EXPECT_EQ(errno, EDOM);
}

TEST(Logging, LimitsEachCallSiteAndSkipsItsArguments) {
  int once = 0;
  int every_second = 0;
  const SteadyTime start = ReadSteadyClock();
  for (int i = 0; i < 100; ++i) {
    FLARE_LOG_INFO_ONCE("{}", ++once);
    FLARE_LOG_INFO_EVERY_SECOND("{}", ++every_second);
  }
  EXPECT_EQ(once, 1);
  EXPECT_GE(every_second, 1);
  EXPECT_LE(every_second, 1 + (ReadSteadyClock() - start) / std::chrono::seconds(1));
}

TEST(Check, EvaluatesOperandsOnceAndTheMessageNeverWhenItHolds) {
  int evaluations = 0;
  FLARE_CHECK(++evaluations == 1, "{}", ++evaluations);
  FLARE_CHECK_EQ(++evaluations, 2, "{}", ++evaluations);
  FLARE_CHECK_LT(-1, 0U);
  EXPECT_EQ(evaluations, 2);
}

TEST(CheckDeathTest, SaysWhatFailed) {
  enum class Colour { kRed, kBlue };
  const int two = 2;
  EXPECT_DEATH(FLARE_CHECK(two == 3), "Check failed: two == 3");
  EXPECT_DEATH(FLARE_CHECK_GT(two, 5, "in {}", "here"), "two > 5 \\(2 vs. 5\\): in here");
  EXPECT_DEATH(FLARE_CHECK_EQ(Colour::kRed, Colour::kBlue), "\\(0 vs. 1\\)");
  EXPECT_DEATH(FLARE_LOG_FATAL("giving up after {}", two), "giving up after 2");
}

}  // namespace
}  // namespace flare
