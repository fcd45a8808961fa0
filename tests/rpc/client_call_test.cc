// What every client call gets, whatever its payload, its protocol's order of replies, or whether it
// streams.
#include <fmt/core.h>

#include <atomic>
#include <chrono>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "flare/fiber/async.h"
#include "flare/fiber/fiber.h"
#include "flare/fiber/future.h"
#include "flare/rpc/internal/call/call_metrics.h"
#include "flare/rpc/internal/client/plain_http.h"
#include "flare/rpc/protocol/internal/flare/frame.h"
#include "flare/rpc/trace.h"
#include "tests/rpc/http_peer.h"
#include "tests/rpc/stream_fixture.h"

namespace flare::test {
namespace {

using namespace std::chrono_literals;
using internal::Replies;
using Arrival = internal::Stream::Arrival;

// A payload that the channel has never heard of. Each frame is two bytes: an id and a letter.
constexpr internal::RequestKind kLetters = {.name = "letters", .example = "by-id"};

struct LetterRequest : internal::ClientRequest {
  explicit LetterRequest(char sent) : ClientRequest(kLetters, "letter"), letter(sent) {}
  const char letter;
};

class LetterCodec final : public internal::ClientCodec {
 public:
  explicit LetterCodec(internal::ClientConnection& connection) : connection_(connection) {}

  Status Send(const internal::Attempt& attempt) override {
    const char letter = attempt.request_as<LetterRequest>().letter;
    if (letter == '!') return Status(rpc::STATUS_NOT_SUPPORTED, "no letter");
    connection_.Write(std::string{static_cast<char>('0' + attempt.id), letter});
    return {};
  }

  Status Decode(NoncontiguousBuffer& input) override {
    while (input.ByteSize() >= 2) {
      const std::string frame = FlattenSlow(input.Cut(2));
      internal::Attempt* attempt = connection_.protocol().replies == Replies::kById
                                       ? connection_.Claim(frame[0] - '0')
                                       : connection_.ClaimNext();
      if (!attempt) continue;
      attempt->response = CreateBufferSlow(frame.substr(1));
      attempt->done.Wake();
    }
    return {};
  }

 private:
  internal::ClientConnection& connection_;
};

class ReplyOrder : public ::testing::Test {
 protected:
  void Open(std::string_view name, Replies replies) {
    internal::RegisterProtocol({
        .name = name,
        .encoding = internal::Encoding::kBinary,
        .replies = replies,
        .detect = nullptr,
        .new_server_codec = nullptr,
        .new_client_codec =
            [](internal::ClientConnection& connection) -> std::unique_ptr<internal::ClientCodec> {
          return std::make_unique<LetterCodec>(connection);
        },
        .kind = &kLetters,
    });
    uri_ = fmt::format("{}://{}", name, listener_.address().ToString());
    channel_ = std::make_shared<internal::Channel>(
        uri_, RpcChannel::Options{.max_connections_per_server = 1});
  }

  // The reply, or the name of the failure.
  std::string Call(char letter, RpcClientController* controller = nullptr) {
    RpcClientController own;
    if (!controller) controller = &own;
    controller->SetTimeout(kPatience);
    LetterRequest request(letter);
    NoncontiguousBuffer reply;
    return internal::Channel::Call(*channel_, request, *controller).Run(&reply)
               ? FlattenSlow(reply)
               : internal::NameOfStatus(controller->ErrorCode());
  }
  Future<std::string> Start(char letter, RpcClientController* controller = nullptr) {
    return fiber::Async([this, letter, controller] { return Call(letter, controller); });
  }

  Runtime runtime_{WithWorkers(2)};
  RawListener listener_;
  std::string uri_;
  std::shared_ptr<internal::Channel> channel_;
};

TEST_F(ReplyOrder, ByIdLetsAReplyOvertake) {
  Open("by-id", Replies::kById);
  auto first = Start('a');
  RawPeer peer = listener_.Accept();
  EXPECT_EQ(peer.Read(2), "1a");
  auto second = Start('b');
  EXPECT_EQ(peer.Read(2), "2b");
  peer.Send("2B");
  EXPECT_EQ(fiber::BlockingGet(&second), "B");
  peer.Send("1A");
  EXPECT_EQ(fiber::BlockingGet(&first), "A");
}

TEST_F(ReplyOrder, InOrderGivesEachOfManyCallersItsOwnReply) {
  constexpr int kCallers = 26;
  constexpr int kRounds = 100;
  Open("in-order", Replies::kInOrder);
  std::vector<Fiber> callers;
  for (char letter = 'a'; letter != 'a' + kCallers; ++letter) {
    callers.emplace_back([this, letter] {
      for (int i = 0; i != kRounds; ++i) {
        EXPECT_EQ(Call(letter), std::string(1, letter));
        EXPECT_EQ(Call('!'), "not_supported");  // It is not sent, and so has no place in the order.
      }
    });
  }
  RawPeer peer = listener_.Accept();
  for (int i = 0; i != kCallers * kRounds; ++i) peer.Send(peer.Read(2));
  for (Fiber& caller : callers) caller.join();
}

TEST_F(ReplyOrder, InOrderDropsTheReplyOfACallThatWasGivenUp) {
  Open("in-order", Replies::kInOrder);
  RpcClientController controller;
  auto first = Start('a', &controller);
  RawPeer peer = listener_.Accept();
  peer.Read(2);
  controller.StartCancel();
  EXPECT_EQ(fiber::BlockingGet(&first), "cancelled");
  auto second = Start('b');
  peer.Read(2);
  peer.Send("-A-B");
  EXPECT_EQ(fiber::BlockingGet(&second), "B");
}

TEST_F(ReplyOrder, InOrderLeavesAServerThatOwesTooManyReplies) {
  Open("in-order", Replies::kInOrder);
  std::optional<RawPeer> peer;
  for (int i = 0; i != 1025; ++i) {
    RpcClientController controller;
    auto call = Start('a', &controller);
    if (!peer) peer.emplace(listener_.Accept());
    ASSERT_EQ(peer->Read(2).size(), 2U);
    controller.StartCancel();
    fiber::BlockingGet(&call);
  }
  EXPECT_TRUE(peer->Ends());
}

TEST_F(ReplyOrder, InOrderClosesAtAReplyThatNothingAskedFor) {
  Open("in-order", Replies::kInOrder);
  auto call = Start('a');
  RawPeer peer = listener_.Accept();
  peer.Read(2);
  peer.Send("-A-B");
  EXPECT_EQ(fiber::BlockingGet(&call), "A");
  EXPECT_TRUE(peer.Ends());
}

TEST_F(ReplyOrder, OneAtATimeReusesAConnectionUnlessItsCallWasGivenUp) {
  Open("one-at-a-time", Replies::kOneAtATime);
  RpcClientController controller;
  auto first = Start('a', &controller);
  RawPeer abandoned = listener_.Accept();
  abandoned.Read(2);
  auto second = Start('b');
  RawPeer kept = listener_.Accept();
  kept.Read(2);
  kept.Send("-B");
  EXPECT_EQ(fiber::BlockingGet(&second), "B");
  controller.StartCancel();
  EXPECT_EQ(fiber::BlockingGet(&first), "cancelled");
  EXPECT_TRUE(abandoned.Ends());
  auto third = Start('c');
  EXPECT_EQ(kept.Read(2), "2c");
  kept.Send("-C");
  EXPECT_EQ(fiber::BlockingGet(&third), "C");
}

TEST_F(ReplyOrder, ACodecIsGivenOnlyItsOwnKindOfRequest) {
  Open("by-id", Replies::kById);
  EXPECT_EQ(Stub(uri_).Echo({}).error().message(),
            "by-id:// carries no protobuf calls; use the likes of http+pb://");
  StreamServer server;  // It passes over protocols that have no server.
  channel_ = std::make_shared<internal::Channel>(server.Start(), RpcChannel::Options());
  EXPECT_EQ(Call('a'), "not_supported");
  EXPECT_TRUE(Stub("flare://" + server.address.ToString()).Echo({}));
}

constexpr std::string_view kDownload = "flare.testing.EchoService.EchoStreamResponse";

uint64_t CountCalls(internal::CallMetrics::Side side, std::string_view status) {
  for (const auto& totals : internal::CallMetrics::ReadAll(side)) {
    for (const auto& [name, count] : totals.by_status) {
      if (totals.method == kDownload && name == status) return count;
    }
  }
  return 0;
}

// Refuses every stream before it starts, as none can start within a nanosecond.
Server::Options Refusing() {
  Server::Options options;
  for (const char* kind : {"Response", "Request", "Both"}) {
    options.method_limits[std::string("flare.testing.EchoService.EchoStream") + kind] = {
        .max_queueing_delay = 1ns};
  }
  return options;
}

class StreamCalls : public ::testing::TestWithParam<std::string> {
 protected:
  // The servers take turns.
  Stub Open(StreamServer& a, StreamServer& b) {
    b.Start();
    EXPECT_TRUE(channel_.Open(a.Start(GetParam()) + "," + b.address.ToString(),
                              {.override_nslb = "list+rr"}));
    return Stub(&channel_);
  }

  Runtime runtime_{WithWorkers(2)};
  RpcChannel channel_;
};

class TwoWayStreamCalls : public StreamCalls {};

INSTANTIATE_TEST_SUITE_P(Protocols, StreamCalls, ::testing::Values("flare", "grpc", "http+pb"));
INSTANTIATE_TEST_SUITE_P(Protocols, TwoWayStreamCalls, ::testing::Values("flare", "grpc"));

TEST_P(StreamCalls, AreCountedOnceByHowTheyEnded) {
  constexpr auto kClient = internal::CallMetrics::Side::kClient;
  const uint64_t ok = CountCalls(kClient, "ok");
  const uint64_t failed = CountCalls(kClient, "12345");
  StreamServer refusing(Refusing());
  StreamServer willing;
  Stub stub = Open(refusing, willing);
  for (const char* body : {"ab", "ab", "a!"}) {
    auto reader = stub.EchoStreamResponse(Saying(body));
    ReadAll(reader);
  }
  EXPECT_EQ(CountCalls(kClient, "ok"), ok + 2);
  EXPECT_EQ(CountCalls(kClient, "12345"), failed + 1);
}

TEST_P(StreamCalls, HaveASpanThatLastsUntilTheirEnd) {
  Strings spans;
  SetSpanHook([&](const Span& span) {
    if (span.kind != Span::Kind::kClient) return;
    spans.push_back(fmt::format("{} {} {}", span.method, span.status.code(), span.context.span_id));
  });
  {
    StreamServer server;
    server.service.download = [](auto&, Writer& writer, RpcServerController* controller) {
      const std::string parent(*controller->GetRequestMetadata().TryGet("traceparent"));
      writer.Write(Saying<Response>(parent.substr(36, 16)));
      controller->SetFailed(12345, "boom");
    };
    Fiber([&] {
      StartTrace();
      auto reader = Stub(server.Start(GetParam())).EchoStreamResponse({});
      const std::string span_id = reader.Read()->body();
      EXPECT_TRUE(spans.empty());
      EXPECT_FALSE(reader.Read());
      EXPECT_EQ(spans, Strings{fmt::format("{} 12345 {}", kDownload, span_id)});
    }).join();
  }
  SetSpanHook(nullptr);
}

TEST_P(StreamCalls, EjectAServerThatKeepsFailingThemHalfWay) {
  std::atomic<int> sick_calls = 0;
  StreamServer sick;
  sick.service.download = [&](auto&, Writer& writer, RpcServerController* controller) {
    ++sick_calls;
    writer.Write({});
    controller->SetFailed(rpc::STATUS_FAILED, "sick");
  };
  StreamServer healthy;
  Stub stub = Open(sick, healthy);
  // In turns it would get every other one.
  int healthy_in_a_row = 0;
  for (int i = 0; i != 1000 && healthy_in_a_row != 3; ++i) {
    auto reader = stub.EchoStreamResponse(Saying("a"));
    ReadAll(reader);
    healthy_in_a_row = reader.status().ok() ? healthy_in_a_row + 1 : 0;
  }
  EXPECT_EQ(healthy_in_a_row, 3);
  EXPECT_GE(sick_calls, 5);
}

TEST_P(StreamCalls, ThatNeverStartedGoToAnotherServer) {
  StreamServer refusing(Refusing());
  StreamServer willing;
  Stub stub = Open(refusing, willing);
  const std::string large(size_t{1} << 20, '.');
  for (const std::string& padding : {std::string(), large, std::string(), large}) {
    auto reader = stub.EchoStreamResponse(Saying("ab" + padding));
    EXPECT_EQ(ReadAll(reader), (Strings{"a", "b"})) << reader.status().ToString();
    EXPECT_TRUE(reader.status().ok());
  }
}

TEST_P(StreamCalls, ReportTheRefusalWhenNoServerIsLeft) {
  StreamServer one(Refusing());
  StreamServer other(Refusing());
  RpcClientController controller;
  auto reader = Open(one, other).EchoStreamResponse({}, &controller);
  EXPECT_FALSE(reader.Read());
  EXPECT_EQ(reader.status().code(), rpc::STATUS_OVERLOADED);
  EXPECT_EQ(controller.ErrorCode(), rpc::STATUS_OVERLOADED);
}

TEST_P(StreamCalls, ThatHaveStartedAreNotRetried) {
  std::atomic<int> runs = 0;
  StreamServer one;
  StreamServer other;
  one.service.download = other.service.download = [&](auto&, auto&, auto* controller) {
    ++runs;
    controller->SetFailed(rpc::STATUS_OVERLOADED, "passed on");
  };
  auto reader = Open(one, other).EchoStreamResponse({});
  EXPECT_FALSE(reader.Read());
  EXPECT_EQ(runs, 1);
}

TEST_P(TwoWayStreamCalls, SendEachMessageOnceAndInOrderAfterARefusal) {
  StreamServer refusing(Refusing());
  StreamServer willing;
  Stub stub = Open(refusing, willing);
  Strings sent;
  for (int i = 0; i != 300; ++i) sent.push_back(std::to_string(i));
  for (int i = 0; i != 4; ++i) {
    auto [reader, writer] = stub.EchoStreamBoth();
    Fiber writing([&, &writer = writer] {
      for (const std::string& body : sent) EXPECT_TRUE(writer.Write(Saying(body)));
      writer.Close();
    });
    EXPECT_EQ(ReadAll(reader), sent) << reader.status().ToString();
    writing.join();
  }
}

TEST_P(TwoWayStreamCalls, LargeUploadPassesOverAServerThatIsDown) {
  const DeadAddress dead;
  StreamServer server;
  ASSERT_TRUE(channel_.Open(server.Start(GetParam()) + "," + dead.address().ToString(),
                            {.override_nslb = "list+rr"}));
  for (int i = 0; i != 2; ++i) {
    auto [reader, writer] = Stub(&channel_).EchoStreamRequest();
    for (int j = 0; j != 100; ++j) ASSERT_TRUE(writer.Write(Saying(std::string(10'000, 'a'))));
    writer.Close();
    EXPECT_EQ(reader.Read().value_or(Response()).body().size(), 1'000'000U);
  }
}

TEST(Upload, ThatIsRefusedLateIsRetriedOnlyIfAllOfItWasKept) {
  const Runtime runtime(WithWorkers(2));
  internal::FlareMeta refusal;
  refusal.kind = internal::FlareMeta::Kind::kResponse;
  refusal.id = 1;
  refusal.status = rpc::STATUS_OUT_OF_SERVICE;
  refusal.never_started = true;
  for (const auto& [messages, kept] : {std::pair(4, true), {5, false}}) {
    RawListener listener;
    auto [reader, writer] = Stub("flare://" + listener.address().ToString()).EchoStreamRequest();
    RawPeer peer = listener.Accept();
    for (int i = 0; i != messages; ++i) {
      ASSERT_TRUE(writer.Write(Saying(std::string(size_t{64} * 1024, 'a'))));
      ReadFrame(peer);
    }
    peer.Send(internal::FlareHead(refusal, 0, 0).bytes());
    if (kept) {
      auto outcome = fiber::Async([&reader = reader] { return reader.Read().has_value(); });
      RawPeer again = listener.Accept();
      for (int i = 0; i != messages; ++i) EXPECT_NE(ReadFrame(again), "");
      again.Reset();
      fiber::BlockingGet(&outcome);
    } else {
      EXPECT_FALSE(reader.Read());
      EXPECT_EQ(reader.status().code(), rpc::STATUS_OUT_OF_SERVICE);
    }
  }
}

class StreamedResponse : public ::testing::Test {
 protected:
  internal::HttpResponseReader Get() { return {channel_, "get", HttpRequest(), nullptr}; }

  static std::string Read(internal::HttpResponseReader& reader, size_t bytes) {
    std::string text;
    NoncontiguousBuffer piece;
    while (text.size() < bytes && reader.ReadBody(&piece) == Arrival::kMessage) {
      text += FlattenSlow(piece);
    }
    return text;
  }

  Runtime runtime_{WithWorkers(2)};
  RawListener listener_;
  const std::shared_ptr<internal::Channel> channel_ = std::make_shared<internal::Channel>(
      "http://" + listener_.address().ToString(), RpcChannel::Options());
};

TEST_F(StreamedResponse, IsReadAsItArrivesAndLeavesItsConnectionForTheNext) {
  auto reader = Get();
  HttpPeer peer(listener_.Accept());
  peer.Read();
  NoncontiguousBuffer piece;
  EXPECT_EQ(reader.ReadBody(&piece, ReadSteadyClock()), Arrival::kNotYet);
  EXPECT_EQ(reader.head(), nullptr);
  peer.Send("HTTP/1.1 201 Created\r\nA: b\r\nTransfer-Encoding: chunked\r\n\r\n3\r\none\r\n");
  EXPECT_EQ(Read(reader, 3), "one");
  EXPECT_EQ(reader.head()->status(), HttpStatus::Created);
  EXPECT_EQ(reader.head()->headers().TryGet("A"), "b");
  peer.Send("3\r\ntwo\r\n0\r\n\r\n");
  EXPECT_EQ(Read(reader, 100), "two");
  EXPECT_TRUE(reader.status().ok());

  auto next = Get();
  peer.Read();
  peer.Send("HTTP/1.1 200 OK\r\nContent-Length: 5\r\n\r\nthree");
  EXPECT_EQ(Read(next, 100), "three");
}

TEST_F(StreamedResponse, ThatIsCutShortDoesNotLookComplete) {
  auto reader = Get();
  HttpPeer peer(listener_.Accept());
  peer.Read();
  peer.Send("HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n3\r\none\r\n").CloseForWriting();
  EXPECT_EQ(Read(reader, 100), "one");
  EXPECT_EQ(reader.status().code(), rpc::STATUS_IO_ERROR);
}

}  // namespace
}  // namespace flare::test
