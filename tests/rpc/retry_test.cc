// Retries, hedging and the budget, against real servers.
#include <array>
#include <atomic>

#include "flare/fiber/fiber.h"
#include "flare/fiber/latch.h"
#include "flare/rpc/balancing/load_balancer.h"
#include "flare/rpc/internal/client/retry_policy.h"
#include "tests/rpc/fixture.h"
#include "tests/rpc/store.flare.pb.h"

namespace flare::test {
namespace {

using namespace std::chrono_literals;
using internal::RetryBudget;

// Answers with its port. The calls of all that share `arrivals` are numbered from 0 for `act`.
class StoreServer : public SyncStore {
 public:
  using Act = std::function<void(int, RpcServerController*)>;

  StoreServer(std::atomic<int>& arrivals, const Act& act) : arrivals_(arrivals), act_(act) {
    server.AddService(this);
    address = server.ListenOn(EndpointFromIpv4("127.0.0.1", 0));
    EXPECT_TRUE(server.Start());
  }

  Endpoint address;
  Server server;

 private:
  void Append(const Note& request, Note* response, RpcServerController* controller) override {
    Get(request, response, controller);
  }
  void Get(const Note& /*request*/, Note* response, RpcServerController* controller) override {
    response->set_text(address.ToString());
    controller->SetResponseAttachment(controller->GetRequestAttachment());
    act_(arrivals_++, controller);
  }

  std::atomic<int>& arrivals_;
  const Act& act_;
};

class Retries : public testing::Test {
 protected:
  Retries() { controller_.SetTimeout(kPatience); }
  ~Retries() override { release_.count_down(); }

  void Open(const std::string& nslb, size_t live, const std::string& more = "",
            const std::string& scheme = "flare") {
    std::string list = more;
    while (servers_.size() < live)
      servers_.push_back(std::make_unique<StoreServer>(arrivals_, act_));
    for (const auto& server : servers_)
      list += (list.empty() ? "" : ",") + server->address.ToString();
    ASSERT_TRUE(channel_.Open(scheme + "://" + list, {.override_nslb = nslb}));
  }

  void FailAllWith(int code) {
    act_ = [code](int, RpcServerController* controller) { controller->SetFailed(code, "no"); };
  }

  Expected<Note> Append() { return Store_SyncStub(&channel_).Append(Note(), &controller_); }
  Expected<Note> Get() { return Store_SyncStub(&channel_).Get(Note(), &controller_); }

  const Runtime runtime_{WithWorkers(2)};
  std::atomic<int> arrivals_{0};
  StoreServer::Act act_ = [](int, RpcServerController*) {};
  fiber::Latch release_{1};
  std::vector<std::unique_ptr<StoreServer>> servers_;
  RpcChannel channel_;
  RpcClientController controller_;
};

TEST_F(Retries, MoveOffAnUnreachableServer) {
  const DeadAddress dead;
  Open("list+rr", 1, dead.address().ToString());
  for (int i = 0; i < 10; ++i) EXPECT_TRUE(Append());
  EXPECT_EQ(arrivals_, 10);
}

TEST_F(Retries, MoveOffStoppedServersWhenTheBudgetIsSpent) {
  Open("list+rr", 3);
  FailAllWith(rpc::STATUS_OVERLOADED);
  for (int i = 0; i < 2 * RetryBudget::kFloat; ++i) EXPECT_FALSE(Get());
  act_ = [](int, RpcServerController*) {};
  for (const int i : {0, 1}) {
    servers_[i]->server.Stop();
    servers_[i]->server.Join();
  }
  for (int i = 0; i < 10; ++i) EXPECT_TRUE(Append()) << controller_.ErrorText();
}

TEST_F(Retries, CanBeTurnedOff) {
  const DeadAddress dead;
  Open("list+rr", 1, dead.address().ToString());
  controller_.SetMaxRetries(0);
  const int successes = Append().has_value() + Append().has_value();
  EXPECT_EQ(successes, 1);
}

TEST_F(Retries, DoNotTrustAStatusThatAHandlerPassedOn) {
  Open("", 3);
  for (const int code : {rpc::STATUS_OVERLOADED, rpc::STATUS_OUT_OF_SERVICE,
                         rpc::STATUS_FAIL_TO_CONNECT, rpc::STATUS_IO_ERROR}) {
    FailAllWith(code);
    arrivals_ = 0;
    EXPECT_EQ(Append().error().code(), code);
    EXPECT_EQ(arrivals_, 1);
  }
}

TEST_F(Retries, OfAnIdempotentMethodGoToEachServerOnce) {
  Open("", 2);
  FailAllWith(rpc::STATUS_OVERLOADED);
  controller_.SetMaxRetries(5);
  EXPECT_EQ(Get().error().code(), rpc::STATUS_OVERLOADED);
  EXPECT_EQ(arrivals_, 2);
}

TEST_F(Retries, LeaveTheApplicationsErrorsAlone) {
  Open("", 3);
  for (const int code : {1001, static_cast<int>(rpc::STATUS_FAILED)}) {
    FailAllWith(code);
    arrivals_ = 0;
    EXPECT_EQ(Get().error().code(), code);
    EXPECT_EQ(arrivals_, 1);
  }
}

TEST_F(Retries, DoNotSpendSavingsOnOverload) {
  Open("", 3);
  for (int i = 0; i < 2400; ++i) ASSERT_TRUE(Get());
  FailAllWith(rpc::STATUS_OVERLOADED);
  arrivals_ = 0;
  for (int i = 0; i < 1200; ++i) ASSERT_FALSE(Get());
  EXPECT_GE(arrivals_, 1300);
  EXPECT_LE(arrivals_, 1310);
}

TEST_F(Retries, AKeySticksToItsServerAndMovesWhenThatStops) {
  Open("+hash", 3);
  controller_.SetBalancingKey("user 7");
  const std::string home = Append()->text();
  for (int i = 0; i < 10; ++i) EXPECT_EQ(Append()->text(), home);
  std::erase_if(servers_, [&](const auto& server) { return server->address.ToString() == home; });
  const std::string refuge = Get()->text();
  EXPECT_NE(refuge, home);
  for (int i = 0; i < 10; ++i) EXPECT_EQ(Append()->text(), refuge);
}

TEST_F(Retries, AUsersBalancerPicks) {
  class LowestPort : public LoadBalancer {
    size_t Pick(const Choice& choice) override {
      const auto by_port = [](auto* a, auto* b) { return a->address.Port() < b->address.Port(); };
      const auto& all = choice.candidates;
      return std::min_element(all.begin(), all.end(), by_port) - all.begin();
    }
  };
  const auto make = [] { return std::make_unique<LowestPort>(); };
  static const bool registered = RegisterLoadBalancer("lowest", make);
  EXPECT_TRUE(registered);
  EXPECT_FALSE(RegisterLoadBalancer("rr", make));
  EXPECT_FALSE(RegisterLoadBalancer("a+b", make));
  Open("list+lowest", 3);
  uint16_t lowest = UINT16_MAX;
  for (const auto& server : servers_) lowest = std::min(lowest, server->address.Port());
  for (int i = 0; i < 5; ++i) EXPECT_EQ(Append()->text(), "127.0.0.1:" + std::to_string(lowest));
}

using Hedging = Retries;

TEST_F(Hedging, OvertakesAServerThatHangs) {
  act_ = [this](int arrival, RpcServerController*) {
    if (arrival % 2 == 0) release_.wait();
  };
  for (const char* scheme : {"flare", "http+pb"}) {
    Open("", 2, "", scheme);
    controller_.SetHedgingDelay(1ms);
    const auto reply = Get();
    ASSERT_TRUE(reply) << scheme << ": " << controller_.ErrorText();
    EXPECT_EQ(arrivals_ % 2, 0);
    EXPECT_TRUE(reply->text().starts_with("127.0.0.1:"));
  }
}

TEST_F(Hedging, ASecondAttemptThatFailsDoesNotEndTheFirst) {
  fiber::Latch refused(1);
  act_ = [&](int arrival, RpcServerController* controller) {
    if (arrival == 0) return refused.wait();
    controller->SetFailed(rpc::STATUS_OVERLOADED, "no");
    controller->WriteResponseImmediately();
    refused.count_down();
  };
  Open("", 2);
  controller_.SetHedgingDelay(1ms);
  EXPECT_TRUE(Get());
  EXPECT_EQ(arrivals_, 2);
  servers_.clear();
}

TEST_F(Hedging, IsOnlyForIdempotentMethodsAndWithinTheBudget) {
  act_ = [this](int, RpcServerController*) { release_.wait(); };
  Open("list+rr", 2);
  controller_.SetHedgingDelay(0ms);
  const auto call = [&](auto method) {
    controller_.SetTimeout(10ms);
    EXPECT_EQ((Store_SyncStub(&channel_).*method)(Note(), &controller_).error().code(),
              rpc::STATUS_TIMEOUT);
  };
  for (int i = 0; i < 6; ++i) call(&Store_SyncStub::Append);
  EXPECT_LE(arrivals_, 6);
  for (int i = 0; i < 30; ++i) call(&Store_SyncStub::Get);
  EXPECT_LE(arrivals_, 36 + RetryBudget::kFloat + 3);
}

TEST_F(Hedging, RacesEndEveryCallOnce) {
  Open("", 3);
  std::array<Fiber, 8> callers;
  for (Fiber& caller : callers) {
    caller = Fiber([this] {
      RpcClientController controller;
      controller.SetTimeout(kPatience);
      controller.SetRequestAttachment(CreateBufferSlow("attached"));
      for (int i = 0; i < 1000; ++i) {
        // Seldom enough for the budget.
        controller.SetHedgingDelay(i % 16 == 0 ? 1us * (i / 8) : 1h);
        const auto reply = Store_SyncStub(&channel_).Get(Note(), &controller);
        ASSERT_TRUE(reply) << controller.ErrorText();
        ASSERT_EQ(FlattenSlow(controller.GetResponseAttachment()), "attached");
      }
    });
  }
  for (Fiber& caller : callers) caller.join();
}

}  // namespace
}  // namespace flare::test
