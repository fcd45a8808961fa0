#include "flare/rpc/internal/call/call_metrics.h"

#include <gtest/gtest.h>

#include <chrono>
#include <cmath>

namespace flare::test {
namespace {

using internal::BucketOf;
using internal::Duration;
using internal::kLatencyBounds;

TEST(CallMetrics, CountsATimeUnderTheFirstBoundThatIsNotBelowIt) {
  for (size_t i = 0; i < kLatencyBounds.size(); ++i) {
    const Duration bound(std::llround(kLatencyBounds[i] * 1e9));
    EXPECT_EQ(BucketOf(bound), i);
    EXPECT_EQ(BucketOf(bound + Duration(1)), i + 1);
  }
  for (Duration time(7); time < std::chrono::hours(1); time += time / 7) {
    EXPECT_EQ(BucketOf(time),
              BucketOf(std::chrono::duration<double>(time).count(), kLatencyBounds));
  }
  EXPECT_EQ(BucketOf(Duration(-1)), 0);
  EXPECT_EQ(BucketOf(Duration::max()), kLatencyBounds.size());
}

}  // namespace
}  // namespace flare::test
