// Limits that change under calls in flight, and servers that come and go on one admin port.
#include <atomic>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <thread>
#include <vector>

#include "flare/base/internal/log/spool.h"
#include "flare/fiber/future.h"
#include "flare/fiber/internal/diagnosis/stack_sample.h"
#include "flare/fiber/semaphore.h"
#include "flare/rpc/internal/server/admission/quota.h"
#include "flare/rpc/rpc_channel.h"
#include "tests/rpc/fixture.h"
#include "tests/support/eventually.h"
#include "tests/support/gate.h"

namespace flare::test {
namespace {

// "200 body", or "down".
std::string Ask(const Endpoint& port, std::string path, std::string_view put = "") {
  RpcChannel channel;
  channel.Open("http://" + port.ToString());
  HttpRequest request;
  request.set_uri(std::move(path));
  if (!put.empty()) request.set_method(HttpMethod::Put);
  request.set_body(put);
  RpcClientController controller;
  controller.SetTimeout(kPatience);
  const auto response = channel.CallHttp(request, &controller);
  if (!response) return "down";
  return std::to_string(static_cast<int>(response->status())) + " " + response->body();
}

Server::Options WithAdminAt(const std::string& address) {
  Server::Options options;
  options.admin_address = address;
  options.shed_after = {};
  return options;
}

// Its calls stay until they are let go, unless they have text.
class LiveLimits : public ::testing::Test {
 protected:
  LiveLimits() {
    probe_.service.first = [this](const Note& request, auto*, auto*) {
      if (!request.text().empty()) return;
      ++arrived_;
      leave_.acquire();
    };
    probe_.Start();
  }
  ~LiveLimits() override { LetGo(); }

  void Set(const std::string& setting) {
    const std::string line = "flare_server_" + setting;
    ASSERT_EQ(Ask(probe_.server.GetAdminAddress(), "/settings", line), "200 " + line + "\n");
  }

  void Hold(int calls) {
    const int goal = arrived_ + calls;
    for (int i = 0; i < calls; ++i) {
      RpcClientController controller;
      controller.SetTimeout(kPatience);
      held_.push_back(Probe_AsyncStub(probe_.Uri()).First(Note(), &controller));
    }
    ASSERT_TRUE(Eventually([&] { return arrived_ == goal; }));
  }

  void LetGo() {
    for (size_t i = 0; i < held_.size(); ++i) leave_.release();
    for (auto& call : held_) EXPECT_TRUE(fiber::BlockingGet(std::move(call)));
    held_.clear();
  }

  // Empty if one more call is served.
  std::string Refusal() {
    const auto reply = CallFirst(Probe_SyncStub(probe_.Uri()), "quick");
    return reply ? "" : reply.error().message();
  }

  Runtime runtime_{WithWorkers(2, 1)};
  std::atomic<int> arrived_{0};
  fiber::CountingSemaphore leave_{0};
  ProbeServer probe_{WithAdminAt("127.0.0.1:0")};
  std::vector<Future<Expected<Note>>> held_;
};

TEST_F(LiveLimits, OfTheServerRefuseOnlyNewCallsAndCanBeLifted) {
  Hold(3);
  Set("max_concurrent_requests=1");
  EXPECT_EQ(Refusal(), "the server has 1 calls in flight (max_concurrent_requests)");
  LetGo();
  Hold(1);
  EXPECT_NE(Refusal(), "");
  Set("max_concurrent_requests=0");
  EXPECT_EQ(Refusal(), "");
}

TEST_F(LiveLimits, OfAMethodStayExactWhenTheyComeAndGoUnderCalls) {
  const std::string two = "method_limits=flare.test.Probe.First:max_ongoing_requests=2";
  const std::string refusal =
      "flare.test.Probe.First may have 2 calls in flight (max_ongoing_requests)";
  Hold(3);
  Set(two);
  LetGo();
  Hold(2);
  EXPECT_EQ(Refusal(), refusal);
  Set("method_limits=");
  EXPECT_EQ(Refusal(), "");
  LetGo();
  Set(two);
  Hold(2);
  EXPECT_EQ(Refusal(), refusal);
}

TEST(Quota, HasAllOfANewLimitAndNoMoreAfterChangesUnderLoad) {
  constexpr size_t kGroups = 3;
  internal::Quota quota(64, kGroups);
  ASSERT_TRUE(quota.Take(0, 10));
  std::atomic<bool> done{false};
  std::vector<std::thread> groups;
  groups.reserve(kGroups);
  for (size_t group = 0; group < kGroups; ++group) {
    groups.emplace_back([&, group] {
      while (!done) {
        if (quota.Take(group, 2)) quota.Give(group, 2);
      }
    });
  }
  for (size_t i = 0; i < 20'000; ++i) quota.SetLimit(1 + i * 37 % 100);
  done = true;
  for (std::thread& group : groups) group.join();

  quota.SetLimit(4);
  quota.Give(0, 6);
  EXPECT_FALSE(quota.Take(0, 1));
  quota.Give(0, 4);
  EXPECT_TRUE(quota.Take(1, 4));
  EXPECT_FALSE(quota.Take(2, 1));
}

TEST(Spool, DeliversOrCountsEachRecordAndHoldsNoMoreThanItMay) {
  constexpr size_t kCapacity = 1000;
  constexpr size_t kThreads = 4;
  Gate gate;
  size_t delivered = 0;
  uint64_t dropped = 0;
  internal::Spool spool({"spool", kCapacity, /*batch=*/500, std::chrono::milliseconds(1)},
                        [&](std::span<std::string> records, uint64_t lost) {
                          gate.Pass();
                          delivered += records.size();
                          dropped += lost;
                        });
  const auto record = [] { return std::string("record"); };
  spool.Add(record);
  ASSERT_TRUE(gate.AwaitArrivals(1));
  std::vector<std::thread> threads(kThreads);
  for (std::thread& thread : threads) {
    thread = std::thread([&] {
      for (size_t i = 0; i < kCapacity; ++i) spool.Add(record);
    });
  }
  for (std::thread& thread : threads) thread.join();
  EXPECT_FALSE(spool.Close(ReadSteadyClock()));
  gate.Open();
  ASSERT_TRUE(spool.Close(ReadSteadyClock() + kPatience));
  EXPECT_EQ(delivered, 1 + kCapacity);
  EXPECT_EQ(dropped, (kThreads - 1) * kCapacity);
}

class SharedAdminPort : public ::testing::Test {
 protected:
  static std::unique_ptr<ProbeServer> NewServer(const std::string& admin, const char* path) {
    auto probe = std::make_unique<ProbeServer>(WithAdminAt(admin));
    probe->server.AddAdminHandler(path,
                                  NewHttpGetHandler([path](auto&&, HttpResponse* response, auto*) {
                                    response->set_body(std::string_view(path));
                                  }));
    return probe;
  }

  Runtime runtime_{WithWorkers(2)};
};

TEST_F(SharedAdminPort, TellsOfAllItsServersAndOutlivesTheFirst) {
  auto first = NewServer("127.0.0.1:0", "/first");
  first->Start();
  const Endpoint admin = first->server.GetAdminAddress();
  auto second = NewServer(admin.ToString(), "/second");
  second->Start();
  EXPECT_EQ(second->server.GetAdminAddress(), admin);
  EXPECT_EQ(Ask(admin, "/first") + Ask(admin, "/second"), "200 /first200 /second");
  second->server.SetReady(false);
  EXPECT_EQ(Ask(admin, "/readyz"), "503 not ready\n");
  second->server.SetReady(true);

  first = nullptr;
  EXPECT_EQ(Ask(admin, "/readyz") + Ask(admin, "/second"), "200 ready\n200 /second");
  EXPECT_TRUE(Ask(admin, "/first").starts_with("404"));
  second = nullptr;
  NewServer(admin.ToString(), "/third")->Start();  // The port is free again.
}

bool Has(const std::string& text, const std::string& part) { return text.find(part) != text.npos; }

TEST_F(SharedAdminPort, InspectsAllItsServersWhicheverStopsFirst) {
  const auto first = NewServer("127.0.0.1:0", "/first");
  first->Start();
  const Endpoint admin = first->server.GetAdminAddress();
  auto second = NewServer(admin.ToString(), "/second");
  second->server.AddHttpHandler("/shop", NewHttpGetHandler([](auto&&...) {}));
  second->Start();
  second->server.SetReady(false);
  EXPECT_PRED2(Has, Ask(admin, "/inspect/history"), "HTTP /shop");
  EXPECT_PRED2(Has, Ask(admin, "/inspect/server"), R"("ready":false)");
  EXPECT_PRED2(Has, Ask(admin, "/inspect?token=" + second->server.GetInspectToken()),
               "page.js?token=" + second->server.GetInspectToken());
  Probe_SyncStub stub(second->Uri());
  ASSERT_TRUE(CallFirst(stub, "hello"));
  EXPECT_PRED2(Has, Ask(admin, "/inspect/connections"), R"("open":1,)");

  second = nullptr;
  EXPECT_PRED2(Has, Ask(admin, "/inspect/server"), R"("ready":true)");
  EXPECT_FALSE(Has(Ask(admin, "/inspect/history"), "HTTP /shop"));
}

TEST_F(SharedAdminPort, ShowsWhatAChannelHasSentToEachBackend) {
  const auto first = NewServer("127.0.0.1:0", "/first");
  first->Start();
  const Endpoint admin = first->server.GetAdminAddress();
  const auto second = NewServer(admin.ToString(), "/second");
  second->Start();
  const std::string other = second->Uri().substr(std::string_view("flare://").size());
  Probe_SyncStub stub(first->Uri() + "," + other);
  for (int i = 0; i < 10; ++i) ASSERT_TRUE(CallFirst(stub, "hello"));
  const std::string view = Ask(admin, "/inspect/channels");
  constexpr std::string_view kAttempts = R"("attempts":)";
  int attempts = 0;
  for (size_t at = 0; (at = view.find(kAttempts, at)) != std::string::npos;) {
    at += kAttempts.size();
    attempts += std::stoi(view.substr(at));
  }
  EXPECT_EQ(attempts, 10) << view;
  EXPECT_PRED2(Has, view, other + R"(","connections":)");
}

TEST_F(SharedAdminPort, EndsAProfileEarlyWhenAServerLeaves) {
  if (!internal::kCanReadStacks) GTEST_SKIP() << "there are no profiles here";
  auto first = NewServer("127.0.0.1:0", "/first");
  first->Start();
  const Endpoint admin = first->server.GetAdminAddress();
  const auto second = NewServer(admin.ToString(), "/second");
  second->Start();
  std::string profile;
  std::thread asking([&] { profile = Ask(admin, "/debug/pprof/wall?seconds=120&format=text"); });
  EXPECT_TRUE(Eventually([&] { return Has(Ask(admin, "/inspect/fibers"), "/debug/pprof/wall"); }));
  first = nullptr;
  asking.join();
  EXPECT_EQ(profile.substr(0, 3), "200") << profile;
  EXPECT_EQ(Ask(admin, "/readyz"), "200 ready\n");
}

TEST_F(SharedAdminPort, IsAsClosedAsItsStrictestServerWhicheverStartsFirst) {
  using enum Server::InspectAccess;
  for (const auto& order : {std::vector{kAnyone, kNobody}, std::vector{kNobody, kAnyone}}) {
    std::vector<std::unique_ptr<ProbeServer>> servers;
    Endpoint admin = EndpointFromIpv4("127.0.0.1", 0);
    for (const Server::InspectAccess access : order) {
      Server::Options options = WithAdminAt(admin.ToString());
      options.inspect_access = access;
      servers.emplace_back(std::make_unique<ProbeServer>(options))->Start();
      admin = servers.back()->server.GetAdminAddress();
    }
    for (const char* path : {"/inspect/calls", "/debug/pprof/", "/settings"}) {
      EXPECT_EQ(Ask(admin, path).substr(0, 3), "404") << path;
    }
  }
}

TEST_F(SharedAdminPort, RefusesAServerWhosePathIsTakenAndGoesOn) {
  const auto first = NewServer("127.0.0.1:0", "/same");
  first->Start();
  const Endpoint admin = first->server.GetAdminAddress();
  const auto second = NewServer(admin.ToString(), "/same");
  second->server.ListenOn(EndpointFromIpv4("127.0.0.1", 0));
  EXPECT_FALSE(second->server.Start());
  EXPECT_EQ(Ask(admin, "/same"), "200 /same");
}

}  // namespace
}  // namespace flare::test
