// Unary calls, from our client to our server.
#include <unistd.h>

#include <atomic>
#include <mutex>
#include <random>
#include <set>
#include <stdexcept>
#include <vector>

#include "flare/base/internal/system_calls.h"
#include "flare/fiber/fiber.h"
#include "flare/fiber/future.h"
#include "flare/fiber/latch.h"
#include "flare/rpc/in_process_channel.h"
#include "tests/rpc/fixture.h"
#include "tests/support/eventually.h"

namespace flare::test {
namespace {

using namespace std::chrono_literals;

bool Mentions(const Status& status, std::string_view text) {
  return status.message().find(text) != std::string::npos;
}

class Unary : public testing::Test {
 protected:
  Runtime runtime_{WithWorkers(2, 1)};
  ProbeServer probe_;
};

TEST_F(Unary, CarriesMessagesAndAttachmentsOfEverySize) {
  probe_.Start();
  Probe_SyncStub stub(probe_.Uri());
  std::minstd_rand random(1);
  for (const size_t size : {0, 1, 900, 1100, 32'000, 33'000, 300'000, 5'000'000}) {
    std::string text(size, '\0');
    for (char& letter : text) letter = static_cast<char>('a' + random() % 26);
    RpcClientController controller;
    controller.SetTimeout(kPatience);
    controller.SetRequestAttachment(CreateBufferSlow(text.substr(size / 2)));
    const auto reply = stub.First(NoteOf(text), &controller);
    ASSERT_TRUE(reply) << reply.error().ToString();
    EXPECT_TRUE(reply->text() == text) << size;
    EXPECT_TRUE(FlattenSlow(controller.GetResponseAttachment()) == text.substr(size / 2)) << size;
    EXPECT_LE(controller.GetTimestampSent(), controller.GetTimestampReceived());
  }
}

TEST_F(Unary, WorksOverIpv6AndUnixSockets) {
  const std::string path = testing::TempDir() + "flare-" + std::to_string(getpid());
  for (const Endpoint& address : {EndpointFromIpv6("::1", 0), EndpointFromUnix(path)}) {
    ProbeServer probe;
    probe.Start(address);
    EXPECT_EQ(CallFirst(Probe_SyncStub(probe.Uri()), "x")->text(), "x") << probe.Uri();
  }
  EXPECT_NE(access(path.c_str(), F_OK), 0) << "the socket's file was left behind";
}

TEST_F(Unary, WorksInProcessWithoutASocket) {
  static internal::SystemCalls no_sockets;
  no_sockets.socket = [](int, int, int) { return errno = EPERM, -1; };
  const internal::ScopedSystemCalls scope(&no_sockets);
  RpcChannel channel;
  ASSERT_TRUE(StartInProcess(&probe_.server, &channel));
  for (const size_t size : {1, 3'000'000}) {
    EXPECT_EQ(CallFirst(Probe_SyncStub(&channel), std::string(size, 'x'))->text().size(), size);
  }
  probe_.server.Stop();
  probe_.server.Join();
  EXPECT_FALSE(CallFirst(Probe_SyncStub(&channel), ""));
}

TEST_F(Unary, GivesEachOfManyConcurrentCallersItsOwnReply) {
  probe_.Start();
  std::vector<Fiber> callers(100);
  for (size_t i = 0; i < callers.size(); ++i) {
    callers[i] = Fiber([this, i] {
      for (int j = 0; j < 30; ++j) {
        const std::string text = std::to_string(i * 1000 + j);
        EXPECT_EQ(CallFirst(Probe_SyncStub(probe_.Uri()), text)->text(), text);
      }
    });
  }
  for (Fiber& caller : callers) caller.join();
}

TEST_F(Unary, AsyncCallsOverlapAndOutliveTheirRequestAndStub) {
  constexpr int kCalls = 20;
  fiber::Latch all_here(kCalls);
  probe_.service.first = [&](const Note& request, Note* response, RpcServerController*) {
    all_here.arrive_and_wait();
    *response = request;
  };
  probe_.Start();
  std::vector<RpcClientController> controllers(kCalls);
  std::vector<Future<Expected<Note, Status>>> replies(kCalls);
  for (int i = 0; i < kCalls; ++i) {
    controllers[i].SetTimeout(kPatience);
    replies[i] = Probe_AsyncStub(probe_.Uri()).First(NoteOf(std::to_string(i)), &controllers[i]);
  }
  for (int i = 0; i < kCalls; ++i) {
    EXPECT_EQ(fiber::BlockingGet(std::move(replies[i]))->text(), std::to_string(i));
  }
}

TEST_F(Unary, AFailureNamesItsCauseAndSparesTheNextCall) {
  probe_.service.first = [](const Note& request, Note*, RpcServerController* controller) {
    if (request.text() == "fail") controller->SetFailed(12345, "boom");
    if (request.text() == "zero") controller->SetFailed(0, "no code");
    if (request.text() == "throw") throw std::runtime_error("out of cheese");
  };
  probe_.Start();
  Probe_SyncStub stub(probe_.Uri());
  EXPECT_EQ(CallFirst(stub, "fail").error().ToString(), Status(12345, "boom").ToString());
  EXPECT_EQ(CallFirst(stub, "zero").error().code(), rpc::STATUS_FAILED);
  const Status thrown = CallFirst(stub, "throw").error();
  EXPECT_EQ(thrown.code(), rpc::STATUS_FAILED);
  EXPECT_TRUE(!Mentions(thrown, "out of cheese") && Mentions(thrown, "Probe.First"));
  EXPECT_EQ(stub.Unimplemented(Note()).error().code(), rpc::STATUS_METHOD_NOT_FOUND);
  EXPECT_TRUE(CallFirst(stub, "fine"));
}

TEST_F(Unary, ALateReplyDoesNotReachTheNextCall) {
  fiber::Latch timed_out(1);
  fiber::Latch replied(1);
  probe_.service.second = [&](const Note&, Note* response, RpcServerController* controller) {
    timed_out.wait();
    response->set_text("late");
    controller->WriteResponseImmediately();
    replied.count_down();
  };
  probe_.Start();
  Probe_SyncStub stub(probe_.Uri());
  RpcClientController controller;
  controller.SetTimeout(20ms);
  EXPECT_EQ(stub.Second(Note(), &controller).error().code(), rpc::STATUS_TIMEOUT);
  EXPECT_TRUE(controller.Failed());
  timed_out.count_down();
  EXPECT_EQ(CallFirst(stub, "next")->text(), "next");
  probe_.server.Stop();
  probe_.server.Join();
}

TEST_F(Unary, TheHandlerSeesItsCallersAddressAndDeadline) {
  probe_.service.first = [](const Note&, Note*, RpcServerController* controller) {
    EXPECT_TRUE(controller->GetRemotePeer().IsLoopback());
    const auto allowed =
        controller->GetTimeout().value_or(SteadyTime()) - controller->GetTimestampReceived();
    EXPECT_EQ(allowed, kPatience);
  };
  probe_.Start();
  EXPECT_TRUE(CallFirst(Probe_SyncStub(probe_.Uri()), ""));
}

TEST_F(Unary, AnEarlyReplyArrivesWhileTheHandlerGoesOn) {
  fiber::Latch received(1);
  probe_.service.first = [&](const Note&, Note* response, RpcServerController* controller) {
    response->set_text("early");
    controller->WriteResponseImmediately();
    response->set_text("late");
    received.wait();
  };
  probe_.Start();
  EXPECT_EQ(CallFirst(Probe_SyncStub(probe_.Uri()), "")->text(), "early");
  received.count_down();
  probe_.server.Stop();
  probe_.server.Join();
}

TEST_F(Unary, UsesAsManyConnectionsAsItIsAllowed) {
  std::mutex mutex;
  std::set<uint16_t> ports;
  probe_.service.first = [&](const Note&, Note*, RpcServerController* controller) {
    const std::lock_guard lock(mutex);
    ports.insert(controller->GetRemotePeer().Port());
  };
  probe_.Start();
  RpcChannel::Options options;
  options.max_connections_per_server = 6;  // Three in this thread's group.
  RpcChannel channel;
  ASSERT_TRUE(channel.Open(probe_.Uri(), options));
  for (int i = 0; i < 12; ++i) EXPECT_TRUE(CallFirst(Probe_SyncStub(&channel), ""));
  EXPECT_EQ(ports.size(), 3);
}

TEST_F(Unary, RoundRobinSharesCallsEvenly) {
  ProbeServer other;
  std::atomic<int> calls[2] = {0, 0};
  probe_.service.first = [&](auto&&...) { ++calls[0]; };
  other.service.first = [&](auto&&...) { ++calls[1]; };
  probe_.Start();
  other.Start();
  RpcChannel::Options options;
  options.override_nslb = "list+rr";
  RpcChannel channel;
  ASSERT_TRUE(channel.Open(probe_.Uri() + "," + other.address.ToString(), options));
  for (int i = 0; i < 10; ++i) EXPECT_TRUE(CallFirst(Probe_SyncStub(&channel), ""));
  EXPECT_EQ(calls[0], 5);
  EXPECT_EQ(calls[1], 5);
}

TEST_F(Unary, ReconnectsToAServerThatCameBack) {
  const std::string name = "unix:@flare-restart-" + std::to_string(getpid());
  const Probe_SyncStub stub("flare://" + name);
  for (int life = 0; life < 3; ++life) {
    ProbeServer probe;
    probe.Start(EndpointFromString(name).value_or(Endpoint()));
    EXPECT_TRUE(Eventually([&] { return CallFirst(stub, "").has_value(); }));
  }
}

TEST_F(Unary, AnUnreachableServerIsNamed) {
  const DeadAddress dead;
  const Status status =
      CallFirst(Probe_SyncStub("flare://" + dead.address().ToString()), "").error();
  EXPECT_EQ(status.code(), rpc::STATUS_FAIL_TO_CONNECT);
  EXPECT_TRUE(Mentions(status, dead.address().ToString())) << status.ToString();
}

TEST_F(Unary, ABadUriFailsCallsWithItsFault) {
  const std::pair<const char*, const char*> cases[] = {
      {"127.0.0.1:1", "lacks a protocol"},
      {"gopher://127.0.0.1:1", "no protocol is named \"gopher\""},
      {"flare://127.0.0.1", "host:port"},
      {"flare://127.0.0.1:99999", "host:port"},
      {"flare://127.0.0.1:1,", "host:port"}};
  for (const auto& [uri, fault] : cases) {
    const Status status = CallFirst(Probe_SyncStub(uri), "").error();
    EXPECT_EQ(status.code(), rpc::STATUS_INVALID_CHANNEL);
    EXPECT_TRUE(Mentions(status, fault)) << status.ToString();
  }
}

TEST_F(Unary, AMistakeInTheSetUpFailsStart) {
  probe_.Start();
  const auto starts = [](const std::function<void(ProbeServer&)>& mistake) {
    ProbeServer probe;
    probe.server.ListenOn(EndpointFromIpv4("127.0.0.1", 0));
    mistake(probe);
    return probe.server.Start();
  };
  EXPECT_TRUE(starts([](ProbeServer&) {}));
  EXPECT_FALSE(starts([&](ProbeServer& probe) { probe.server.ListenOn(probe_.address); }));
  EXPECT_FALSE(starts([](ProbeServer& probe) { probe.server.AddService(&probe.service); }));
  EXPECT_FALSE(starts([](ProbeServer& probe) { probe.server.AddProtocol("gopher"); }));
}

TEST_F(Unary, TheConnectionFilterTurnsPeersAway) {
  std::atomic<bool> admit{false};
  Server::Options options;
  options.conn_filter = [&](const Endpoint&) { return admit.load(); };
  ProbeServer probe(options);
  probe.Start();
  EXPECT_TRUE(RawPeer::ConnectTo(probe.address).Ends());
  admit = true;
  EXPECT_TRUE(CallFirst(Probe_SyncStub(probe.Uri()), ""));
}

TEST(Runtime, MayEndBeforeAChannel) {
  RpcChannel channel;
  RawListener listener;
  const Runtime runtime(WithWorkers(1));
  ASSERT_TRUE(channel.Open("flare://" + listener.address().ToString()));
  RpcClientController controller;
  controller.SetTimeout(1ms);
  EXPECT_FALSE(Probe_SyncStub(&channel).First(Note(), &controller));
}

}  // namespace
}  // namespace flare::test
