// Probes, Stop and Join; and faults, after each of which Join shows that nothing was left behind.
#include <google/protobuf/stubs/callback.h>
#include <netinet/in.h>
#include <netinet/tcp.h>

#include <filesystem>
#include <vector>

#include "flare/base/internal/system_calls.h"
#include "flare/fiber/async.h"
#include "flare/fiber/future.h"
#include "flare/io/internal/socket.h"
#include "tests/rpc/pressure.h"
#include "tests/support/gate.h"

namespace flare::test {
namespace {

using namespace std::chrono_literals;
using internal::ScopedSystemCalls;
using internal::SystemCalls;
using rpc::STATUS_OUT_OF_SERVICE;

class Shutdown : public testing::Test {
 protected:
  Runtime runtime_{WithWorkers(2, /*group_size=*/1)};
  Server::Options options_;
  WaitingRoom room_;
};

using Probes = Shutdown;

TEST_F(Probes, ReadinessFollowsTheApplicationAndThenStopWhileCallsGoOn) {
  options_.drain_delay = 3s;
  options_.admin_address = "127.0.0.1:0";
  ProbeServer probe(options_);
  probe.Start();
  const auto expect = [&](int status, const char* body) {
    for (const Endpoint& address : {probe.address, probe.server.GetAdminAddress()}) {
      const RawHttpMessage page = Fetch(address, HttpGet("/readyz"));
      EXPECT_EQ(page.status(), status);
      EXPECT_EQ(page.body, body);
      EXPECT_EQ(Fetch(address, HttpGet("/healthz")).status(), 200);
    }
    EXPECT_EQ(Fetch(probe.address, HttpPost(kFirstMethod)).status(), 200);
  };
  expect(200, "ready\n");
  probe.server.SetReady(false);
  expect(503, "not ready\n");
  probe.server.SetReady(true);
  probe.server.Stop();
  expect(503, "stopping\n");
}

TEST_F(Probes, TheAdminPortServesOnlyPagesAndOutlastsTheCalls) {
  options_.admin_address = "127.0.0.1:0";
  options_.no_builtin_pages = true;
  options_.drain_delay = 20ms;
  ProbeServer probe(options_);
  probe.service.first = room_.Handler();
  probe.Start();
  const Endpoint admin = probe.server.GetAdminAddress();
  EXPECT_EQ(Fetch(probe.address, HttpGet("/healthz")).status(), 404);
  EXPECT_EQ(Fetch(admin, HttpPost(kFirstMethod)).status(), 404);
  {
    RawPeer peer = RawPeer::ConnectTo(probe.address);
    peer.Send(AnnouncingGoAway(RawCall(1, kFirstMethod, "")));
    EXPECT_TRUE(room_.AwaitArrivals(1));
    probe.server.Stop();
    EXPECT_TRUE(ReadMeta(peer).go_away);
    EXPECT_EQ(Fetch(admin, HttpGet("/healthz")).status(), 200);
    room_.Open();
  }
  EXPECT_TRUE(probe.server.Join());
  EXPECT_TRUE(internal::BindSocket(admin));
}

TEST_F(Probes, TheApplicationMayHaveItsOwnAndABadAdminAddressFailsStart) {
  ProbeServer probe;
  probe.server.AddHttpHandler("/healthz", NewHttpGetHandler([](auto&&, auto* response, auto*) {
                                response->set_body(std::string("mine"));
                              }));
  probe.Start();
  EXPECT_EQ(Fetch(probe.address, HttpGet("/healthz")).body, "mine");

  options_.admin_address = "9090";
  Server server(options_);
  server.ListenOn(EndpointFromIpv4("127.0.0.1", 0));
  EXPECT_FALSE(server.Start());
}

TEST_F(Shutdown, CallsInFlightFinishAndOneThatCrossesTheNoticeIsMarked) {
  ProbeServer probe;
  probe.service.first = room_.Handler();
  probe.Start();
  RawPeer ours = RawPeer::ConnectTo(probe.address);
  RawPeer theirs = RawPeer::ConnectTo(probe.address);  // It announces no extension.
  EXPECT_EQ(ReadMeta(ours.Send(AnnouncingGoAway(RawCall(1, kSecondMethod, "")))).extensions & 1, 1);
  for (RawPeer* peer : {&ours, &theirs}) peer->Send(RawCall(2, kFirstMethod, ""));
  EXPECT_TRUE(room_.AwaitArrivals(2));

  probe.server.Stop();
  EXPECT_TRUE(ReadMeta(ours).go_away);
  for (RawPeer* peer : {&ours, &theirs}) {
    EXPECT_TRUE(IsRefusal(ReadMeta(peer->Send(RawCall(3, kFirstMethod, ""))), STATUS_OUT_OF_SERVICE,
                          "stopping"));
  }
  room_.Open();
  for (RawPeer* peer : {&ours, &theirs}) {
    EXPECT_EQ(ReadMeta(*peer).status, 0);
    EXPECT_TRUE(peer->Ends());
    peer->CloseForWriting();
  }
  EXPECT_TRUE(probe.server.Join());
  EXPECT_EQ(room_.arrivals(), 2);
}

TEST_F(Shutdown, TheLastHttpReplySaysThatTheConnectionCloses) {
  ProbeServer probe;
  probe.service.first = room_.Handler();
  probe.Start();
  HttpPeer peer(RawPeer::ConnectTo(probe.address));
  peer.Send(HttpPost(kFirstMethod) + HttpPost(kFirstMethod));
  EXPECT_TRUE(room_.AwaitArrivals(2));
  probe.server.Stop();
  room_.Open();
  for (const char* connection : {"(absent)", "close"}) {
    const RawHttpMessage reply = peer.Read();
    EXPECT_EQ(reply.status(), 200);
    EXPECT_EQ(reply.header("connection"), connection);
  }
  EXPECT_TRUE(peer.Ends());
}

TEST_F(Shutdown, ALargeReplyReachesAPeerThatKeepsSending) {
  const std::string large(size_t{3} << 20, 'x');
  ProbeServer probe;
  probe.service.first = [&](auto&&, Note* response, auto*) {
    room_.Wait();
    response->set_text(large);
  };
  probe.Start();
  RawPeer peer = RawPeer::ConnectTo(probe.address);
  peer.Send(RawCall(1, kFirstMethod, ""));
  EXPECT_TRUE(room_.AwaitArrivals(1));
  probe.server.Stop();
  room_.Open();
  const std::string endless = RawCall(2, kFirstMethod, large);
  size_t received = 0;
  for (size_t sent = 0; received < large.size(); ++sent) {
    const size_t got = peer.Send(endless.substr(sent, 1)).Read(65536).size();
    ASSERT_NE(got, 0);
    received += got;
  }
}

TEST_F(Shutdown, AClientThatIsSentAwayFinishesItsCallsAndHangsUp) {
  RawListener listener;
  auto reply =
      fiber::Async(CallFirst, Probe_SyncStub("flare://" + listener.address().ToString()), "");
  RawPeer server = listener.Accept();
  EXPECT_EQ(ReadMeta(server).extensions & 1, 1);
  server.Send(
      FromHex("435052460700000000000000000000000800"
              "3801c83e01"));
  server.Send(FromHex("435052460800000000000000000000000801320208003801"));
  EXPECT_TRUE(fiber::BlockingGet(std::move(reply)));
  EXPECT_TRUE(server.Ends());
}

TEST_F(Shutdown, NoCallFailsWhileOneOfTwoServersStopsUnderLoad) {
  for (const char* scheme : {"flare", "http+pb"}) {
    ProbeServer leaving;
    ProbeServer staying;
    std::atomic<int> served{0};
    leaving.service.first = [&](auto&&...) { ++served; };
    leaving.Start();
    staying.Start();
    const Probe_SyncStub stub(leaving.Uri(scheme) + "," + staying.address.ToString());
    std::atomic<bool> done{false};
    std::vector<Fiber> callers;
    callers.reserve(8);
    for (int i = 0; i < 8; ++i) {
      callers.emplace_back([&] {
        while (!done) {
          const auto reply = CallFirst(stub, "");
          ASSERT_TRUE(reply) << scheme << ": " << reply.error().ToString();
        }
      });
    }
    EXPECT_TRUE(Eventually([&] { return served > 200; }));
    leaving.server.Stop();
    EXPECT_TRUE(leaving.server.Join());
    done = true;
    for (Fiber& caller : callers) caller.join();
  }
}

TEST_F(Shutdown, IdleAndHalfSentConnectionsDoNotHoldItUp) {
  options_.shutdown_timeout = 1h;
  ProbeServer probe(options_);
  probe.Start();
  RawPeer used = RawPeer::ConnectTo(probe.address);
  ReadMeta(used.Send(RawCall(1, kFirstMethod, "")));
  const RawPeer silent = RawPeer::ConnectTo(probe.address);
  RawPeer half = RawPeer::ConnectTo(probe.address);
  half.Send(RawCall(1, kFirstMethod, "").substr(0, 20));
  probe.server.Stop();
  EXPECT_TRUE(probe.server.Join());
}

TEST_F(Shutdown, AHandlerMayStopAndJoin) {
  ProbeServer probe;
  probe.service.first = [&](auto&&...) {
    probe.server.Stop();
    EXPECT_FALSE(probe.server.Join());
  };
  probe.Start();
  auto reply = fiber::Async(CallFirst, Probe_SyncStub(probe.Uri()), "");
  EXPECT_TRUE(probe.server.Join());
  EXPECT_TRUE(fiber::BlockingGet(std::move(reply)));
}

TEST_F(Shutdown, JoinCancelsWhatOutlastsItsDeadline) {
  options_.shutdown_timeout = 10ms;
  ProbeServer probe(options_);
  probe.service.first = [&](auto&&, auto*, RpcServerController* controller) {
    EXPECT_FALSE(controller->IsCanceled());
    controller->NotifyOnCancel(google::protobuf::NewCallback(&room_, &WaitingRoom::Open));
    room_.Wait();
    EXPECT_TRUE(controller->IsCanceled());
  };
  probe.Start();
  RawPeer peer = RawPeer::ConnectTo(probe.address);
  peer.Send(RawCall(1, kFirstMethod, ""));
  EXPECT_TRUE(room_.AwaitArrivals(1));
  probe.server.Stop();
  EXPECT_TRUE(probe.server.Join());
  const SeenMeta reply = ReadMeta(peer);
  EXPECT_EQ(reply.status, STATUS_OUT_OF_SERVICE);
  EXPECT_FALSE(reply.never_started);
}

TEST_F(Shutdown, JoinReturnsEvenIfAHandlerDoesNot) {
  options_.shutdown_timeout = 10ms;
  ProbeServer probe(options_);
  probe.service.first = room_.Handler();
  probe.Start();
  RawPeer peer = RawPeer::ConnectTo(probe.address);
  peer.Send(RawCall(1, kFirstMethod, ""));
  EXPECT_TRUE(room_.AwaitArrivals(1));
  probe.server.Stop();
  EXPECT_FALSE(probe.server.Join());
  EXPECT_TRUE(peer.Ends());
  room_.Open();
  EXPECT_TRUE(Eventually([&] { return probe.server.Join(); }));
}

TEST(ShutdownWithEveryThreadHeld, AnswersProbesAndKeepsItsDeadlines) {
  Runtime::Options one_thread = WithWorkers(1);
  one_thread.max_spare_workers = 0;
  const Runtime runtime(one_thread);
  Server::Options options;
  options.drain_delay = options.shutdown_timeout = 10ms;
  Gate database;
  ProbeServer probe(options);
  probe.service.first = [&](auto&&...) { database.Pass(); };
  probe.Start();
  RawPeer peer = RawPeer::ConnectTo(probe.address);
  peer.Send(RawCall(1, kFirstMethod, ""));
  EXPECT_TRUE(database.AwaitArrivals(1));
  EXPECT_EQ(Fetch(probe.address, HttpGet("/healthz")).status(), 200);
  probe.server.Stop();
  EXPECT_FALSE(probe.server.Join());
  EXPECT_TRUE(peer.Ends());
  database.Open();
  EXPECT_TRUE(Eventually([&] { return probe.server.Join(); }));
}

TEST(ShutdownWithEveryThreadHeld, IsNotHeldUpByAFilterThatBlocksOnAProbe) {
  struct Blocking final : HttpFilter {
    Action OnFilter(HttpRequest*, HttpResponse*, HttpServerContext*) override {
      gate->Pass();
      return Action::KeepProcessing;
    }
    Gate* gate = nullptr;
  };
  Runtime::Options one_thread = WithWorkers(1);
  one_thread.max_spare_workers = 0;
  const Runtime runtime(one_thread);
  Server::Options options;
  options.admin_address = "127.0.0.1:0";
  Gate database;
  ProbeServer probe(options);
  auto filter = std::make_unique<Blocking>();
  filter->gate = &database;
  probe.server.AddHttpFilter(std::move(filter));
  probe.Start();
  std::vector<RawPeer> peers;
  for (int i = 0; i < 3; ++i) {
    peers.emplace_back(RawPeer::ConnectTo(probe.address)).Send(HttpGet("/healthz"));
    EXPECT_TRUE(database.AwaitArrivals(1));
    EXPECT_EQ(Fetch(probe.server.GetAdminAddress(), HttpGet("/healthz")).status(), 200);
  }
  probe.server.Stop();
  EXPECT_EQ(database.arrivals(), 1);
  database.Open();
}

// The limit on calls is so low that a call which a fault had lost would get later ones refused.
class Faults : public testing::Test {
 protected:
  static constexpr int kCalls = 100;

  static ptrdiff_t OpenDescriptors() {
    return std::distance(std::filesystem::directory_iterator("/proc/self/fd"), {});
  }
  static Server::Options FewCalls() {
    Server::Options options;
    options.max_concurrent_requests = kCalls;
    return options;
  }

  void SetUp() override {
    probe_.service.second = room_.Handler();
    probe_.Start();
    descriptors_ = OpenDescriptors();
  }

  void TearDown() override {
    EXPECT_TRUE(Eventually([&] { return OpenDescriptors() <= descriptors_; }));
    EXPECT_TRUE(Eventually([&] {
      RawPeer peer = RawPeer::ConnectTo(probe_.address);
      peer.Send(Calls(kFirstMethod));
      int failed = 0;
      for (int i = 0; i < kCalls; ++i) failed += ReadMeta(peer).status != 0;
      return failed == 0;
    }));
    probe_.server.Stop();
    EXPECT_TRUE(probe_.server.Join());
  }

  static std::string Calls(std::string_view method) {
    std::string frames;
    for (int id = 1; id <= kCalls; ++id) frames += RawCall(id, method, "");
    return frames;
  }

  // Over a channel of its own, whose connection ends with it.
  Expected<Note, Status> Call(std::string_view scheme, std::string text) {
    RpcChannel channel;
    EXPECT_TRUE(channel.Open(probe_.Uri(scheme)));
    return CallFirst(Probe_SyncStub(&channel), std::move(text));
  }

  static int FailWith(int error) {
    errno = error;
    return -1;
  }

  static inline std::atomic<int> turn{0};

  Runtime runtime_{WithWorkers(2)};
  WaitingRoom room_;
  ProbeServer probe_{FewCalls()};
  ptrdiff_t descriptors_ = 0;
};

TEST_F(Faults, ShortWritesAndInterruptionsChangeNoByte) {
  static SystemCalls calls;
  calls.recv = [](int fd, void* to, size_t size, int flags) -> ssize_t {
    return ++turn % 3 == 0 ? FailWith(EINTR) : recv(fd, to, size, flags);
  };
  // Sent in such pieces, messages also come in short reads.
  calls.send = [](int fd, const void* from, size_t size, int flags) -> ssize_t {
    if (++turn % 3 == 0) return FailWith(EINTR);
    return send(fd, from, std::min<size_t>(size, 1 + turn % 97), flags);
  };
  calls.sendmsg = [](int fd, const msghdr* message, int flags) {
    return calls.send(fd, message->msg_iov->iov_base, message->msg_iov->iov_len, flags);
  };
  calls.accept4 = [](int fd, sockaddr* peer, socklen_t* length, int flags) {
    return ++turn % 2 == 0 ? FailWith(EINTR) : accept4(fd, peer, length, flags);
  };
  calls.connect = [](int fd, const sockaddr* peer, socklen_t length) {
    return connect(fd, peer, length) == 0 ? 0 : FailWith(errno == EINPROGRESS ? EINTR : errno);
  };
  const ScopedSystemCalls scope(&calls);
  std::string text;
  for (int i = 0; i < 20'000; ++i) text += std::to_string(i);
  for (const char* scheme : {"flare", "http+pb", "http+json"}) {
    const auto reply = Call(scheme, text);
    ASSERT_TRUE(reply) << reply.error().ToString();
    EXPECT_TRUE(reply->text() == text);
  }
}

TEST_F(Faults, AServerOutOfDescriptorsServesItsConnectionsAndLaterAcceptsTheRest) {
  RawPeer old = RawPeer::ConnectTo(probe_.address);
  EXPECT_EQ(ReadMeta(old.Send(RawCall(1, kFirstMethod, ""))).status, 0);
  static SystemCalls calls;
  calls.accept4 = [](int, sockaddr*, socklen_t*, int) { return ++turn, FailWith(EMFILE); };
  turn = 0;
  auto scope = std::make_unique<ScopedSystemCalls>(&calls);
  RawPeer waiting = RawPeer::ConnectTo(probe_.address);
  waiting.Send(RawCall(1, kFirstMethod, ""));
  EXPECT_TRUE(Eventually([] { return turn >= 2; }));
  EXPECT_EQ(ReadMeta(old.Send(RawCall(2, kFirstMethod, ""))).status, 0);
  scope.reset();
  EXPECT_EQ(ReadMeta(waiting).status, 0);
}

TEST_F(Faults, AClientOutOfDescriptorsSaysSo) {
  static SystemCalls calls;
  calls.socket = [](int, int, int) { return FailWith(EMFILE); };
  const ScopedSystemCalls scope(&calls);
  const Status failure = Call("flare", "").error();
  EXPECT_EQ(failure.code(), rpc::STATUS_FAIL_TO_CONNECT);
  EXPECT_TRUE(Has(failure.message(), "Too many open files")) << failure.message();
}

TEST_F(Faults, CallsThatGetNoStackAreRefusedEachExactlyOnce) {
  static SystemCalls calls;
  calls.mmap = [](void*, size_t, int, int, int, off_t) { return FailWith(ENOMEM), MAP_FAILED; };
  const ScopedSystemCalls scope(&calls);
  RawPeer peer = RawPeer::ConnectTo(probe_.address);
  peer.Send(Calls(kSecondMethod)).CloseForWriting();
  std::vector<int> answers(kCalls);
  for (int i = 0; i < kCalls; ++i) {
    const SeenMeta reply = ReadMeta(peer);
    EXPECT_TRUE(IsRefusal(reply, rpc::STATUS_OVERLOADED, "no stack"));
    ++answers.at(reply.id - 1);
  }
  EXPECT_EQ(answers, std::vector<int>(kCalls, 1));
  EXPECT_TRUE(peer.Ends());
}

TEST_F(Faults, AResetInMidCallLeavesNothingBehind) {
  RawPeer peer = RawPeer::ConnectTo(probe_.address);
  peer.Send(Calls(kSecondMethod) + "CPRF");
  EXPECT_TRUE(room_.AwaitArrivals(kCalls));
  peer.Reset();
  EXPECT_TRUE(Eventually([&] { return OpenDescriptors() <= descriptors_; }));
  room_.Open();
}

TEST_F(Faults, WritesThatFailEndTheirCallAtOnce) {
  static SystemCalls calls;
  calls.send = [](int, const void*, size_t, int) -> ssize_t { return FailWith(EPIPE); };
  calls.sendmsg = [](int, const msghdr*, int) -> ssize_t { return FailWith(EPIPE); };
  const ScopedSystemCalls scope(&calls);
  EXPECT_EQ(Call("flare", "").error().code(), rpc::STATUS_IO_ERROR);
}

// The kernel takes two minutes to give up on a peer, so this checks that it has been asked to, and
// then gives its verdict for it.
TEST_F(Faults, APeerThatVanishesIsWatchedForAndItsCallsEnd) {
  static SystemCalls calls;
  calls.recv = [](int fd, void*, size_t, int) -> ssize_t {
    int keep_alive = 0;
    int timeout_ms = 0;
    socklen_t size = sizeof(int);
    getsockopt(fd, SOL_SOCKET, SO_KEEPALIVE, &keep_alive, &size);
    getsockopt(fd, IPPROTO_TCP, TCP_USER_TIMEOUT, &timeout_ms, &size);
    EXPECT_EQ(keep_alive, 1);
    EXPECT_EQ(timeout_ms, 120'000);
    return FailWith(ETIMEDOUT);
  };
  const ScopedSystemCalls scope(&calls);
  EXPECT_EQ(Call("flare", "").error().code(), rpc::STATUS_IO_ERROR);
}

}  // namespace
}  // namespace flare::test
