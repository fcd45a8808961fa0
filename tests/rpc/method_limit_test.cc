// The limits of one method: those that it finds, and those that it is given.
#include <fmt/core.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <deque>
#include <fstream>
#include <latch>
#include <mutex>
#include <thread>
#include <vector>

#include "flare/base/internal/sanitizers.h"
#include "flare/fiber/internal/context/call_scope.h"
#include "flare/fiber/this_fiber.h"
#include "flare/rpc/internal/server/admission/allowance.h"
#include "flare/rpc/internal/server/method_limits.h"
#include "flare/rpc/trace.h"
#include "tests/rpc/limited.flare.pb.h"
#include "tests/rpc/pressure.h"

namespace flare::test {
namespace {

using namespace std::chrono_literals;
using rpc::STATUS_OVERLOADED;

TEST(Allowance, AllOfItCanBeHeldByOneGroupAndNoMore) {
  internal::Allowance allowance(4);
  allowance.SetLimit(100);
  for (int i = 0; i < 100; ++i) {
    ASSERT_TRUE(allowance.HasRoom(1));
    allowance.Take(1, 1);
  }
  EXPECT_FALSE(allowance.HasRoom(1));
  allowance.SetLimit(50);
  for (size_t group = 0; group < 4; ++group) EXPECT_FALSE(allowance.HasRoom(group));
  allowance.Give(1, 51);
  for (size_t group = 0; group < 4; ++group) EXPECT_TRUE(allowance.HasRoom(group));
}

// A queue inside a handler, which moves when the test says.
class Turnstile {
 public:
  void Pass() {
    const auto turn = std::make_shared<fiber::Latch>(1);
    {
      const std::lock_guard lock(mutex_);
      if (open_) return;
      waiting_.push_back(turn);
    }
    turn->wait();
  }
  void Let(size_t calls) {
    const std::lock_guard lock(mutex_);
    for (; calls > 0 && !waiting_.empty(); --calls, waiting_.pop_front()) {
      waiting_.front()->count_down();
    }
  }
  void Open() {
    {
      const std::lock_guard lock(mutex_);
      open_ = true;
    }
    Let(SIZE_MAX);
  }

 private:
  std::mutex mutex_;
  std::deque<std::shared_ptr<fiber::Latch>> waiting_;
  bool open_ = false;
};

class MethodLimit : public testing::Test {
 protected:
  // First and /query wait at the turnstile.
  void Start() {
    probe_ = std::make_unique<ProbeServer>(options_);
    probe_->service.first = [this](auto&&...) { turnstile_.Pass(); };
    probe_->server.AddHttpHandler("/query",
                                  NewHttpGetHandler([this](auto&&...) { turnstile_.Pass(); }));
    probe_->Start();
  }
  void TearDown() override { turnstile_.Open(); }

  RawPeer Connect() const { return RawPeer::ConnectTo(probe_->address); }
  std::string Page(std::string_view path) const {
    return Fetch(probe_->address, fmt::format("GET {}?token={} HTTP/1.1\r\nHost: localhost\r\n\r\n",
                                              path, probe_->server.GetInspectToken()))
        .body;
  }

  // -1 if there is no such series.
  int Metric(const std::string& series) const {
    const std::string page = Page("/metrics");
    const size_t at = page.find(series + ' ');
    return at == std::string::npos ? -1 : std::stoi(page.substr(at + series.size()));
  }
  int Gauge(std::string_view name, std::string_view method) const {
    return Metric(fmt::format(R"(flare_server_method_{}{{method="{}"}})", name, method));
  }
  int Ended(std::string_view method, std::string_view status) const {
    constexpr char kSeries[] = R"(flare_server_calls_total{{method="{}",status="{}"}})";
    return std::max(Metric(fmt::format(fmt::runtime(kSeries), method, status)), 0);
  }

  // Lets one call through for every two that `send` makes, until `method` has a limit.
  bool Overload(std::string_view method, const std::function<void()>& send) {
    return Eventually([&] {
      for (int i = 0; i < 10; ++i) {
        for (int call = 0; call < 4; ++call) send();
        std::this_thread::sleep_for(5ms);  // The pace of the load.
        turnstile_.Let(2);
      }
      const int limit = Gauge("limit", method);
      return limit != -1 && limit < Gauge("calls_in_flight", method);
    });
  }

  static std::string Calls(int count, const std::string& message = "") {
    std::string frames;
    for (int id = 1; id <= count; ++id) frames += RawCall(id, kFirstMethod, message);
    return frames;
  }

  // How many of the next `replies` are refusals that say `why`. The others must have succeeded.
  static int CountRefusals(RawPeer& peer, int replies, std::string_view why) {
    int refused = 0;
    for (int i = 0; i < replies; ++i) {
      const SeenMeta reply = ReadMeta(peer);
      if (reply.status == 0) continue;
      EXPECT_TRUE(IsRefusal(reply, STATUS_OVERLOADED, why));
      ++refused;
    }
    return refused;
  }

  bool OtherMethodIsServed(const std::string& message = "") const {
    RawPeer peer = Connect();
    return ReadMeta(peer.Send(RawCall(1, kSecondMethod, message))).status == 0;
  }

  Runtime runtime_{WithWorkers(2, /*group_size=*/1)};
  Server::Options options_;
  Turnstile turnstile_;
  std::unique_ptr<ProbeServer> probe_;
};

TEST_F(MethodLimit, IsFoundForAQueueInsideAHandlerAndLiftedAfterIt) {
  Start();
  RawPeer peers[] = {Connect(), Connect()};
  int sent = 0;
  ASSERT_TRUE(Overload(kFirstMethod, [&] { peers[sent++ % 2].Send(Calls(1)); }));

  RawPeer late = Connect();
  late.Send(Calls(100));
  EXPECT_TRUE(IsRefusal(ReadMeta(late), STATUS_OVERLOADED, "automatic limit"));
  EXPECT_TRUE(OtherMethodIsServed());

  turnstile_.Open();
  EXPECT_TRUE(Eventually([&] { return Gauge("limit", kFirstMethod) == -1; }));
  RawPeer next = Connect();
  EXPECT_EQ(CountRefusals(next.Send(Calls(500)), 500, ""), 0);
}

TEST_F(MethodLimit, IsFoundForAnHttpRoute) {
  Start();
  std::vector<RawPeer> peers;
  peers.reserve(100);
  for (int i = 0; i < 100; ++i) peers.push_back(Connect());
  size_t sent = 0;
  ASSERT_TRUE(
      Overload("HTTP /query", [&] { peers[sent++ % peers.size()].Send(HttpGet("/query")); }));
  EXPECT_TRUE(Eventually([&] {
    peers[sent++ % peers.size()].Send(HttpGet("/query"));
    return Has(Page("/inspect/calls"), "HTTP /query may have");
  }));
}

TEST_F(MethodLimit, IsFoundForCallsThatHangPastTheirDeadlinesUnlessThatIsTurnedOff) {
  options_.method_limits[std::string(kSecondMethod)] = {.automatic_limit = false};
  probe_ = std::make_unique<ProbeServer>(options_);
  probe_->service.first = probe_->service.second = [this](auto&&...) { turnstile_.Pass(); };
  probe_->Start();
  RawPeer peer = Connect();
  const std::string timeout_of_100_ms = FromHex("2a022064");
  const int refused_before = Ended(kFirstMethod, "overloaded");
  EXPECT_TRUE(Eventually([&] {
    for (const std::string_view method : {kSecondMethod, kFirstMethod}) {
      peer.Send(WithMeta(RawCall(1, method, ""), timeout_of_100_ms));
    }
    return Ended(kFirstMethod, "overloaded") > refused_before;
  }));
  EXPECT_LE(Gauge("limit", kFirstMethod), Gauge("calls_in_flight", kFirstMethod) + 1);
  EXPECT_GT(Gauge("limit", kSecondMethod), 100'000);
}

TEST_F(MethodLimit, IsFoundForARelayWithoutDeadlinesWhoseOnwardCallsTimeOut) {
  probe_ = std::make_unique<ProbeServer>(options_);
  probe_->service.first = [](const Note& request, auto*, RpcServerController* controller) {
    this_fiber::SleepFor(20ms);
    if (request.ByteSizeLong() == 0) return;
    internal::CallScope::Current()->NoteTimeout();
    controller->SetFailed("the dependency has not answered");
  };
  probe_->Start();
  RawPeer peer = Connect();
  for (int i = 0; i < 30; ++i) EXPECT_EQ(CountRefusals(peer.Send(Calls(10)), 10, ""), 0);
  EXPECT_TRUE(Eventually([&] {
    peer.Send(Calls(2, NoteOf("fail").SerializeAsString()));
    std::this_thread::sleep_for(10ms);  // The pace of the load.
    const int limit = Gauge("limit", kFirstMethod);
    return limit != -1 && limit < 1000;
  }));
}

TEST_F(MethodLimit, IsNotFoundForCallsThatOnlyWait) {
  Start();
  RawPeer peer = Connect();
  int sent = 0;
  for (const SteadyTime end = ReadSteadyClock() + 2 * options_.shed_after;
       ReadSteadyClock() < end;) {
    peer.Send(Calls(50));
    sent += 50;
    ASSERT_TRUE(Eventually([&] { return Gauge("calls_in_flight", kFirstMethod) == sent; }));
    std::this_thread::sleep_for(50ms);  // The pace of the load.
  }
  turnstile_.Open();
  EXPECT_EQ(CountRefusals(peer, sent, ""), 0);
}

TEST_F(MethodLimit, KeepsAMethodThatHangsFromTakingAllOfTheServersCalls) {
  options_.max_concurrent_requests = 100;
  Start();
  RawPeer peer = Connect();
  peer.Send(Calls(60));
  ASSERT_TRUE(Eventually([&] { return Gauge("limit", kFirstMethod) == 75; }));
  EXPECT_EQ(CountRefusals(peer.Send(Calls(60)), 45, "share of max_concurrent_requests"), 45);
  EXPECT_EQ(Gauge("calls_in_flight", kFirstMethod), 75);
  EXPECT_TRUE(OtherMethodIsServed());
}

TEST_F(MethodLimit, KeepsAMethodThatHangsFromTakingAllOfTheServersBytes) {
  options_.maximum_packet_size = 1 << 20;
  options_.max_buffered_bytes = 8 << 20;
  Start();
  const std::string large = NoteOf(std::string(100'000, 'x')).SerializeAsString();
  RawPeer peer = Connect();
  peer.Send(Calls(10, large));
  ASSERT_TRUE(Eventually([&] { return Gauge("limit", kFirstMethod) != -1; }));
  // Three quarters of 4 MiB are reached by 32 of them.
  EXPECT_EQ(CountRefusals(peer.Send(Calls(40, large)), 18, "share of max_buffered_bytes"), 18);
  EXPECT_TRUE(OtherMethodIsServed(large));
}

TEST_F(MethodLimit, CanBeGivenInCodeForAMethodAndARoute) {
  options_.method_limits = {{std::string(kFirstMethod), {.max_ongoing_requests = 2}},
                            {"/query", {.max_ongoing_requests = 1}}};
  Start();
  RawPeer peer = Connect();
  EXPECT_EQ(CountRefusals(peer.Send(Calls(3)), 1, "max_ongoing_requests"), 1);
  RawPeer occupant = Connect();
  occupant.Send(HttpGet("/query"));
  ASSERT_TRUE(Eventually([&] { return Gauge("calls_in_flight", "HTTP /query") == 1; }));
  EXPECT_EQ(Fetch(probe_->address, HttpGet("/query")).status(), 503);
  EXPECT_EQ(Gauge("limit", kFirstMethod), 2);
  EXPECT_EQ(Gauge("limit", kSecondMethod), -1);
  const std::string methods = Page("/inspect/methods");
  const size_t row = methods.find(R"("in_flight":2,)");
  ASSERT_NE(row, std::string::npos) << methods;
  const std::string fields = methods.substr(row, methods.find('}', row) - row) + ",";
  EXPECT_TRUE(Has(fields, R"("limit":2,)")) << fields;
}

TEST_F(MethodLimit, GivenInCodeWinsOverTheProtoFile) {
  struct Service : SyncLimited {
    void TwoAtOnce(const Note&, Note*, RpcServerController*) override {}
    void Impatient(const Note&, Note*, RpcServerController*) override {}
  };
  const std::string method = "flare.test.Limited.TwoAtOnce";
  const std::pair<Server::MethodLimits, int> cases[] = {{{.max_ongoing_requests = 5}, 5},
                                                        {{.max_ongoing_requests = 0}, -1},
                                                        {{.automatic_limit = false}, 2}};
  for (const auto& [given, expected] : cases) {
    options_.method_limits[method] = given;
    probe_ = std::make_unique<ProbeServer>(options_);
    probe_->server.AddService(std::make_unique<Service>());
    probe_->Start();
    EXPECT_EQ(Gauge("limit", method), expected);
  }
}

TEST_F(MethodLimit, ForAMethodThatIsNotThereFailsStart) {
  for (const char* name : {"flare.test.Probe.Third", "Probe.First", "/nowhere", "/healthz", ""}) {
    options_.method_limits = {{name, {.max_ongoing_requests = 1}}};
    ProbeServer probe(options_);
    probe.server.ListenOn(EndpointFromIpv4("127.0.0.1", 0));
    EXPECT_FALSE(probe.server.Start()) << name;
  }
}

TEST(MethodLimitsFlag, NamesMethodsAndPaths) {
  const auto parsed = internal::ParseMethodLimits(
      "a.B.C:max_ongoing_requests=7, max_queueing_delay_ms=20; /v1/x:get:automatic_limit=off;");
  ASSERT_TRUE(parsed) << parsed.error().message();
  ASSERT_EQ(parsed->size(), 2);
  EXPECT_EQ(parsed->at("a.B.C").max_ongoing_requests, 7);
  EXPECT_EQ(parsed->at("a.B.C").max_queueing_delay, 20ms);
  EXPECT_EQ(parsed->at("a.B.C").automatic_limit, std::nullopt);
  EXPECT_EQ(parsed->at("/v1/x:get").automatic_limit, false);
}

TEST(MethodLimitsFlag, QuotesWhatIsWrong) {
  const std::pair<const char*, const char*> mistakes[] = {
      {"a.B.C", "\"a.B.C\" must be like"},
      {"a.B.C:", "\"a.B.C:\" must be like"},
      {":automatic_limit=on", "must be like"},
      {"a.B.C:max_calls=1", "\"max_calls\" must be max_ongoing_requests"},
      {"a.B.C:max_ongoing_requests", "must be set to a number"},
      {"a.B.C:max_ongoing_requests=-1", "=-1\" must be set to a number"},
      {"a.B.C:max_queueing_delay_ms=5s", "=5s\" must be set to a number"},
      {"a.B.C:max_queueing_delay_ms=4294967296", "must be set to a number"},
      {"a.B.C:automatic_limit=no", "must be set to on or off"}};
  for (const auto& [text, why] : mistakes) {
    const auto parsed = internal::ParseMethodLimits(text);
    ASSERT_FALSE(parsed) << text;
    EXPECT_TRUE(Has(parsed.error().message(), why)) << parsed.error().message();
  }
}

using LateReply = MethodLimit;

TEST_F(LateReply, CountsAsATimeoutOnEveryProtocol) {
  static std::atomic<int> late_spans;
  late_spans = 0;
  SetSpanHook([](const Span& span) {
    late_spans += span.kind == Span::Kind::kServer && span.status.code() == rpc::STATUS_TIMEOUT;
  });
  std::atomic<int> started = 0;
  probe_ = std::make_unique<ProbeServer>();
  probe_->service.first = [&](auto&&, auto*, RpcServerController* controller) {
    ++started;
    this_fiber::SleepUntil(*controller->GetTimeout());
  };
  probe_->Start();
  const int ok_before = Ended(kFirstMethod, "ok");
  StartTrace(/*sampled=*/true);
  int traced = 0;
  for (const std::string_view scheme : {"flare", "http+pb", "grpc", "baidu-std"}) {
    Probe_SyncStub stub(probe_->Uri(scheme));
    const int timeouts_before = Ended(kFirstMethod, "timeout");
    // On a starved machine, a call may not start in time.
    for (const int before = started; started == before;) {
      RpcClientController controller;
      controller.SetTimeout(200ms);
      (void)stub.First(Note(), &controller);
    }
    EXPECT_TRUE(Eventually([&] { return Ended(kFirstMethod, "timeout") > timeouts_before; }))
        << scheme;
    traced += scheme != "baidu-std";
    EXPECT_TRUE(Eventually([&] { return late_spans >= traced; })) << scheme;
  }
  EXPECT_EQ(Ended(kFirstMethod, "ok"), ok_before);
  EXPECT_TRUE(Has(Page("/inspect/calls"), "the reply came after the deadline"));
  probe_.reset();
  SetSpanHook(nullptr);
}

TEST(LimitedAddressSpace, IsNotFilledByTheStacksOfOneSlowMethod) {
  if (FLARE_INTERNAL_ASAN || FLARE_INTERNAL_TSAN) GTEST_SKIP() << "a sanitizer needs it all";
  rlimit before{};
  getrlimit(RLIMIT_AS, &before);
  size_t pages = 0;
  std::ifstream("/proc/self/statm") >> pages;
  const rlimit limit{pages * getpagesize() + (size_t{1} << 30), before.rlim_max};
  ASSERT_EQ(setrlimit(RLIMIT_AS, &limit), 0);
  {
    const Runtime runtime(WithWorkers(1));
    WaitingRoom room;
    ProbeServer probe;
    probe.service.first = room.Handler();
    probe.Start();
    RawPeer peer = RawPeer::ConnectTo(probe.address);
    peer.Send(RawCall(1, kFirstMethod, ""));
    EXPECT_TRUE(Eventually([&] {
      return Fetch(probe.address, HttpGet("/metrics")).body.find("flare_server_method_limit{") !=
             std::string::npos;
    }));
    // As spare workers do on a busy host. glibc would reserve 64 MiB for each.
    std::latch all_have_allocated(8);
    for (std::vector<std::jthread> threads(8); std::jthread & thread : threads) {
      thread = std::jthread([&] {
        [[maybe_unused]] const std::string allocated(1000, 'x');
        all_have_allocated.arrive_and_wait();
      });
    }
    std::string frames;
    for (int id = 2; id < 2500; ++id) frames += RawCall(id, kFirstMethod, "");
    EXPECT_TRUE(IsRefusal(ReadMeta(peer.Send(frames)), rpc::STATUS_OVERLOADED, "share"));
    EXPECT_TRUE(Probe_SyncStub(probe.Uri()).Second(Note()));
    room.Open();
  }
  setrlimit(RLIMIT_AS, &before);
}

}  // namespace
}  // namespace flare::test
