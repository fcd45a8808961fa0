// The balancers and ejection, on a simulated clock.
#include <gtest/gtest.h>

#include <algorithm>
#include <map>
#include <random>
#include <set>
#include <vector>

#include "flare/base/internal/hash.h"
#include "flare/rpc/balancing/internal/rotation.h"

namespace flare::internal {
namespace {

using namespace std::chrono_literals;

// Servers are known by their ports.
class Simulation {
 public:
  Simulation(std::string_view balancer, const std::vector<int>& ports)
      : rotation_(*NewLoadBalancer(balancer)) {
    List(ports);
  }

  void List(const std::vector<int>& ports) {
    std::vector<Rotation::Member> members;
    for (const int port : ports) {
      const Endpoint address = EndpointFromIpv4("127.0.0.1", port);
      members.push_back({address, HashBytes(address.ToString()), nullptr});
    }
    std::sort(members.begin(), members.end(),
              [](const auto& a, const auto& b) { return a.address_hash < b.address_hash; });
    rotation_.Update(members);
  }

  // Makes `calls` calls, `at_once` at a time. Returns how many each server got.
  std::map<int, int> Run(int calls, size_t at_once = 1, std::optional<uint64_t> key = {}) {
    std::map<int, int> counts;
    std::multimap<SteadyTime, std::pair<SteadyTime, RefPtr<Rotation::Seat>>> in_flight;
    while (calls > 0 || !in_flight.empty()) {
      for (; calls > 0 && in_flight.size() < at_once; --calls) {
        Route route(key);
        auto seat = rotation_.Pick(route, Rotation::Repeat::kNo, now);
        const int port = seat->address.Port();
        ++counts[port];
        const Duration latency = latencies.try_emplace(port, 1ms).first->second;
        in_flight.emplace(now + latency, std::pair(now, std::move(seat)));
      }
      const auto ended = in_flight.extract(in_flight.begin());
      const auto& [started, seat] = ended.mapped();
      now = ended.key();
      const int port = seat->address.Port();
      const bool fails = std::bernoulli_distribution(error_rates[port])(random_);
      rotation_.Finish(*seat, {fails ? Verdict::kRejected : verdicts[port], started, now});
    }
    return counts;
  }

  int ServerOf(int key) { return Run(1, 1, HashBytes(std::to_string(key))).begin()->first; }

  uint64_t CountEjections() {
    uint64_t ejections = 0;
    for (const Rotation::Figures& server : rotation_.ReadFigures()) ejections += server.ejections;
    return ejections;
  }

  Rotation& rotation() { return rotation_; }

  SteadyTime now = SteadyTime(1h);
  std::map<int, Duration> latencies;
  std::map<int, Verdict> verdicts;
  std::map<int, double> error_rates;

 private:
  std::mt19937 random_;
  Rotation rotation_;
};

TEST(TwoChoices, KeepsASlowServerOutOfTheTail) {
  for (const size_t at_once : {1, 16, 256}) {
    Simulation fleet("p2c", {1, 2, 3, 4, 5});
    fleet.latencies[3] = 10ms;
    fleet.Run(2000, at_once);
    auto counts = fleet.Run(20000, at_once);
    EXPECT_LT(counts[3], 200) << at_once;
    for (const int port : {1, 2, 4, 5}) EXPECT_NEAR(counts[port], 5000, 500) << at_once;
  }
}

TEST(TwoChoices, NoticesThatAServerHasRecovered) {
  Simulation fleet("p2c", {1, 2, 3});
  fleet.latencies[3] = 100ms;
  fleet.Run(100);
  fleet.latencies[3] = 1ms;
  fleet.Run(3500);
  EXPECT_NEAR(fleet.Run(3000)[3], 1000, 200);
}

TEST(TwoChoices, AvoidsAServerThatHoldsItsCalls) {
  Simulation fleet("p2c", {1, 2, 3});
  fleet.Run(100);
  fleet.latencies[3] = 1h;
  // It is picked only while another server has as many, so it cannot trap over half of 30 callers.
  EXPECT_LE(fleet.Run(5000, 30)[3], 15);
}

TEST(TwoChoices, IsNotDrawnToAServerThatFailsFast) {
  Simulation fleet("p2c", {1, 2, 3});
  fleet.latencies[3] = 1us;
  fleet.verdicts[3] = Verdict::kRejected;
  EXPECT_LT(fleet.Run(5000, 8)[3], 50);
}

TEST(TwoChoices, GivesServersThatFailFastAndCannotBeEjectedNoMoreThanTheirShare) {
  for (const size_t at_once : {1, 8, 200}) {
    Simulation fleet("p2c", {1, 2, 3, 4});
    for (const int port : {1, 2, 3}) {
      fleet.latencies[port] = 1us;
      fleet.verdicts[port] = Verdict::kRejected;
    }
    EXPECT_GT(fleet.Run(10000, at_once)[4], 4000) << at_once;
  }
}

TEST(ConsistentHash, SpreadsKeysAndMovesOnlyThoseOfAServerThatLeft) {
  Simulation fleet("hash", {1, 2, 3, 4, 5});
  Simulation smaller("hash", {5, 4, 2, 1});
  std::map<int, int> counts;
  for (int key = 0; key < 5000; ++key) {
    const int server = fleet.ServerOf(key);
    ++counts[server];
    EXPECT_TRUE(server == 3 || smaller.ServerOf(key) == server) << key;
  }
  for (int port = 1; port <= 5; ++port) EXPECT_NEAR(counts[port], 1000, 120);
}

TEST(ConsistentHash, KeepsItsHashAcrossReleases) {
  // The published first output of SplitMix64 from 0, and FNV-1a of "a".
  EXPECT_EQ(MixBits(0x9e3779b97f4a7c15), 0xe220a8397b1dcdaf);
  EXPECT_EQ(HashBytes("a"), MixBits(0xaf63dc4c8601ec8c));
}

TEST(Ejection, ProbesLessAndLessOftenAndEndsWithAnAnswer) {
  Simulation fleet("rr", {1, 2, 3});
  fleet.verdicts[2] = Verdict::kGone;
  const int probes = fleet.Run(6000)[2];  // 6 s, with waits of 50 to 100 ms that double.
  EXPECT_GE(probes, 6);
  EXPECT_LE(probes, 7);
  fleet.verdicts[2] = Verdict::kServed;
  fleet.now += 10s;
  fleet.Run(3);
  EXPECT_EQ(fleet.Run(300)[2], 100);
}

TEST(Ejection, EndsWithTheFirstAnswerOfAProbeThatStreamsOn) {
  Simulation fleet("rr", {1, 2});
  fleet.verdicts[2] = Verdict::kGone;
  fleet.Run(2);
  fleet.verdicts[2] = Verdict::kServed;
  fleet.now += 10s;
  RefPtr<Rotation::Seat> probe;
  while (!probe || probe->address.Port() != 2) {
    Route route({});
    probe = fleet.rotation().Pick(route, Rotation::Repeat::kNo, fleet.now);
  }
  EXPECT_EQ(fleet.Run(10)[2], 0);
  fleet.rotation().NoteAnswer(*probe, fleet.now);
  EXPECT_EQ(fleet.Run(10)[2], 5);
}

TEST(Ejection, IsJittered) {
  std::set<Duration> waits;
  for (int i = 0; i < 10; ++i) waits.insert(Backoff().Next());
  EXPECT_GT(waits.size(), 5);
  EXPECT_GE(*waits.begin(), 50ms);
  EXPECT_LE(*waits.rbegin(), 100ms);
}

TEST(Ejection, FindsAServerThatFailsAShareOfItsCalls) {
  for (const auto& [usual, sick] : {std::pair(0.0, 0.2), {0.0, 0.5}, {0.3, 0.7}, {0.5, 1.0}}) {
    Simulation fleet("p2c", {1, 2, 3});
    fleet.error_rates = {{1, usual}, {2, usual}, {3, sick}};
    EXPECT_LT(fleet.Run(60000)[3], 3000) << sick;
    EXPECT_GT(fleet.CountEjections(), 0);
  }
}

TEST(Ejection, SparesServersThatAllFailAlike) {
  for (const size_t at_once : {1, 50}) {
    Simulation fleet("p2c", {1, 2, 3, 4, 5});
    for (const double rate : {0.0, 1.0, 0.01, 0.3, 0.9, 0.0, 0.5}) {
      for (int port = 1; port <= 5; ++port) fleet.error_rates[port] = rate;
      auto counts = fleet.Run(5000, at_once);
      for (int port = 1; port <= 5; ++port) EXPECT_NEAR(counts[port], 1000, 200) << rate;
    }
    EXPECT_EQ(fleet.CountEjections(), 0);
  }
}

TEST(Ejection, LeavesHalfOfTheServersThatFailAndOneOfThoseThatAreGone) {
  for (const auto& [verdict, left] : {std::pair(Verdict::kRejected, 3), {Verdict::kGone, 1}}) {
    Simulation fleet("rr", {1, 2, 3, 4, 5, 6});
    for (int port = 1; port <= 6; ++port) {
      if (port > 2 || verdict == Verdict::kGone) fleet.verdicts[port] = verdict;
      fleet.latencies[port] = 1us;
    }
    fleet.Run(2000);
    EXPECT_EQ(fleet.Run(100).size(), left);
  }
}

TEST(Ejection, GivesAnOutlierBackWhenItsPeersAreGone) {
  Simulation fleet("rr", {1, 2, 3});
  fleet.latencies = {{1, 1us}, {2, 1us}, {3, 1us}};
  fleet.error_rates[3] = 0.5;
  fleet.Run(1000);
  EXPECT_EQ(fleet.Run(10)[3], 0);
  fleet.verdicts[1] = fleet.verdicts[2] = Verdict::kGone;
  fleet.Run(2);
  EXPECT_EQ(fleet.Run(10)[3], 10);
}

TEST(Ejection, OfAServerThatWasGoneEndsWithAnyAnswer) {
  Simulation fleet("rr", {1, 2});
  fleet.verdicts = {{1, Verdict::kRejected}, {2, Verdict::kGone}};
  fleet.Run(2);
  fleet.verdicts[2] = Verdict::kRejected;
  fleet.now += 10s;
  fleet.Run(2);
  EXPECT_EQ(fleet.Run(10)[2], 5);
}

TEST(Ejection, SurvivesAnUpdateUnlessNoOtherServerIsLeft) {
  Simulation fleet("rr", {1, 2});
  fleet.verdicts[2] = Verdict::kGone;
  fleet.Run(2);
  fleet.List({1, 2, 3});
  EXPECT_EQ(fleet.Run(10)[2], 0);
  fleet.List({2});
  EXPECT_EQ(fleet.Run(10)[2], 10);
}

TEST(Ejection, IsNotUndoneByTheCallsThatAStoppingServerFinishes) {
  Simulation fleet("rr", {1});
  Route route(std::nullopt);
  const SteadyTime started = fleet.now;
  const auto seat = fleet.rotation().Pick(route, Rotation::Repeat::kNo, started);
  fleet.List({1, 2});
  fleet.verdicts[1] = Verdict::kGone;
  fleet.Run(2);
  fleet.rotation().Finish(*seat, {Verdict::kServed, started, fleet.now});
  EXPECT_EQ(fleet.Run(10)[1], 0);
}

TEST(Route, TriesHealthyServersThenEjectedOnesThenNone) {
  Simulation fleet("rr", {1, 2, 3});
  fleet.verdicts[2] = Verdict::kGone;
  fleet.Run(3);
  Route route(std::nullopt);
  std::vector<int> ports;
  while (const auto seat = fleet.rotation().Pick(route, Rotation::Repeat::kNo, fleet.now)) {
    ports.push_back(seat->address.Port());
  }
  ASSERT_EQ(ports.size(), 3);
  EXPECT_EQ(ports[2], 2);
  EXPECT_TRUE(fleet.rotation().Pick(route, Rotation::Repeat::kYes, fleet.now));
}

}  // namespace
}  // namespace flare::internal
