// What travels with a call: its deadline, its cancellation and its metadata; and interceptors.
#include <google/protobuf/descriptor.h>

#include <atomic>
#include <chrono>
#include <mutex>

#include "flare/base/internal/sanitizers.h"
#include "flare/fiber/async.h"
#include "flare/fiber/execution_local.h"
#include "flare/fiber/future.h"
#include "tests/rpc/http_peer.h"
#include "tests/rpc/stream_fixture.h"
#include "tests/support/eventually.h"

namespace flare::test {
namespace {

using namespace std::chrono_literals;
using google::protobuf::MethodDescriptor;

int CodeOf(const Expected<Response, Status>& reply) { return reply ? 0 : reply.error().code(); }

// A client, a relay, and a server that answers with how many minutes its call has left.
class Propagation : public ::testing::Test {
 protected:
  Propagation() {
    server_.service.unary = [](auto&, Response* response, RpcServerController* controller) {
      const auto left = controller->GetTimeout().value_or(SteadyTime()) - ReadSteadyClock();
      response->set_body(std::to_string(std::chrono::round<std::chrono::minutes>(left).count()));
    };
    controller_.SetTimeout(10min);
  }

  void Start() {
    next_.emplace(server_.Start());
    stub_.emplace(relay_.Start());
  }

  std::string AskNext(std::chrono::minutes timeout, bool detached = false) {
    RpcClientController onward;
    onward.SetTimeout(timeout);
    if (detached) onward.DetachFromCaller();
    const auto reply = next_->Echo({}, &onward);  // NOLINT(bugprone-unchecked-optional-access)
    return reply ? reply->body() : reply.error().ToString();
  }

  Expected<Response, Status> Call() {
    return stub_->Echo({}, &controller_);  // NOLINT(bugprone-unchecked-optional-access)
  }

  // Has the server wait for its call to be cancelled, and the relay call it.
  void HangAtTheServer() {
    server_.service.unary = [this](auto&, auto*, RpcServerController* controller) {
      arrived_.Happen();
      EXPECT_TRUE(controller->WaitForCancellation(kPatience));
      cancelled_.Happen();
    };
    relay_.service.unary = [this](auto&, auto*, auto*) { AskNext(60min); };
  }

  Runtime runtime_{WithWorkers(2)};
  Event arrived_;
  Event cancelled_;
  Event done_;
  RpcClientController controller_;
  std::optional<Stub> next_;
  std::optional<Stub> stub_;
  StreamServer server_;
  StreamServer relay_;
};

TEST_F(Propagation, OnwardCallGetsTheEarlierDeadlineUnlessItIsDetached) {
  relay_.service.unary = [&](auto&, auto*, auto*) {
    EXPECT_EQ(AskNext(60min), "10");
    EXPECT_EQ(AskNext(5min), "5");
    EXPECT_EQ(AskNext(60min, /*detached=*/true), "60");
  };
  Start();
  EXPECT_TRUE(Call());
  EXPECT_EQ(AskNext(60min), "60");
}

TEST_F(Propagation, ADetachedFiberAndItsOwnAreFreeOfTheCall) {
  relay_.service.unary = [&](auto&, auto*, auto*) {
    for (int i = 0; i != 100; ++i) {
      auto detached = std::make_shared<Event>();
      auto done = std::make_shared<Event>();
      Fiber([this, detached, done] {
        // A sanitizer makes the way from the constructor to detach long enough to be preempted on.
        constexpr bool kSanitized = FLARE_INTERNAL_ASAN || FLARE_INTERNAL_TSAN;
        EXPECT_TRUE(!kSanitized || detached->Await());
        auto inner = fiber::Async([this] { return AskNext(60min); });
        EXPECT_EQ(AskNext(60min), "60");
        EXPECT_EQ(fiber::BlockingGet(&inner), "60");
        done->Happen();
      }).detach();
      detached->Happen();
      EXPECT_TRUE(done->Await());
    }
    EXPECT_EQ(AskNext(60min), "10");
  };
  Start();
  EXPECT_TRUE(Call());
}

TEST_F(Propagation, ADetachedFiberOutlivesTheCancellationOfItsCall) {
  relay_.service.unary = [&](auto&, auto*, RpcServerController* controller) {
    Fiber([this] {
      EXPECT_EQ(cancelled_.Await() ? AskNext(60min) : "", "60");
      done_.Happen();
    }).detach();
    controller_.StartCancel();
    EXPECT_TRUE(controller->WaitForCancellation(kPatience));
    cancelled_.Happen();
  };
  Start();
  stub_.emplace("grpc://" + relay_.address.ToString());  // Its first call can be cancelled.
  EXPECT_FALSE(Call());
  EXPECT_TRUE(done_.Await());
}

TEST_F(Propagation, DeadlineReachesFibersThatTheHandlerStartsAndTheirs) {
  relay_.service.unary = [&](auto&, Response* response, auto*) {
    const auto grandchild = [&] { return AskNext(60min); };
    const auto child = [&] { return fiber::BlockingGet(fiber::Async(grandchild)); };
    response->set_body(fiber::BlockingGet(fiber::Async(child)));
  };
  Start();
  EXPECT_EQ(Call().value_or({}).body(), "10");
}

TEST_F(Propagation, WorkThatGoesOnAfterATimelyAnswerInheritsNothing) {
  Fiber background;
  relay_.service.unary = [&](auto&, auto*, auto*) {
    background = Fiber([&] { EXPECT_EQ(done_.Await() ? AskNext(60min) : "", "60"); });
  };
  Start();
  EXPECT_TRUE(Call());
  done_.Happen();
  background.join();
}

TEST_F(Propagation, CancellationPassesThroughARelay) {
  HangAtTheServer();
  Start();
  auto reply = fiber::Async([&] { return Call(); });
  ASSERT_TRUE(arrived_.Await());
  controller_.StartCancel();
  EXPECT_EQ(CodeOf(fiber::BlockingGet(&reply)), rpc::STATUS_CANCELLED);
  EXPECT_TRUE(cancelled_.Await());
}

TEST_F(Propagation, DisconnectionPassesThroughARelay) {
  HangAtTheServer();
  Start();
  {
    RawPeer client = RawPeer::ConnectTo(relay_.address);
    client.Send(RawCall(1, "flare.testing.EchoService.Echo", ""));
    ASSERT_TRUE(arrived_.Await());
  }
  EXPECT_TRUE(cancelled_.Await());
}

TEST_F(Propagation, HttpClientThatResetsWakesTheHandler) {
  HangAtTheServer();
  Start();
  RawPeer client = RawPeer::ConnectTo(relay_.address);
  client.Send(
      "POST /rpc/flare.testing.EchoService.Echo HTTP/1.1\r\nContent-Type: application/json\r\n"
      "Content-Length: 2\r\n\r\n{}");
  ASSERT_TRUE(arrived_.Await());
  client.Reset();
  EXPECT_TRUE(cancelled_.Await());
}

TEST_F(Propagation, CancellationEndsAStreamThatTheHandlerOpened) {
  server_.service.download = [&](auto&, auto&, RpcServerController* controller) {
    arrived_.Happen();
    EXPECT_TRUE(controller->WaitForCancellation(kPatience));
    cancelled_.Happen();
  };
  relay_.service.unary = [&](auto&, auto*, auto*) {
    EXPECT_FALSE(next_->EchoStreamResponse({}).Read());
  };
  Start();
  auto reply = fiber::Async([&] { return Call(); });
  ASSERT_TRUE(arrived_.Await());
  controller_.StartCancel();
  EXPECT_TRUE(cancelled_.Await());
  EXPECT_FALSE(fiber::BlockingGet(&reply));
}

TEST_F(Propagation, CancelledHandlerCanStillMakeADetachedCall) {
  relay_.service.unary = [&](auto&, auto*, RpcServerController* controller) {
    arrived_.Happen();
    EXPECT_TRUE(controller->WaitForCancellation(kPatience));
    EXPECT_TRUE(Has(AskNext(60min), "cancelled"));
    EXPECT_EQ(AskNext(60min, /*detached=*/true), "60");
    done_.Happen();
  };
  Start();
  auto reply = fiber::Async([&] { return Call(); });
  ASSERT_TRUE(arrived_.Await());
  controller_.StartCancel();
  EXPECT_TRUE(done_.Await());
  EXPECT_FALSE(fiber::BlockingGet(&reply));
}

TEST_F(Propagation, CancelLastsUntilReset) {
  Start();
  controller_.StartCancel();
  EXPECT_EQ(CodeOf(Call()), rpc::STATUS_CANCELLED);
  controller_.Reset();
  controller_.SetTimeout(kPatience);
  EXPECT_TRUE(Call());
}

TEST_F(Propagation, CancelThatRacesWithTheReplyTouchesNoOtherCall) {
  Start();
  for (int i = 0; i != 2000; ++i) {
    RpcClientController controller;
    controller.SetTimeout(kPatience);
    auto reply = fiber::Async([&] { return stub_->Echo(Saying(std::to_string(i)), &controller); });
    // Without yielding, which takes a whole time slice on a busy machine.
    const SteadyTime cancel_at = ReadSteadyClock() + std::chrono::microseconds(i % 50);
    while (ReadSteadyClock() < cancel_at) continue;
    controller.StartCancel();
    const auto result = fiber::BlockingGet(&reply);
    ASSERT_TRUE(result ? result->body() == std::to_string(i)
                       : CodeOf(result) == rpc::STATUS_CANCELLED);
  }
  EXPECT_TRUE(Call());
}

TEST_F(Propagation, CancelFrameIsNotSentToAServerThatHasNotAnnouncedIt) {
  RawListener listener;
  Stub stub("flare://" + listener.address().ToString());
  auto first = fiber::Async([&] { return stub.Echo(Saying("first"), &controller_); });
  RawPeer server = listener.Accept();
  EXPECT_TRUE(Has(ReadFrame(server), "first"));
  controller_.StartCancel();
  EXPECT_FALSE(fiber::BlockingGet(&first));
  auto second = fiber::Async([&] { return stub.Echo(Saying("second")); });
  EXPECT_TRUE(Has(ReadFrame(server), "second"));
  server.Reset();
  EXPECT_FALSE(fiber::BlockingGet(&second));
}

class Journal {
 public:
  void Add(std::string line) {
    const std::lock_guard lock(mutex_);
    lines_.push_back(std::move(line));
  }

  // Waits for that many lines, and takes them.
  Strings Take(size_t count) {
    EXPECT_TRUE(Eventually([&] {
      const std::lock_guard lock(mutex_);
      return lines_.size() >= count;
    }));
    const std::lock_guard lock(mutex_);
    return std::exchange(lines_, {});
  }

 private:
  std::mutex mutex_;
  Strings lines_;
};

// Notes what it sees, and refuses a call whose metadata names it.
template <class Base, class Controller>
class Recorder : public Base {
 public:
  Recorder(std::string name, Journal* journal) : name_(std::move(name)), journal_(*journal) {}

 private:
  Status OnCallStart(const MethodDescriptor& method, Controller* controller) override {
    journal_.Add(name_ + " " + std::string(method.name()));
    return controller->GetRequestMetadata().TryGet("refuse") == name_ ? Status(1401) : Status();
  }
  void OnCallEnd(const MethodDescriptor&, const Controller& controller) noexcept override {
    journal_.Add(name_ + " " + std::to_string(controller.ErrorCode()));
  }

  const std::string name_;
  Journal& journal_;
};

class Interceptors : public ::testing::TestWithParam<std::string> {
 protected:
  void Start() {
    RpcChannel::Options options;
    for (const std::string name : {"1", "2"}) {
      server_.server.AddInterceptor(
          std::make_unique<Recorder<ServerInterceptor, RpcServerController>>("s" + name, &served_));
      options.interceptors.push_back(
          std::make_shared<Recorder<ClientInterceptor, RpcClientController>>("c" + name, &called_));
    }
    ASSERT_TRUE(channel_.Open(server_.Start(GetParam()), options));
    controller_.SetTimeout(kPatience);
  }

  Runtime runtime_{WithWorkers(2)};
  Journal served_;
  Journal called_;
  StreamServer server_;
  RpcChannel channel_;
  Stub stub_{&channel_};
  RpcClientController controller_;
};

INSTANTIATE_TEST_SUITE_P(Protocols, Interceptors, ::testing::Values("flare", "http+pb"));

TEST_P(Interceptors, RunInOrderAroundAUnaryCall) {
  server_.service.unary = [&](auto&, auto*, auto*) { served_.Add("handler"); };
  Start();
  EXPECT_TRUE(stub_.Echo({}, &controller_));
  EXPECT_EQ(called_.Take(4), (Strings{"c1 Echo", "c2 Echo", "c2 0", "c1 0"}));
  EXPECT_EQ(served_.Take(5), (Strings{"s1 Echo", "s2 Echo", "handler", "s2 0", "s1 0"}));
}

TEST_P(Interceptors, RunAroundTheWholeOfAStream) {
  Start();
  auto reader = stub_.EchoStreamResponse(Saying("a!"));
  EXPECT_TRUE(reader.Read());
  EXPECT_EQ(called_.Take(2), (Strings{"c1 EchoStreamResponse", "c2 EchoStreamResponse"}));
  EXPECT_FALSE(reader.Read());
  reader.Close();
  EXPECT_EQ(called_.Take(2), (Strings{"c2 12345", "c1 12345"}));
  EXPECT_EQ(served_.Take(4),
            (Strings{"s1 EchoStreamResponse", "s2 EchoStreamResponse", "s2 12345", "s1 12345"}));
}

TEST_P(Interceptors, RefusalOnTheServerKeepsTheCallFromAllBehindIt) {
  server_.service.unary = [](auto&, auto*, auto*) { ADD_FAILURE(); };
  server_.service.download = [](auto&, auto&, auto*) { ADD_FAILURE(); };
  Start();
  controller_.SetRequestMetadata("refuse", "s1");
  EXPECT_EQ(CodeOf(stub_.Echo({}, &controller_)), 1401);
  EXPECT_EQ(served_.Take(2), (Strings{"s1 Echo", "s1 1401"}));
  EXPECT_FALSE(stub_.EchoStreamResponse({}, &controller_).Read());
  EXPECT_EQ(controller_.ErrorCode(), 1401);
}

TEST_P(Interceptors, RefusalOnTheClientSendsNothing) {
  Start();
  controller_.SetRequestMetadata("refuse", "c1");
  EXPECT_EQ(CodeOf(stub_.Echo({}, &controller_)), 1401);
  EXPECT_EQ(stub_.EchoStreamResponse({}, &controller_).status().code(), 1401);
  EXPECT_EQ(called_.Take(4), (Strings{"c1 Echo", "c1 1401", "c1 EchoStreamResponse", "c1 1401"}));
  EXPECT_EQ(served_.Take(0), Strings());
}

TEST_P(Interceptors, SeeTheFailureOfAHandlerThatThrows) {
  server_.service.unary = [](auto&, auto*, auto*) { throw std::runtime_error("oops"); };
  Start();
  EXPECT_EQ(CodeOf(stub_.Echo({}, &controller_)), rpc::STATUS_FAILED);
  EXPECT_EQ(served_.Take(4), (Strings{"s1 Echo", "s2 Echo", "s2 99", "s1 99"}));
}

TEST_P(Interceptors, MetadataArrivesWholeAndAlone) {
  server_.service.unary = [](auto&, Response* response, RpcServerController* controller) {
    for (const auto& [name, value] : controller->GetRequestMetadata()) {
      response->mutable_body()->append(name).append("=").append(value).append(";");
    }
  };
  Start();
  EXPECT_EQ(stub_.Echo({}, &controller_).value_or(Saying<Response>("failed")).body(), "");
  const std::string token(20000, 't');
  controller_.SetRequestMetadata("token", token);
  controller_.SetRequestMetadata("note", "two\r\nlines");
  EXPECT_EQ(stub_.Echo({}, &controller_).value_or({}).body(),
            "token=" + token + ";note=two  lines;");
}

TEST_P(Interceptors, MetadataThatSomeProtocolCannotCarryFailsOnAll) {
  Start();
  controller_.SetRequestMetadata("Content-Length", "0");
  EXPECT_FALSE(stub_.Echo({}, &controller_));
  EXPECT_TRUE(Has(controller_.ErrorText(), "reserved"));
  controller_.Reset();
  controller_.SetRequestMetadata("token", std::string(40000, 't'));
  EXPECT_FALSE(stub_.Echo({}, &controller_));
  EXPECT_TRUE(Has(controller_.ErrorText(), "exceed"));
}

}  // namespace
}  // namespace flare::test
