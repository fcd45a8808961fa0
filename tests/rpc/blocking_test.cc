// A handler that blocks its thread delays only itself. Handlers here block until the test has seen
// the other work get done, so a scheduler that lets work wait for them fails, however fast it is.
#include <atomic>
#include <thread>

#include "flare/fiber/fiber.h"
#include "flare/fiber/internal/sched/current.h"
#include "flare/fiber/internal/sched/group.h"
#include "flare/fiber/internal/sched/scheduler.h"
#include "flare/fiber/latch.h"
#include "flare/fiber/timer.h"
#include "tests/rpc/fixture.h"
#include "tests/support/gate.h"

namespace flare::test {
namespace {

using namespace std::chrono_literals;
using internal::Scheduler;

constexpr std::string_view kBlocks = "flare.test.Probe.First";
constexpr std::string_view kAnswers = "flare.test.Probe.Second";

struct Staffing {
  const char* name;
  int workers;
  int spares;
  bool proved_fast;
};

Runtime::Options OptionsFor(int workers, int spares) {
  Runtime::Options options = WithWorkers(workers);
  options.max_spare_workers = spares;
  return options;
}

class BlockedWorker : public testing::TestWithParam<Staffing> {
 protected:
  BlockedWorker() {
    probe_.service.first = [this](auto&&...) {
      before_blocking_();
      gate_.Pass();
    };
    for (const std::string_view method : {kBlocks, kAnswers}) {
      for (int i = 0; i < 100; ++i) {
        internal::TaskProfile::Named(method)->Record(0, GetParam().proved_fast ? 0s : 1s);
      }
    }
  }
  void TearDown() override { gate_.Open(); }

  RawPeer Connect() {
    if (probe_.address == Endpoint()) probe_.Start();
    RawPeer peer = RawPeer::ConnectTo(probe_.address);
    EXPECT_EQ(ReadReply(peer.Send(RawCall(9, "no.Such.Method", ""))).id, 9);
    return peer;
  }

  Runtime runtime_{OptionsFor(GetParam().workers, GetParam().spares)};
  Gate gate_;
  fiber::Latch done_{1};
  std::function<void()> before_blocking_ = [] {};
  ProbeServer probe_;
};

INSTANTIATE_TEST_SUITE_P(, BlockedWorker,
                         testing::Values(Staffing{"AloneAndAlwaysFastBefore", 1, 8, true},
                                         Staffing{"AloneAndKnownSlow", 1, 8, false},
                                         Staffing{"WithAnIdlePeerAndNoSpares", 2, 0, true}),
                         [](const auto& tested) { return tested.param.name; });

TEST_P(BlockedWorker, DoesNotKeepItsConnectionFromBeingRead) {
  RawPeer peer = Connect();
  peer.Send(RawCall(1, kBlocks, ""));
  ASSERT_TRUE(gate_.AwaitArrivals(1));
  EXPECT_EQ(ReadReply(peer.Send(RawCall(2, kAnswers, ""))).id, 2);
}

TEST_P(BlockedWorker, DoesNotDelayTheRestOfItsEpollBatch) {
  // The monitor ignores inline tasks, so these keep every worker from polling.
  struct Pause final : internal::Task {
    void Run() override {
      gate.Pass();
      left.count_down();
    }
    Gate gate;
    fiber::Latch left{1};
  };
  RawPeer first = Connect();
  RawPeer second = Connect();
  std::vector<Pause> pauses(GetParam().workers);
  for (Pause& pause : pauses) {
    internal::Post(&pause);
    ASSERT_TRUE(pause.gate.AwaitArrivals(1));
  }
  first.Send(RawCall(1, kBlocks, ""));
  second.Send(RawCall(2, kAnswers, ""));
  pauses.front().gate.Open();
  EXPECT_TRUE(gate_.AwaitArrivals(1));
  pauses.back().gate.Open();
  EXPECT_EQ(ReadReply(second).id, 2);
  for (Pause& pause : pauses) pause.left.wait();
}

TEST_P(BlockedWorker, DoesNotDelayCallsFromTheSameRead) {
  RawPeer peer = Connect();
  EXPECT_EQ(ReadReply(peer.Send(RawCall(1, kBlocks, "") + RawCall(2, kAnswers, ""))).id, 2);
}

TEST_P(BlockedWorker, DoesNotDelayAFiberThatItHasJustWoken) {
  fiber::Latch wake(1);
  before_blocking_ = [&] { wake.count_down(); };
  Fiber sleeper([&] { wake.wait(); });
  RawPeer peer = Connect();
  peer.Send(RawCall(1, kBlocks, ""));
  ASSERT_TRUE(gate_.AwaitArrivals(1));
  sleeper.join();
}

TEST_P(BlockedWorker, DoesNotHoldBackRepliesThatItHasCorked) {
  RawPeer peer = Connect();
  EXPECT_EQ(ReadReply(peer.Send(RawCall(1, kAnswers, "") + RawCall(2, kBlocks, ""))).id, 1);
}

TEST_P(BlockedWorker, DoesNotDelayTimersThatItHasSet) {
  before_blocking_ = [this] { fiber::SetTimer(ReadSteadyClock(), [this] { done_.count_down(); }); };
  RawPeer peer = Connect();
  peer.Send(RawCall(1, kBlocks, ""));
  EXPECT_TRUE(done_.wait_for(kPatience));
}

TEST(LoneWorker, HasItsCorkedRepliesFlushedForIt) {
  const Runtime runtime(OptionsFor(1, 0));
  Gate gate;
  ProbeServer probe;
  probe.service.first = [&](auto&&...) { gate.Pass(); };
  probe.Start();
  for (int i = 0; i < 100; ++i) {
    internal::TaskProfile::Named(kBlocks)->Record(0, 0s);
    internal::TaskProfile::Named(kAnswers)->Record(0, 0s);
  }
  RawPeer peer = RawPeer::ConnectTo(probe.address);
  EXPECT_EQ(ReadReply(peer.Send(RawCall(1, kAnswers, "") + RawCall(2, kBlocks, ""))).id, 1);
  gate.Open();
}

TEST(HungMethod, LeavesThreadsForTheOthersAndLosesNoCall) {
  constexpr int kCalls = 100;
  constexpr int kThreads = 10;
  const Runtime runtime(OptionsFor(2, kThreads - 2));
  Gate database;
  ProbeServer probe;
  probe.service.first = [&](auto&&...) { database.Pass(); };
  probe.Start();
  RawPeer peer = RawPeer::ConnectTo(probe.address);
  for (int id = 1; id <= kCalls; ++id) peer.Send(RawCall(id, kBlocks, ""));
  EXPECT_TRUE(database.AwaitArrivals(kThreads * 2 / 3));
  for (int id = 1000; id < 1020; ++id) {
    EXPECT_EQ(ReadReply(peer.Send(RawCall(id, kAnswers, ""))).id, id);
  }
  EXPECT_LT(database.arrivals(), kThreads);
  database.Open();
  for (int i = 0; i < kCalls; ++i) ASSERT_NE(ReadReply(peer).id, 0);
}

// Fast calls pass by the lane that counts them, and here the first spares would be all that there
// are.
TEST(HungMethod, ThatWasFastLeavesThreadsToo) {
  constexpr int kThreads = 10;
  const Runtime runtime(OptionsFor(3, kThreads - 3));
  Gate database;
  ProbeServer probe;
  probe.service.first = [&](auto&&...) { database.Pass(); };
  probe.Start();
  internal::TaskProfile& profile = *internal::TaskProfile::Named(kBlocks);
  while (!profile.fast(/*group=*/0)) profile.Record(0, {});
  RawPeer peer = RawPeer::ConnectTo(probe.address);
  std::string calls;
  for (int id = 1; id <= 100; ++id) calls += RawCall(id, kBlocks, "");
  peer.Send(calls);
  EXPECT_TRUE(database.AwaitArrivals(kThreads * 2 / 3));
  EXPECT_EQ(ReadReply(peer.Send(RawCall(1000, kAnswers, ""))).id, 1000);
  EXPECT_LT(database.arrivals(), kThreads);
  database.Open();
}

TEST(Connections, SpreadEvenlyOverGroups) {
  const Runtime runtime(WithWorkers(4, 1));
  ProbeServer probe;
  probe.Start();
  const auto watched = [](size_t group) { return Scheduler::Get().group(group).poller().size(); };
  size_t before[4];
  for (size_t group = 0; group < 4; ++group) before[group] = watched(group);
  std::vector<RawPeer> peers;
  for (int i = 0; i < 12; ++i) {
    peers.push_back(RawPeer::ConnectTo(probe.address));
    EXPECT_EQ(ReadReply(peers.back().Send(RawCall(1, kAnswers, ""))).id, 1);
  }
  for (size_t group = 0; group < 4; ++group) EXPECT_EQ(watched(group) - before[group], 3);
}

TEST(HotConnection, UsesTheIdleWorkersOfOtherGroups) {
  Runtime::Options options = WithWorkers(4, 1);
  options.max_spare_workers = 0;
  const Runtime runtime(options);
  Gate gate;
  ProbeServer probe;
  probe.service.first = [&](auto&&...) { gate.Pass(); };
  probe.Start();
  RawPeer peer = RawPeer::ConnectTo(probe.address);
  std::string calls;
  for (int id = 1; id <= 4; ++id) calls += RawCall(id, kBlocks, "");
  peer.Send(calls);
  EXPECT_TRUE(gate.AwaitArrivals(4));
  gate.Open();
}

TEST(FloodingConnection, StarvesNoOther) {
  const Runtime runtime(OptionsFor(1, 0));
  Server::Options options;
  options.shed_after = {};  // A slow machine may well be overloaded by this.
  ProbeServer probe(options);
  probe.Start();
  RawPeer flooder = RawPeer::ConnectTo(probe.address);
  std::atomic<bool> stop{false};
  std::string burst;
  for (int id = 1; id <= 1000; ++id) burst += RawCall(id, kAnswers, "");
  const std::jthread reader([&] {
    while (!flooder.Read(1 << 16).empty()) {
    }
  });
  flooder.Send(burst);
  const std::jthread writer([&] {
    while (!stop) flooder.Send(burst);
    flooder.CloseForWriting();
  });
  for (int i = 0; i < 5; ++i) EXPECT_TRUE(CallFirst(Probe_SyncStub(probe.Uri()), ""));
  stop = true;
}

}  // namespace
}  // namespace flare::test
