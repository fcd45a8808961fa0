// The automatic limit, in a simulation with seeded chance and no clock.
#include "flare/rpc/internal/server/admission/limit_finder.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <deque>
#include <functional>
#include <limits>
#include <queue>
#include <random>
#include <utility>
#include <vector>

namespace flare::test {
namespace {

using internal::LatencyTally;
using internal::LimitFinder;
using internal::Seconds;
using Random = std::mt19937_64;

// Times are in seconds.
constexpr double kForever = std::numeric_limits<double>::infinity();
constexpr double kPause = 0.3;
constexpr double kCancelTime = 0.002;
constexpr int kSeeds = 5;

double Chance(Random& random) { return (static_cast<double>(random() >> 11) + 0.5) * 0x1p-53; }

// Each of these has a mean of 1.
using Shape = double (*)(Random&);
double Constant(Random&) { return 1; }
double Uniform(Random& random) { return 0.5 + Chance(random); }
double Exponential(Random& random) { return -std::log(Chance(random)); }
double LogNormal(Random& random) {  // Its p99 is 16 times its median.
  constexpr double kSigma = 1.2;
  const double radius = std::sqrt(2 * Exponential(random));
  return std::exp(kSigma * radius * std::cos(2 * M_PI * Chance(random)) - kSigma * kSigma / 2);
}
constexpr Shape kShapes[] = {Constant, Uniform, Exponential, LogNormal};

using Curve = std::function<double(double now)>;
Curve Always(double value) {
  return [=](double) { return value; };
}
Curve Step(double before, double at, double after) {
  return [=](double now) { return now < at ? before : after; };
}

// A method whose calls each hold one of some connections for a while, and its callers.
struct World {
  Curve rate = Always(0);    // Of calls that come by chance, whatever becomes of the others.
  int burst = 0;             // Calls that come at the start.
  bool closed_loop = false;  // Each call that ends brings another.
  double timeout = kForever;

  size_t connections = SIZE_MAX;
  Curve service = Always(0.02);  // The mean.
  Shape shape = Constant;
  double bypassing = 0;  // The share of calls that need no connection, and take `bypass`.
  double bypass = 0.001;
  bool gives_up = false;  // A handler returns at its deadline, and the work goes on without it.
  bool cancels = false;   // With that, the work ends too, as a database's statement does.
  double pause_at =
      kForever;  // From then on the host does nothing for kPause, and calls keep coming.
};

// What became of the calls over some time.
struct Outcome {
  double goodput = 0;
  int refused = 0;
  double p99 = 0;  // Of those that ended.
};

class Simulation {
 public:
  Simulation(World world, int seed) : world_(std::move(world)), random_(seed) {
    for (int i = 0; i < world_.burst; ++i) Arrive();
    ScheduleArrival(0);
  }

  Outcome RunUntil(double end) {
    const double length = end - now_;
    outcome_ = {};
    latencies_.clear();
    while (!events_.empty() && events_.top().at < end) {
      const Event event = events_.top();
      events_.pop();
      now_ = event.at < world_.pause_at ? event.at : std::max(event.at, world_.pause_at + kPause);
      Handle(event);
    }
    now_ = end;
    std::sort(latencies_.begin(), latencies_.end());
    if (!latencies_.empty()) outcome_.p99 = latencies_[latencies_.size() * 99 / 100];
    outcome_.goodput /= length;
    return outcome_;
  }

  size_t in_flight() const { return in_flight_; }
  bool limited() const { return finder_.limit().has_value(); }

 private:
  enum class Kind { kArrival, kConnectionFree, kEnd };
  struct Event {
    bool operator<(const Event& other) const { return at > other.at; }
    double at;
    Kind kind;
    size_t call = 0;
  };

  void Handle(const Event& event) {
    switch (event.kind) {
      case Kind::kArrival:
        Arrive();
        return ScheduleArrival(event.at);
      case Kind::kConnectionFree:
        --busy_;
        Serve();
        return End(event.call);
      case Kind::kEnd:
        return End(event.call);
    }
  }

  void ScheduleArrival(double after) {
    const double rate = world_.rate(after);
    if (rate > 0) events_.push({after + Exponential(random_) / rate, Kind::kArrival});
  }

  void Arrive() {
    if (Seconds(now_ - period_start_) >= LimitFinder::kPeriod) EndPeriod();
    if (in_flight_ >= finder_.limit().value_or(SIZE_MAX)) {
      period_.refused = true;
      ++outcome_.refused;
      return;
    }
    ++in_flight_;
    const size_t call = arrived_.size();
    arrived_.push_back(now_);
    if (world_.gives_up) events_.push({now_ + world_.timeout, Kind::kEnd, call});
    if (Chance(random_) < world_.bypassing) {
      return events_.push({now_ + world_.bypass, Kind::kEnd, call});
    }
    waiting_.push_back(call);
    Serve();
  }

  void Serve() {
    while (world_.cancels && !waiting_.empty() && DeadlineOf(waiting_.front()) <= now_) {
      waiting_.pop_front();
    }
    if (waiting_.empty() || busy_ == world_.connections) return;
    ++busy_;
    double end = now_ + world_.service(now_) * world_.shape(random_);
    if (world_.cancels) end = std::min(end, DeadlineOf(waiting_.front()) + kCancelTime);
    events_.push({end, Kind::kConnectionFree, waiting_.front()});
    waiting_.pop_front();
  }

  // In the past, once it has ended.
  double DeadlineOf(size_t call) const {
    return arrived_[call] == kForever ? 0 : arrived_[call] + world_.timeout;
  }

  void End(size_t call) {
    const double arrived = std::exchange(arrived_[call], kForever);
    if (arrived == kForever) return;
    --in_flight_;
    latencies_.push_back(now_ - arrived);
    const auto latency = std::chrono::duration_cast<internal::Duration>(Seconds(now_ - arrived));
    period_.latencies.Add(LatencyTally::BucketOf(latency), 1);
    if (now_ >= arrived + world_.timeout) {
      ++period_.late;
    } else {
      ++outcome_.goodput;
    }
    if (world_.closed_loop) Arrive();
  }

  void EndPeriod() {
    period_.length = Seconds(now_ - std::exchange(period_start_, now_));
    period_.timeout = std::min(Seconds(world_.timeout), Seconds::max());
    period_.in_flight = in_flight_;
    finder_.Observe(std::exchange(period_, {}));
  }

  const World world_;
  Random random_;
  LimitFinder finder_{{.queueing_delay = Seconds(0.1), .persistence = Seconds(1)}};
  double now_ = 0;
  std::priority_queue<Event> events_;
  std::vector<double> arrived_;  // For each call; kForever once it has ended.
  std::deque<size_t> waiting_;
  size_t busy_ = 0;
  size_t in_flight_ = 0;
  LimitFinder::Period period_;
  double period_start_ = 0;
  Outcome outcome_;
  std::vector<double> latencies_;
};

// Runs `check` with each shape of service times and each seed.
void Try(World world, const std::function<void(Simulation&)>& check) {
  for (size_t shape = 0; shape < std::size(kShapes); ++shape) {
    world.shape = kShapes[shape];
    for (int seed = 1; seed <= kSeeds; ++seed) {
      SCOPED_TRACE(testing::Message() << "shape " << shape << ", seed " << seed << ", timeout "
                                      << world.timeout << ", rate " << world.rate(0));
      Simulation simulation(world, seed);
      check(simulation);
    }
  }
}

void ExpectServedInFull(const World& world, double seconds) {
  Try(world, [&](Simulation& run) { EXPECT_EQ(run.RunUntil(seconds).refused, 0); });
}

// Eight connections and 20 ms.
constexpr double kCapacity = 400;
World Pool(Curve rate, double timeout) {
  return {.rate = std::move(rate), .timeout = timeout, .connections = 8};
}

TEST(LatencyTally, GivesTheMedianToWithinAnEighth) {
  for (internal::Duration median(1'100'000); median.count() < 500'000'000'000;
       median += median / 7) {
    LatencyTally tally;
    for (const auto latency : {median / 50, median, median * 1000}) {
      tally.Add(LatencyTally::BucketOf(latency), 10);
    }
    EXPECT_NEAR(Seconds(tally.Median()) / median, 1, 0.125) << median.count();
  }
}

TEST(LimitFinder, KeepsAnOverloadedPoolBusyAndItsQueueShort) {
  for (const double timeout : {1.0, 30.0, kForever}) {
    for (const double times : {2, 10}) {
      Try(Pool(Always(times * kCapacity), timeout), [&](Simulation& run) {
        // Where a deadline allows it, a second's calls are let in, and must be served first.
        run.RunUntil(6);
        EXPECT_GT(run.RunUntil(30).goodput, 0.9 * kCapacity);
        const Outcome outcome = run.RunUntil(50);
        EXPECT_GT(outcome.goodput, 0.9 * kCapacity);
        EXPECT_LT(outcome.p99, 0.6);
      });
    }
  }
}

TEST(LimitFinder, NoticesOverloadThatFollowsNormalLoad) {
  Try(Pool(Step(0.7 * kCapacity, 10, 3 * kCapacity), 1), [](Simulation& run) {
    EXPECT_EQ(run.RunUntil(10).refused, 0);
    EXPECT_GT(run.RunUntil(20).goodput, 0.85 * kCapacity);
  });
}

TEST(LimitFinder, NoticesMildOverload) {
  for (const double timeout : {1.0, kForever}) {
    Try(Pool(Always(1.15 * kCapacity), timeout), [](Simulation& run) {
      run.RunUntil(60);
      const Outcome outcome = run.RunUntil(90);
      EXPECT_GT(outcome.goodput, 0.9 * kCapacity);
      EXPECT_LT(outcome.p99, 4);
    });
  }
}

TEST(LimitFinder, ServesNormallyWithinTwoSecondsOfTheEnd) {
  for (const double timeout : {1.0, kForever}) {
    Try(Pool(Step(10 * kCapacity, 8, 0.5 * kCapacity), timeout), [](Simulation& run) {
      run.RunUntil(10);
      EXPECT_FALSE(run.limited());
      EXPECT_EQ(run.RunUntil(15).refused, 0);
    });
  }
}

TEST(LimitFinder, LeavesASlowMethodEnoughCallsToFillItsBottleneck) {
  World world{.rate = Always(600), .timeout = 20, .connections = 300, .service = Always(1)};
  Try(world, [](Simulation& run) {
    run.RunUntil(40);
    EXPECT_GT(run.RunUntil(70).goodput, 0.9 * 300);
    EXPECT_TRUE(run.limited());
  });
}

TEST(LimitFinder, HelpsHandlersThatGiveUpAtTheirDeadline) {
  for (const double timeout : {0.25, 1.0}) {
    for (const double times : {2, 10}) {
      World world = Pool(Always(times * kCapacity), timeout);
      world.gives_up = true;
      Try(world, [&](Simulation& run) {
        run.RunUntil(10);
        EXPECT_GT(run.RunUntil(20).goodput, 0.9 * kCapacity);
      });
    }
  }
}

// Its connections are slow to open, so not even its first calls are in time.
TEST(LimitFinder, HelpsAServerThatStartsIntoOverload) {
  for (const double times : {2, 10}) {
    World world = Pool(Always(times * kCapacity), 0.2);
    world.service = Step(0.5, 0.1, 0.02);
    world.gives_up = world.cancels = true;
    Try(world, [](Simulation& run) {
      run.RunUntil(3);
      EXPECT_GT(run.RunUntil(8).goodput, 0.85 * kCapacity);
    });
  }
}

// The pause hides how the queue began, and leaves the dependency with work that nobody waits for.
TEST(LimitFinder, RecoversSoonFromAnOverloadThatBeginsWithAPause) {
  for (const double after : {0.05, 0.15, 0.3, 0.5}) {
    World world = Pool(Step(0.5 * kCapacity, 2, 2 * kCapacity), 1);
    world.gives_up = true;
    world.pause_at = 2 + after;
    Try(world, [&](Simulation& run) {
      run.RunUntil(2);
      EXPECT_GT(run.RunUntil(12).goodput, 0.65 * kCapacity) << after;
    });
  }
}

TEST(LimitFinder, ServesInFullAfterAPauseThatMadeCallsLate) {
  ExpectServedInFull(
      {.rate = Always(1000), .timeout = 0.25, .service = Always(0.03), .pause_at = 2}, 10);
}

TEST(LimitFinder, LeavesRoomForTheLongCallsOfAnOverloadedMethod) {
  World world = Pool(Step(0.5 * kCapacity, 30, 3 * kCapacity), 40);
  world.bypassing = 0.1;
  world.bypass = 30;
  Try(world, [](Simulation& run) {
    run.RunUntil(30);
    EXPECT_GT(run.RunUntil(60).goodput, 0.9 * kCapacity);
    EXPECT_TRUE(run.limited());
  });
}

TEST(LimitFinder, FollowsACapacityThatChanges) {
  for (const double after : {0.1, 0.005}) {
    World world = Pool(Always(3000), 1);
    world.service = Step(0.02, 8, after);
    Try(world, [&](Simulation& run) {
      run.RunUntil(15);
      EXPECT_GT(run.RunUntil(35).goodput, 0.85 * 8 / after);
    });
  }
}

TEST(LimitFinder, StopsTheCallsOfAHungDependencyAndTriesItAgain) {
  World world{.rate = Always(1000), .timeout = 0.5};
  world.service = [](double now) { return now > 2 && now < 20 ? 1e6 : 0.02; };
  Try(world, [](Simulation& run) {
    run.RunUntil(20);
    EXPECT_LT(run.in_flight(), 2500);
    run.RunUntil(25);
    EXPECT_EQ(run.RunUntil(30).refused, 0);
  });
}

TEST(LimitFinder, ServesASlowMethodInFullAsSoonAsOneCallGetsThroughAfterAHang) {
  World world{.rate = Always(300), .timeout = 0.5};
  world.service = [](double now) { return now > 2 && now < 15 ? 1e6 : 0.2; };
  Try(world, [](Simulation& run) {
    EXPECT_GT(run.RunUntil(15).refused, 0);
    run.RunUntil(17.5);
    EXPECT_EQ(run.RunUntil(22).refused, 0);
  });
}

TEST(LimitFinder, ServesCallsThatAreReleasedTogetherAtEachTick) {
  for (const double tick : {0.5, 2.0}) {
    for (int eighths = 0; eighths != 8; ++eighths) {
      const double phase = eighths / 8.0;
      World world{.rate = Always(500), .timeout = 2.5 * tick};
      Random random(1);
      world.service = [=](double now) mutable {
        return tick - std::fmod(now + phase * tick, tick) + 0.1 * Exponential(random);
      };
      for (int seed = 1; seed <= kSeeds; ++seed) {
        EXPECT_EQ(Simulation(world, seed).RunUntil(10).refused, 0) << tick << " " << phase;
      }
    }
  }
}

TEST(LimitFinder, ServesASteepSurgeThatIsFarFromItsDeadline) {
  ExpectServedInFull(Pool(Step(2 * kCapacity, 2, 100), 30), 10);
}

TEST(LimitFinder, ServesLongPolls) {
  for (const double rate : {10, 300}) {
    for (const double quick : {0.0, 0.1, 0.5, 0.9}) {
      ExpectServedInFull({.rate = Always(rate), .service = Always(30), .bypassing = quick}, 100);
    }
  }
}

TEST(LimitFinder, ServesSlowCallsWhoseNumberGrows) {
  ExpectServedInFull({.rate = Step(50, 20, 1000), .service = Always(3)}, 40);
  ExpectServedInFull({.rate = [](double now) { return 10 + 40 * now; }, .service = Always(3)}, 40);
}

TEST(LimitFinder, ServesADependencyThatTurnsSlowAndKeepsUp) {
  for (const double rate : {30, 2000}) {
    for (const double before : {0.001, 0.01, 0.05}) {
      for (const double timeout : {before * 2000, kForever}) {
        ExpectServedInFull(
            {.rate = Always(rate), .timeout = timeout, .service = Step(before, 2, 100 * before)},
            15);
      }
    }
  }
}

TEST(LimitFinder, ServesADependencyThatSlowsBitByBit) {
  const auto service = [](double now) { return std::min(0.01 + now / 10, 1.0); };
  ExpectServedInFull({.rate = Always(1000), .timeout = 20, .service = service}, 15);
}

TEST(LimitFinder, ServesABurstAndTheCallsBehindIt) {
  for (const double timeout : {30.0, kForever}) {
    World world = Pool(Always(0.5 * kCapacity), timeout);
    world.burst = 4500;
    ExpectServedInFull(world, 30);
  }
}

TEST(LimitFinder, ServesAClosedLoop) {
  World world = Pool(Always(0), 10);
  world.burst = 1000;
  world.closed_loop = true;
  ExpectServedInFull(world, 30);
}

TEST(LimitFinder, ServesAPoolThatIsNearlyFull) {
  ExpectServedInFull(Pool(Always(0.8 * kCapacity), 2), 100);
}

TEST(LimitFinder, ServesAMethodSomeOfWhoseCallsAreAlwaysLate) {
  for (const double quick : {0.2, 0.4}) {
    ExpectServedInFull(
        {.rate = Always(500), .timeout = 1, .service = Always(3), .bypassing = quick}, 30);
  }
}

}  // namespace
}  // namespace flare::test
