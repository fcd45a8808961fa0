// What a channel's options say about its calls, and how it treats servers that are not there.
#include <fmt/core.h>

#include <atomic>
#include <chrono>
#include <memory>
#include <string>
#include <thread>
#include <vector>

#include "flare/fiber/async.h"
#include "flare/fiber/future.h"
#include "flare/rpc/internal/client/call.h"
#include "flare/rpc/naming/name_resolver.h"
#include "tests/rpc/http_peer.h"
#include "tests/rpc/store.flare.pb.h"
#include "tests/rpc/stream_fixture.h"
#include "tests/support/child_process.h"

namespace flare::test {
namespace {

using namespace std::chrono_literals;
using AsyncStub = flare::testing::EchoService_AsyncStub;
using internal::ConnectPacer;

constexpr char kService[] = "flare.testing.EchoService";
constexpr char kEcho[] = "flare.testing.EchoService.Echo";
constexpr char kDownload[] = "flare.testing.EchoService.EchoStreamResponse";

class ChannelPolicy : public ::testing::Test {
 protected:
  Stub Open(const std::string& uri, const RpcChannel::Options& options = {}) {
    EXPECT_TRUE(channel_.Open(uri, options));
    return Stub(&channel_);
  }

  // Nothing listens there until StartLate.
  std::string LateUri(const std::string& scheme = "flare") const {
    return scheme + "://" + late_.ToString();
  }
  void StartLate() {
    server_.server.ListenOn(late_);
    ASSERT_TRUE(server_.server.Start());
  }

  void HoldCalls() {
    server_.service.unary = [this](auto&, auto*, auto*) { EXPECT_TRUE(release_.Await()); };
  }

  Runtime runtime_{WithWorkers(2, 1)};
  const Endpoint late_ = EndpointFromIpv4(OwnLoopbackIp(), UnusedPort());
  Event release_;
  StreamServer server_;
  RpcChannel channel_;
  RpcClientController controller_;
};

using ChannelDefaults = ChannelPolicy;

TEST_F(ChannelDefaults, GiveWayToTheServiceTheMethodAndTheController) {
  // The handlers tell how many hours they were given.
  const auto hours = [](RpcServerController* controller) {
    const auto left = controller->GetTimeout().value_or(internal::kNever) - ReadSteadyClock();
    return left > 100h ? "none" : std::to_string(std::chrono::round<std::chrono::hours>(left) / 1h);
  };
  server_.service.unary = [=](auto&, Response* response, auto* c) { response->set_body(hours(c)); };
  server_.service.download = [=](auto&, Writer& writer, auto* c) {
    writer.Write(Saying<Response>(hours(c)));
  };
  const std::string uri = server_.Start();
  RpcChannel::Options options;
  const auto given = [&] {
    Stub stub = Open(uri, options);
    const std::string unary = stub.Echo({}, &controller_)->body();
    return unary + " " + stub.EchoStreamResponse({}, &controller_).Read()->body();
  };
  options.call_defaults.timeout = 1h;
  options.method_defaults["flare.testing.EchoService.Echo"].max_retries = 0;
  EXPECT_EQ(given(), "1 none");
  options.method_defaults[kService].timeout = 2h;
  EXPECT_EQ(given(), "2 none");
  options.method_defaults[kEcho].timeout = 3h;
  options.method_defaults[kDownload].timeout = 4h;
  EXPECT_EQ(given(), "3 4");
  controller_.SetTimeout(5h);
  EXPECT_EQ(given(), "5 5");
}

TEST_F(ChannelDefaults, SetTheRetries) {
  const DeadAddress dead;
  Stub stub = Open(server_.Start() + "," + dead.address().ToString(),
                   {.override_nslb = "+rr",
                    .call_defaults = {.timeout = kPatience},
                    .method_defaults = {{kEcho, {.max_retries = 0}}}});
  int failures = 0;
  for (int i = 0; i != 4; ++i) failures += !stub.Echo({});
  EXPECT_GT(failures, 0);
}

TEST_F(ChannelDefaults, SetTheHedging) {
  struct Store : SyncStore {
    void Get(const Note&, Note*, RpcServerController*) override {}
  } store;
  Server server;
  server.AddService(&store);
  const Endpoint address = server.ListenOn(EndpointFromIpv4("127.0.0.1", 0));
  ASSERT_TRUE(server.Start());
  const RawListener silent;
  Open(fmt::format("flare://{},{}", address.ToString(), silent.address().ToString()),
       {.override_nslb = "+rr", .call_defaults = {.timeout = kPatience, .hedging_delay = 1ms}});
  for (int i = 0; i != 4; ++i) EXPECT_TRUE(Store_SyncStub(&channel_).Get({}));
}

TEST_F(ChannelDefaults, ThatCannotBeMeantFailOpen) {
  EXPECT_FALSE(channel_.Open(LateUri(), {.method_defaults = {{"/a.B/C", {}}}}));
  EXPECT_TRUE(Has(channel_.GetOpenStatus().message(), "/a.B/C"));
  EXPECT_FALSE(channel_.Open(LateUri(), {.call_defaults = {.timeout = 0ms}}));
  EXPECT_FALSE(channel_.Open(LateUri(), {.keepalive_time = 0ms}));
}

using ReplyLimit = ChannelPolicy;

TEST_F(ReplyLimit, HoldsForWhatACompressedReplySwellsTo) {
  server_.service.unary = [](const Request& request, Response* response, auto* controller) {
    controller->SetCompressionAlgorithm(rpc::COMPRESSION_ALGORITHM_GZIP);
    response->set_body(request.body());
  };
  Stub stub = Open(server_.Start(), {.call_defaults = {kPatience}, .max_reply_bytes = 100'000});
  EXPECT_FALSE(stub.Echo(Saying(std::string(110'000, 'a'))));
  EXPECT_TRUE(stub.Echo(Saying(std::string(90'000, 'a'))));
}

using AsyncLimit = ChannelPolicy;

TEST_F(AsyncLimit, RefusesTheExcessAtOnceAndFreesEachPlaceBeforeItsReply) {
  HoldCalls();
  Open(server_.Start(), {.call_defaults = {kPatience}, .max_async_calls = 200});
  AsyncStub stub(&channel_);
  std::vector<Future<Expected<Response>>> calls;
  fiber::BlockingGet(fiber::Async([&] {
    for (int i = 0; i != 180; ++i) calls.push_back(stub.Echo({}));
  }));
  for (int i = 0; i != 20; ++i) calls.push_back(stub.Echo({}));
  const auto excess = fiber::BlockingGet(stub.Echo({}, &controller_));
  ASSERT_FALSE(excess);
  EXPECT_EQ(controller_.ErrorCode(), rpc::STATUS_OVERLOADED);
  EXPECT_TRUE(Has(excess.error().message(), "max_async_calls"));
  release_.Happen();
  int served = 0;
  for (auto& call : calls) served += fiber::BlockingGet(&call).has_value();
  EXPECT_GE(served, 200 - 200 / 16);

  Open("flare://" + server_.address.ToString(), {.max_async_calls = 1});
  controller_.SetTimeout(kPatience);
  for (int i = 0; i != 100; ++i) ASSERT_TRUE(fiber::BlockingGet(stub.Echo({}, &controller_)));
}

TEST_F(AsyncLimit, RunsTheClosureOfARefusedCall) {
  HoldCalls();
  Open(server_.Start(), {.call_defaults = {kPatience}, .max_async_calls = 1});
  auto held = AsyncStub(&channel_).Echo({});
  Event done;
  Request request;
  Response response;
  channel_.CallMethod(Request::descriptor()->file()->service(0)->method(0), &controller_, &request,
                      &response, google::protobuf::NewCallback(&done, &Event::Happen));
  EXPECT_TRUE(done.Await());
  EXPECT_EQ(controller_.ErrorCode(), rpc::STATUS_OVERLOADED);
  release_.Happen();
  EXPECT_TRUE(fiber::BlockingGet(&held));
}

TEST(ConnectPacing, LetsFewOfManyCallsConnectAndFailsNoneOnOldNews) {
  ConnectPacer pacer;
  int connects = 0;
  std::vector<SteadyTime> waiting;
  for (SteadyTime now(1h); now < SteadyTime(1h + 10s); now += 1ms) {
    waiting.push_back(now);
    std::erase_if(waiting, [&, tried = SteadyTime()](SteadyTime since) mutable {
      EXPECT_LE(now - since, 102ms);
      const auto turn = pacer.Ask(since, internal::kNever, now);
      if (!turn) {
        EXPECT_GE(tried, since);
      }
      if (!turn || *turn != now) return !turn;
      ++connects;
      pacer.NoteFailure(Status(rpc::STATUS_FAIL_TO_CONNECT, "refused"), now, now + 100us);
      tried = now;
      return true;
    });
  }
  EXPECT_LT(connects, 210);
}

TEST(ConnectPacing, DoesNotOutlastACallsPatience) {
  ConnectPacer pacer;
  SteadyTime now(1h);
  for (int i = 0; i != 20; ++i, now += 1ms) pacer.NoteFailure(Status(1, "refused"), now, now);
  EXPECT_EQ(*pacer.Ask(now, now + 5ms, now), now + 5ms);
  EXPECT_EQ(*pacer.Ask(now, now + 5ms, now + 5ms), now + 5ms);
}

using Connecting = ChannelPolicy;

TEST_F(Connecting, BacksOffAndYetTheFirstCallAfterARestartIsServed) {
  Stub stub = Open(LateUri(), {.call_defaults = {kPatience}});
  const SteadyTime start = ReadSteadyClock();
  for (int i = 0; i != 10; ++i)
    EXPECT_EQ(stub.Echo({}).error().code(), rpc::STATUS_FAIL_TO_CONNECT);
  EXPECT_GT(ReadSteadyClock() - start, 100ms);
  StartLate();
  std::vector<Future<Expected<Response>>> calls;
  for (int i = 0; i != 20; ++i) calls.push_back(AsyncStub(&channel_).Echo({}));
  for (auto& call : calls) EXPECT_TRUE(fiber::BlockingGet(&call));
}

class ConnectingOver : public ChannelPolicy, public ::testing::WithParamInterface<std::string> {};

INSTANTIATE_TEST_SUITE_P(Protocols, ConnectingOver, ::testing::Values("flare", "grpc", "http+pb"));

TEST_P(ConnectingOver, BacksOffFromAServerThatHangsUp) {
  RawListener listener;
  std::atomic<bool> done = false;
  std::atomic<int> connects = 0;
  std::thread server([&] {
    for (; !done; ++connects) listener.Accept();
  });
  Stub stub =
      Open(GetParam() + "://" + listener.address().ToString(), {.call_defaults = {kPatience}});
  const SteadyTime start = ReadSteadyClock();
  for (int i = 0; i != 12; ++i) {
    EXPECT_FALSE(i % 2 ? stub.Echo({}).has_value()
                       : stub.EchoStreamResponse({}).Read().has_value());
  }
  EXPECT_GT(ReadSteadyClock() - start, 150ms);
  EXPECT_LE(connects, 15);
  done = true;
  const RawPeer last = RawPeer::ConnectTo(listener.address());
  server.join();
}

class WaitForReady : public ChannelPolicy, public ::testing::WithParamInterface<std::string> {
 protected:
  Stub Open() {
    return ChannelPolicy::Open(LateUri(GetParam()),
                               {.call_defaults = {.max_retries = 0, .wait_for_ready = true}});
  }
};

INSTANTIATE_TEST_SUITE_P(Protocols, WaitForReady, ::testing::Values("flare", "grpc", "http+pb"));

TEST_P(WaitForReady, ServesACallAndAStreamOnceTheServerIsThere) {
  Stub stub = Open();
  controller_.SetTimeout(kPatience);
  auto call = AsyncStub(&channel_).Echo({}, &controller_);
  auto stream = fiber::Async([&] {
    auto reader = stub.EchoStreamResponse(Saying("ab"));
    return ReadAll(reader);
  });
  RpcClientController impatient;
  impatient.SetWaitForReady(false);
  for (int i = 0; i != 8; ++i) {
    EXPECT_EQ(stub.Echo({}, &impatient).error().code(), rpc::STATUS_FAIL_TO_CONNECT);
  }
  StartLate();
  EXPECT_TRUE(fiber::BlockingGet(&call));
  EXPECT_EQ(fiber::BlockingGet(&stream), (Strings{"a", "b"}));
}

TEST_P(WaitForReady, EndsAtTheDeadline) {
  Stub stub = Open();
  controller_.SetTimeout(100ms);
  const Status status = stub.Echo({}, &controller_).error();
  EXPECT_EQ(status.code(), rpc::STATUS_TIMEOUT);
  EXPECT_TRUE(Has(status.message(), late_.ToString())) << status.message();
  EXPECT_GE(controller_.GetTimestampReceived() - controller_.GetTimestampSent(), 100ms);
}

TEST_P(WaitForReady, EndsWithACancellation) {
  Open();
  controller_.SetTimeout(1h);
  auto call = AsyncStub(&channel_).Echo({}, &controller_);
  EXPECT_FALSE(fiber::BlockingTryGet(&call, 20ms));
  controller_.StartCancel();
  EXPECT_EQ(fiber::BlockingGet(&call).error().code(), rpc::STATUS_CANCELLED);
}

TEST_P(WaitForReady, EndsAStreamAtItsDeadline) {
  controller_.SetTimeout(100ms);
  auto reader = Open().EchoStreamResponse({}, &controller_);
  EXPECT_FALSE(reader.Read());
  EXPECT_EQ(reader.status().code(), rpc::STATUS_TIMEOUT);
  EXPECT_EQ(controller_.ErrorCode(), rpc::STATUS_TIMEOUT);
}

TEST_F(ChannelPolicy, AWriterThatWaitsForAServerEndsWhenItsReaderIsClosed) {
  auto [reader, writer] =
      Open(LateUri(), {.call_defaults = {.wait_for_ready = true}}).EchoStreamBoth();
  auto written = fiber::Async([&writer = writer] { return writer.Write({}); });
  EXPECT_FALSE(fiber::BlockingTryGet(&written, 50ms));
  reader.Close();
  EXPECT_FALSE(fiber::BlockingGet(&written));
}

TEST_F(ChannelPolicy, ACallCanWaitForAServerToBeListed) {
  class Resolver : public NameResolver {
   public:
    Resolver(const Endpoint& address, std::atomic<bool>& listed)
        : address_(address), listed_(listed) {}
    Expected<Answer> Resolve() override {
      return listed_ ? Answer{.servers = {{address_}}} : Answer{.servers = {}, .lifetime = 0ms};
    }

   private:
    const Endpoint address_;
    std::atomic<bool>& listed_;
  };
  static std::atomic<bool> listed;
  RegisterNameResolver("late", [address = late_](std::string_view) {
    return Expected<std::unique_ptr<NameResolver>>(std::make_unique<Resolver>(address, listed));
  });
  StartLate();
  EXPECT_EQ(Open("flare://x", {.override_nslb = "late"}).Echo({}).error().code(),
            rpc::STATUS_NO_PEER);
  controller_.SetTimeout(kPatience);
  controller_.SetWaitForReady();
  auto call = AsyncStub(&channel_).Echo({}, &controller_);
  EXPECT_FALSE(fiber::BlockingTryGet(&call, 20ms));
  listed = true;
  EXPECT_TRUE(fiber::BlockingGet(&call));
}

// Its connections turn away as many attempts as the test says, and answer the rest themselves.
class TurnedAway : public ChannelPolicy {
 protected:
  class Codec final : public internal::ClientCodec {
   public:
    explicit Codec(internal::ClientConnection& connection) : connection_(connection) {}

    Status Send(const internal::Attempt& attempt) override {
      if (++attempts <= refusals) {
        connection_.TurnAway(attempt.id, Status(rpc::STATUS_IO_ERROR, "turned away"));
      } else if (internal::Attempt* served = connection_.Claim(attempt.id)) {
        served->done.Wake();
      }
      return {};
    }
    Status Decode(NoncontiguousBuffer& /*input*/) override { return {}; }

   private:
    internal::ClientConnection& connection_;
  };

  TurnedAway() {
    internal::RegisterProtocol({
        .name = "picky",
        .encoding = internal::Encoding::kBinary,
        .replies = internal::Replies::kById,
        .detect = nullptr,
        .new_server_codec = nullptr,
        .new_client_codec =
            [](internal::ClientConnection& connection) -> std::unique_ptr<internal::ClientCodec> {
          return std::make_unique<Codec>(connection);
        },
    });
    Open("picky://" + listener_.address().ToString(), {.call_defaults = {kPatience, 0}});
  }

  bool Call(int times) {
    attempts = 0;
    refusals = times;
    return Stub(&channel_).Echo({}).has_value();
  }

  static inline std::atomic<int> attempts;
  static inline std::atomic<int> refusals;
  RawListener listener_;
};

TEST_F(TurnedAway, IsSentAgainWithoutRetriesOrBudget) {
  for (int i = 0; i != 2 * internal::RetryBudget::kFloat; ++i) EXPECT_TRUE(Call(4));
}

TEST_F(TurnedAway, IsNotSentAgainForEver) {
  EXPECT_FALSE(Call(1000));
  EXPECT_EQ(attempts, 17);
}

}  // namespace
}  // namespace flare::test
