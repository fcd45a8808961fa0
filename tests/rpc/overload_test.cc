// Admission, and the bounds on what one peer can take.
#include <sys/socket.h>

#include <thread>
#include <vector>

#include "flare/io/internal/input_age.h"
#include "flare/rpc/internal/server/admission/quota.h"
#include "flare/rpc/internal/server/admission/standing_queue.h"
#include "tests/rpc/limited.flare.pb.h"
#include "tests/rpc/pressure.h"
#include "tests/support/gate.h"

namespace flare::test {
namespace {

using namespace std::chrono_literals;
using rpc::STATUS_OVERLOADED;

constexpr size_t kMiB = size_t{1} << 20;

std::string NoteOfSize(size_t bytes) { return NoteOf(std::string(bytes, 'x')).SerializeAsString(); }

std::string WithTimeoutOf20Ms(std::string frame) {
  return WithMeta(std::move(frame), FromHex("2a022014"));
}

TEST(Quota, AllOfItCanBeTakenFromAnyGroupWhereverItWasGivenBack) {
  internal::Quota quota(1000, 4);
  for (size_t group = 0; group < 4; ++group) {
    for (int i = 0; i < 1000; ++i) ASSERT_TRUE(quota.Take(group, 1));
    EXPECT_FALSE(quota.Take((group + 1) % 4, 1));
    for (size_t giver = 0; giver < 4; ++giver) quota.Give(giver, 250);
  }
  EXPECT_FALSE(quota.Take(0, 1001));
  EXPECT_TRUE(quota.Take(0, 1000));
}

TEST(Quota, IsNeverExceededByGroupsThatRace) {
  constexpr size_t kLimit = 5;
  internal::Quota quota(kLimit, 4);
  std::atomic<size_t> held{0};
  std::vector<std::thread> threads;
  threads.reserve(4);
  for (size_t group = 0; group < 4; ++group) {
    threads.emplace_back([&, group] {
      for (size_t i = 0; i < 50'000; ++i) {
        const size_t amount = 1 + (i + group) % 3;
        if (!quota.Take(group, amount)) continue;
        EXPECT_LE(held += amount, kLimit);
        held -= amount;
        quota.Give(group, amount);
      }
    });
  }
  for (std::thread& thread : threads) thread.join();
  EXPECT_EQ(quota.taken(), 0);
}

class StandingQueues : public testing::Test {
 protected:
  // Returns how many are shed of the late calls that come, one each 10 ms, for `span`.
  int LateFor(std::chrono::milliseconds span) {
    int shed = 0;
    for (const SteadyTime end = now_ + span; now_ < end; now_ += 10ms) {
      shed += queue_.NoteLate(now_, now_, 1s);
    }
    return shed;
  }

  internal::StandingQueue queue_;
  SteadyTime now_ = SteadyTime(1h);
};

TEST_F(StandingQueues, BurstsAreNotShed) {
  for (int i = 0; i < 5; ++i) {
    EXPECT_EQ(LateFor(900ms), 0);
    queue_.NoteOnTime();
  }
  EXPECT_EQ(LateFor(900ms), 0);
  now_ += 2s;  // With no call in between.
  EXPECT_EQ(LateFor(900ms), 0);
}

TEST_F(StandingQueues, AreShedUntilAnIntervalPassesWithNoLateCall) {
  EXPECT_EQ(LateFor(1500ms), 50);
  queue_.NoteOnTime();
  EXPECT_EQ(LateFor(100ms), 10);
  now_ += 1100ms;
  EXPECT_EQ(LateFor(900ms), 0);
}

TEST(InputAge, DatesBytesByWhenTheKernelWasSeenToHoldThem) {
  int fds[2];
  ASSERT_EQ(socketpair(AF_UNIX, SOCK_STREAM, 0, fds), 0);
  RawPeer reader{internal::UniqueFd(fds[0])};
  RawPeer writer{internal::UniqueFd(fds[1])};
  internal::InputAge age;
  const SteadyTime start(1h);
  const auto read_at = [&](auto time, bool emptied = false) {
    return age.OnRead(reader.fd(), reader.Read(100).size(), emptied, start + time) - start;
  };
  writer.Send(std::string(400, 'a'));
  EXPECT_EQ(read_at(0ms), 0ms);
  EXPECT_EQ(read_at(100ms), 100ms);
  writer.Send(std::string(100, 'b'));
  EXPECT_EQ(read_at(200ms), 100ms);
  EXPECT_EQ(read_at(300ms), 100ms);
  EXPECT_EQ(read_at(400ms, /*emptied=*/true), 200ms);
  writer.Send(std::string(100, 'c'));
  EXPECT_EQ(read_at(500ms, /*emptied=*/true), 500ms);
}

class Overload : public testing::Test {
 protected:
  Runtime runtime_{WithWorkers(2, /*group_size=*/1)};
  Server::Options options_;
  WaitingRoom room_;
};

TEST_F(Overload, TheLimitOnCallsSpansGroupsAndProtocolsAndSparesTheProbes) {
  options_.max_concurrent_requests = 3;
  ProbeServer probe(options_);
  probe.service.first = room_.Handler();
  probe.Start();
  RawPeer one = RawPeer::ConnectTo(probe.address);
  RawPeer other = RawPeer::ConnectTo(probe.address);
  one.Send(RawCall(1, kFirstMethod, "") + RawCall(2, kFirstMethod, ""));
  other.Send(RawCall(3, kFirstMethod, ""));
  EXPECT_TRUE(room_.AwaitArrivals(3));

  // Its body would not parse, and is not looked at.
  EXPECT_TRUE(IsRefusal(ReadMeta(one.Send(RawCall(4, kSecondMethod, "\x0a\x7f"))),
                        STATUS_OVERLOADED, "max_concurrent_requests"));
  const RawHttpMessage refusal = Fetch(probe.address, HttpPost(kSecondMethod));
  EXPECT_EQ(refusal.status(), 503);
  EXPECT_EQ(refusal.header("rpc-error-code"), "11");
  EXPECT_EQ(refusal.header("rpc-never-started"), "1");
  EXPECT_EQ(Fetch(probe.address, HttpGet("/healthz")).status(), 200);
  EXPECT_EQ(Fetch(probe.address, HttpGet("/readyz")).status(), 200);

  room_.Open();
  EXPECT_EQ(ReadMeta(other).status, 0);
  EXPECT_EQ(ReadMeta(other.Send(RawCall(5, kSecondMethod, ""))).status, 0);
}

TEST_F(Overload, ACallerThatKeepsToTheLimitIsNeverRefused) {
  options_.max_concurrent_requests = 1;
  ProbeServer probe(options_);
  probe.Start();
  RawPeer peers[] = {RawPeer::ConnectTo(probe.address), RawPeer::ConnectTo(probe.address)};
  for (int id = 1; id <= 500; ++id) {
    ASSERT_EQ(ReadMeta(peers[id % 2].Send(RawCall(id, kFirstMethod, ""))).status, 0);
  }
}

TEST_F(Overload, AHandlerCannotClaimThatItNeverStarted) {
  ProbeServer probe;
  probe.service.first = [](auto&&, auto*, auto* controller) {
    controller->SetFailed(STATUS_OVERLOADED, "passed on");
  };
  probe.Start();
  RawPeer peer = RawPeer::ConnectTo(probe.address);
  const SeenMeta reply = ReadMeta(peer.Send(RawCall(1, kFirstMethod, "")));
  EXPECT_EQ(reply.status, STATUS_OVERLOADED);
  EXPECT_FALSE(reply.never_started);
  EXPECT_EQ(Fetch(probe.address, HttpPost(kFirstMethod)).header("rpc-never-started"), "(absent)");
}

TEST_F(Overload, TheClientTakesARefusedCallToAnotherServer) {
  options_.max_concurrent_requests = 1;
  ProbeServer full(options_);
  ProbeServer free;
  full.service.first = room_.Handler();
  full.Start();
  free.Start();
  RawPeer occupant = RawPeer::ConnectTo(full.address);
  occupant.Send(RawCall(1, kFirstMethod, ""));
  EXPECT_TRUE(room_.AwaitArrivals(1));
  for (const char* scheme : {"flare", "http+pb"}) {
    const Probe_SyncStub stub(full.Uri(scheme) + "," + free.address.ToString());
    for (int i = 0; i < 4; ++i) EXPECT_TRUE(CallFirst(stub, "")) << scheme;
  }
  room_.Open();
}

class LimitedService : public SyncLimited {
 public:
  explicit LimitedService(WaitingRoom& room) : room_(room) {}

 private:
  void TwoAtOnce(const Note&, Note*, RpcServerController*) override { room_.Wait(); }
  void Impatient(const Note&, Note*, RpcServerController*) override {}

  WaitingRoom& room_;
};

TEST_F(Overload, AMethodsOwnLimitSparesTheOthers) {
  ProbeServer probe;
  probe.server.AddService(std::make_unique<LimitedService>(room_));
  probe.Start();
  RawPeer peer = RawPeer::ConnectTo(probe.address);
  for (int id = 1; id <= 3; ++id) peer.Send(RawCall(id, "flare.test.Limited.TwoAtOnce", ""));
  EXPECT_TRUE(IsRefusal(ReadMeta(peer), STATUS_OVERLOADED, "max_ongoing_requests"));
  EXPECT_EQ(ReadMeta(peer.Send(RawCall(4, kFirstMethod, ""))).status, 0);
  room_.Open();
  EXPECT_EQ(ReadMeta(peer).status, 0);
  EXPECT_EQ(ReadMeta(peer).status, 0);
  EXPECT_EQ(ReadMeta(peer.Send(RawCall(5, "flare.test.Limited.TwoAtOnce", ""))).status, 0);
}

TEST_F(Overload, RequestsInFlightAreBoundedInBytes) {
  options_.maximum_packet_size = 2 * kMiB;
  options_.max_buffered_bytes = 8 * kMiB;
  ProbeServer probe(options_);
  probe.service.first = room_.Handler();
  probe.Start();
  RawPeer peer = RawPeer::ConnectTo(probe.address);
  for (int id = 1; id <= 4; ++id) peer.Send(RawCall(id, kFirstMethod, NoteOfSize(kMiB)));
  EXPECT_TRUE(IsRefusal(ReadMeta(peer), STATUS_OVERLOADED, "max_buffered_bytes"));
  room_.Open();
  for (int i = 0; i < 3; ++i) EXPECT_EQ(ReadMeta(peer).status, 0);
  EXPECT_EQ(ReadMeta(peer.Send(RawCall(5, kFirstMethod, NoteOfSize(kMiB)))).status, 0);
}

TEST_F(Overload, AConnectionOverTheLimitIsToldSoAndMayStillProbe) {
  options_.max_concurrent_connections = 1;
  ProbeServer probe(options_);
  probe.Start();
  {
    RawPeer first = RawPeer::ConnectTo(probe.address);
    EXPECT_EQ(ReadMeta(first.Send(RawCall(1, kFirstMethod, ""))).status, 0);
    // A surplus connection is read only briefly, which a starved test may miss.
    EXPECT_TRUE(Eventually([&] {
      RawPeer second = RawPeer::ConnectTo(probe.address);
      return IsRefusal(ReadMeta(second.Send(RawCall(1, kFirstMethod, ""))), STATUS_OVERLOADED,
                       "max_concurrent_connections") &&
             second.Ends();
    }));
    EXPECT_TRUE(
        Eventually([&] { return Fetch(probe.address, HttpGet("/healthz")).status() == 200; }));
    EXPECT_EQ(ReadMeta(first.Send(RawCall(2, kFirstMethod, ""))).status, 0);
  }
  EXPECT_TRUE(
      Eventually([&] { return Fetch(probe.address, HttpPost(kFirstMethod)).status() == 200; }));
}

// One worker and no spare, so that a handler which holds the thread makes all behind it wait.
class Queueing : public testing::Test {
 protected:
  static Runtime::Options OneThread() {
    Runtime::Options options = WithWorkers(1);
    options.max_spare_workers = 0;
    return options;
  }

  // Sends `frames` behind a call that takes 50 ms, and returns their replies.
  static std::vector<SeenMeta> Behind(ProbeServer& probe, const std::vector<std::string>& frames) {
    probe.service.first = [](auto&&...) { std::this_thread::sleep_for(50ms); };
    probe.Start();
    RawPeer peer = RawPeer::ConnectTo(probe.address);
    std::string all = RawCall(100, kFirstMethod, "");
    for (const std::string& frame : frames) all += frame;
    peer.Send(all);
    std::vector<SeenMeta> replies(frames.size());
    for (size_t i = 0; i <= frames.size(); ++i) {
      if (const SeenMeta reply = ReadMeta(peer); reply.id != 100) replies.at(reply.id - 1) = reply;
    }
    return replies;
  }

  Runtime runtime_{OneThread()};
  Server::Options options_;
};

TEST_F(Queueing, ACallWhoseDeadlineHasPassedNeverStarts) {
  ProbeServer probe;
  const auto replies = Behind(probe, {WithTimeoutOf20Ms(RawCall(1, kFirstMethod, "\x0a\x7f"))});
  EXPECT_EQ(replies[0].status, rpc::STATUS_TIMEOUT);
}

TEST_F(Queueing, AMethodCanLimitItsWait) {
  WaitingRoom room;
  ProbeServer probe;
  probe.server.AddService(std::make_unique<LimitedService>(room));
  const auto replies =
      Behind(probe, {RawCall(1, "flare.test.Limited.Impatient", ""), RawCall(2, kFirstMethod, "")});
  EXPECT_TRUE(IsRefusal(replies[0], STATUS_OVERLOADED, "max_queueing_delay_ms"));
  EXPECT_EQ(replies[1].status, 0);
}

TEST_F(Queueing, AServerCanLimitEveryWait) {
  options_.max_request_queueing_delay = 40ms;
  ProbeServer probe(options_);
  EXPECT_TRUE(IsRefusal(Behind(probe, {RawCall(1, kFirstMethod, "")})[0], STATUS_OVERLOADED,
                        "max_request_queueing_delay"));
}

TEST_F(Queueing, AStandingQueueIsShedUnlessThatIsTurnedOff) {
  for (const auto shed_after : {100ms, 0ms}) {
    options_.shed_queueing_delay = 10ms;
    options_.shed_after = shed_after;
    ProbeServer probe(options_);
    std::vector<std::string> frames;
    for (int id = 1; id <= 5; ++id) frames.push_back(RawCall(id, kFirstMethod, ""));
    const SeenMeta last = Behind(probe, frames).back();
    if (shed_after == 0ms) {
      EXPECT_EQ(last.status, 0);
    } else {
      EXPECT_TRUE(IsRefusal(last, STATUS_OVERLOADED, "standing queue"));
    }
  }
}

TEST_F(Queueing, ABurstMayTakeUntilItsDeadlines) {
  options_.shed_queueing_delay = 10ms;
  options_.shed_after = 100ms;
  ProbeServer probe(options_);
  const std::string timeout_of_a_minute = FromHex("2a0420e0d403");
  std::vector<std::string> frames;
  for (int id = 1; id <= 8; ++id) {
    frames.push_back(WithMeta(RawCall(id, kFirstMethod, ""), timeout_of_a_minute));
  }
  for (const SeenMeta& reply : Behind(probe, frames)) EXPECT_EQ(reply.status, 0);
}

TEST_F(Queueing, AMethodsWaitCanBeLimitedInCode) {
  options_.method_limits[std::string(kSecondMethod)] = {.max_queueing_delay = 1ns};
  ProbeServer probe(options_);
  EXPECT_TRUE(IsRefusal(Behind(probe, {RawCall(1, kSecondMethod, "")})[0], STATUS_OVERLOADED,
                        "max_queueing_delay_ms"));
}

// A method that has taken all the threads that it may have, and does not give them back.
class CallsOfAHungMethod : public testing::Test {
 protected:
  static constexpr int kThreads = 5;
  static constexpr int kStuck = kThreads * 4 / 5;

  static Runtime::Options FewThreads() {
    Runtime::Options options = WithWorkers(1);
    options.max_spare_workers = kThreads - 1;
    return options;
  }

  RawPeer Hang(const Server::Options& options) {
    probe_ = std::make_unique<ProbeServer>(options);
    probe_->service.first = [this](auto&&...) { database_.Pass(); };
    probe_->Start();
    RawPeer peer = RawPeer::ConnectTo(probe_->address);
    for (int id = 1; id <= kStuck; ++id) {
      peer.Send(RawCall(id, kFirstMethod, ""));
      EXPECT_TRUE(database_.AwaitArrivals(id));
    }
    EXPECT_EQ(ReadMeta(peer.Send(RawCall(9, kSecondMethod, ""))).status, 0);
    return peer;
  }

  void TearDown() override { database_.Open(); }

  Runtime runtime_{FewThreads()};
  Gate database_;
  std::unique_ptr<ProbeServer> probe_;
  Server::Options options_;
};

TEST_F(CallsOfAHungMethod, AreRefusedAtTheirDeadline) {
  options_.shed_after = 0ms;
  RawPeer peer = Hang(options_);
  peer.Send(RawCall(10, kFirstMethod, "") + WithTimeoutOf20Ms(RawCall(11, kFirstMethod, "")));
  const SeenMeta reply = ReadMeta(peer);
  EXPECT_EQ(reply.id, 11);
  EXPECT_EQ(reply.status, rpc::STATUS_TIMEOUT);
}

TEST_F(CallsOfAHungMethod, AreShedWhileOtherMethodsAndTheProbesAreServed) {
  RawPeer peer = Hang(options_);
  for (int id = 10; id < 13; ++id) {
    EXPECT_TRUE(IsRefusal(ReadMeta(peer.Send(RawCall(id, kFirstMethod, ""))), STATUS_OVERLOADED,
                          "standing queue"));
    EXPECT_EQ(ReadMeta(peer.Send(RawCall(20, kSecondMethod, ""))).status, 0);
    EXPECT_EQ(Fetch(probe_->address, HttpGet("/healthz")).status(), 200);
  }
}

TEST_F(CallsOfAHungMethod, DoNotFillTheServersLimit) {
  options_.shed_after = 0ms;
  options_.max_concurrent_requests = 100;
  RawPeer peer = Hang(options_);
  EXPECT_TRUE(Eventually([&] {
    return Fetch(probe_->address, HttpGet("/metrics")).body.find("flare_server_method_limit{") !=
           std::string::npos;
  }));
  std::string frames;
  for (int id = 10; id < 10 + 75 - kStuck + 1; ++id) frames += RawCall(id, kFirstMethod, "");
  EXPECT_TRUE(IsRefusal(ReadMeta(peer.Send(frames)), STATUS_OVERLOADED, "a slow method's share"));
  EXPECT_EQ(ReadMeta(peer.Send(RawCall(9, kSecondMethod, ""))).status, 0);
}

class PeerThatDoesNotRead : public Queueing {
 protected:
  static constexpr int kCalls = 100;

  // Asks for a reply of 1 MiB many times, in one small write.
  RawPeer Ask(ProbeServer& probe) {
    probe.service.first = [this](auto&&, auto*, RpcServerController* controller) {
      room_.Wait();
      controller->SetResponseAttachment(large_);
    };
    probe.Start();
    std::string frames;
    for (int id = 1; id <= kCalls; ++id) frames += RawCall(id, kFirstMethod, "");
    RawPeer peer = RawPeer::ConnectTo(probe.address);
    peer.Send(frames);
    return peer;
  }

  const NoncontiguousBuffer large_ = CreateBufferSlow(std::string(kMiB, 'x'));
  WaitingRoom room_;
};

TEST_F(PeerThatDoesNotRead, HasItsCallsHeldBackAndLosesNone) {
  room_.Open();
  ProbeServer probe;
  RawPeer peer = Ask(probe);
  EXPECT_TRUE(room_.AwaitArrivals(4));
  // These queue behind the hundred, so each of those has had its turn by the end.
  RawPeer other = RawPeer::ConnectTo(probe.address);
  for (int id = 1; id <= 2 * kCalls; ++id) {
    ASSERT_EQ(ReadMeta(other.Send(RawCall(id, kSecondMethod, ""))).status, 0);
  }
  EXPECT_LT(room_.arrivals(), kCalls / 2);  // The kernel's buffers take some.
  for (int i = 0; i < kCalls; ++i) ASSERT_EQ(ReadMeta(peer).status, 0);
}

TEST_F(PeerThatDoesNotRead, AndThenResetsLeavesNothingBehind) {
  room_.Open();
  ProbeServer probe;
  RawPeer peer = Ask(probe);
  EXPECT_TRUE(room_.AwaitArrivals(4));
  peer.Reset();
  probe.server.Stop();
  EXPECT_TRUE(probe.server.Join());
}

using Limits = Overload;

const std::string kHalfRequests[] = {
    "CP",
    RawCall(1, kFirstMethod, "").substr(0, 20),
    "GET /healthz HTTP/1.1\r\nHo",
    "POST /x HTTP/1.1\r\nHost: x\r\nContent-Length: 9\r\n\r\n",
    "POST /x HTTP/1.1\r\nHost: x\r\nTransfer-Encoding: chunked\r\n\r\n1\r\na\r\n",
};

TEST_F(Limits, ARequestThatHasBegunMustFinishInTime) {
  options_.request_read_timeout = 50ms;
  ProbeServer probe(options_);
  probe.Start();
  RawPeer idle = RawPeer::ConnectTo(probe.address);
  EXPECT_EQ(ReadMeta(idle.Send(RawCall(1, kFirstMethod, ""))).status, 0);
  for (const std::string& half : kHalfRequests) {
    EXPECT_TRUE(RawPeer::ConnectTo(probe.address).Send(half).Ends()) << half;
  }
  EXPECT_EQ(ReadMeta(idle.Send(RawCall(2, kFirstMethod, ""))).status, 0);
}

TEST_F(Limits, AnIdleConnectionIsClosedButNotOneWithACallInFlight) {
  options_.idle_timeout = 200ms;
  ProbeServer probe(options_);
  probe.service.first = room_.Handler();
  probe.Start();
  RawPeer busy = RawPeer::ConnectTo(probe.address);
  busy.Send(AnnouncingGoAway(RawCall(1, kFirstMethod, "")));
  EXPECT_TRUE(room_.AwaitArrivals(1));
  for (int i = 0; i < 2; ++i) EXPECT_TRUE(RawPeer::ConnectTo(probe.address).Ends());
  room_.Open();
  EXPECT_EQ(ReadMeta(busy).status, 0);
  EXPECT_TRUE(ReadMeta(busy).go_away);
  EXPECT_TRUE(busy.Ends());
}

TEST_F(Limits, MemoryFollowsBytesReceivedNotBytesAnnounced) {
  options_.maximum_packet_size = 2 * kMiB;
  options_.max_buffered_bytes = 6 * kMiB;
  ProbeServer probe(options_);
  probe.Start();
  const std::string frame = RawCall(1, kFirstMethod, NoteOfSize(2 * kMiB - 100));
  std::vector<RawPeer> peers;
  for (int i = 0; i < 20; ++i) {
    peers.emplace_back(RawPeer::ConnectTo(probe.address)).Send(frame.substr(0, 100));
  }
  for (RawPeer& peer : peers) EXPECT_EQ(ReadMeta(peer.Send(frame.substr(100))).status, 0);
}

TEST_F(Limits, AMetaIsBoundedLikeAnHttpHeadInBothDirections) {
  ProbeServer probe;
  probe.service.first = [](auto&&, auto*, auto* controller) {
    controller->SetFailed(1234, std::string(kMiB, 'x'));
  };
  probe.Start();
  EXPECT_TRUE(
      RawPeer::ConnectTo(probe.address).Send(FromHex("43505246010001000000000000000000")).Ends());
  EXPECT_EQ(CallFirst(Probe_SyncStub(probe.Uri()), "").error().code(), 1234);
}

TEST_F(Limits, DeepNestingFailsOnlyItsCall) {
  ProbeServer probe;
  probe.Start();
  RawPeer peer = RawPeer::ConnectTo(probe.address);
  const auto groups = [](size_t depth) {
    return std::string(depth, 0x13) + std::string(depth, 0x14);
  };
  EXPECT_EQ(ReadMeta(peer.Send(RawCall(1, kFirstMethod, groups(100'000)))).status,
            rpc::STATUS_PARSE_REQUEST);
  EXPECT_EQ(ReadMeta(peer.Send(RawCall(2, kFirstMethod, groups(100)))).status, 0);
}

}  // namespace
}  // namespace flare::test
