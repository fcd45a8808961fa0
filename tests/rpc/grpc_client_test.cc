// Our gRPC client: a call fails alone, and one that no server has seen is sent again.
#include <atomic>
#include <chrono>
#include <optional>
#include <string>
#include <thread>
#include <vector>

#include "flare/rpc/rpc_channel.h"
#include "tests/rpc/http2_peer.h"
#include "tests/rpc/stream_fixture.h"
#include "tests/support/eventually.h"

namespace flare::test {
namespace {

using namespace std::chrono_literals;
using namespace h2;

using Downloads = std::vector<StreamReader<Response>>;

constexpr size_t kMiB = size_t{1} << 20;
constexpr int kStreamsBeforeSettings = 8;

class GrpcClient : public ::testing::Test {
 protected:
  GrpcClient() { controller_.SetTimeout(kPatience); }

  // With one regular connection.
  Stub Open(const Endpoint& server, RpcChannel::Options options = {}) {
    options.max_connections_per_server = 1;
    EXPECT_TRUE(channel_.Open("grpc://" + server.ToString(), options));
    return Stub(&channel_);
  }

  static Downloads Download(Stub& stub, int count) {
    Downloads all;
    while (count-- != 0) all.push_back(stub.EchoStreamResponse(Saying("x"), nullptr));
    return all;
  }

  // Answers the first call of the next connection.
  Http2Peer AnswerAnother(const std::string& body) {
    Http2Peer peer = Http2Peer::Server(listener_, /*max_streams=*/100);
    peer.Send(Reply(1, body));
    return peer;
  }

  Runtime runtime_{WithWorkers(2)};
  RawListener listener_;
  RpcChannel channel_;
  RpcClientController controller_;
};

// Neighbours.

TEST_F(GrpcClient, OneChannelCarriesMoreStreamsThanOneConnectionMay) {
  StreamServer host({.shed_after = {}});
  host.Start();
  Stub stub = Open(host.address);
  std::vector<decltype(stub.EchoStreamBoth(nullptr))> open;
  for (int i = 0; i != 1100; ++i) {
    auto& [reader, writer] = open.emplace_back(stub.EchoStreamBoth(nullptr));
    writer.Write(Saying("x"));
    ASSERT_TRUE(reader.Read()) << i << ": " << reader.status().ToString();
  }
  EXPECT_TRUE(stub.Echo(Saying("beside them"), &controller_));
}

TEST_F(GrpcClient, HandlersThatOutliveTheirCallsHoldUpNoOther) {
  Event checked;
  std::atomic<int> hung = 0;
  StreamServer host({.shed_after = {}});
  host.service.download = [&](auto&&, Writer& writer, auto*) {
    ++hung;
    writer.Write(Saying<Response>("x"));
    EXPECT_TRUE(checked.Await());
  };
  host.Start();
  Stub stub = Open(host.address);
  for (int total = 100; total <= 2100; total += 100) {
    const Downloads cancelled = Download(stub, 100);
    ASSERT_TRUE(Eventually([&] { return hung == total; }));
  }
  EXPECT_TRUE(stub.Echo(Saying("beside them"), &controller_)) << controller_.ErrorText();
  checked.Happen();
}

TEST_F(GrpcClient, StreamsThatAreNotReadLeaveTheConnectionsWindowToOthers) {
  constexpr int kStreams = 20;  // Their windows add up to more than the connection's.
  std::atomic<int> filled = 0;
  StreamServer host({.shed_after = {}});
  host.service.download = [&](auto&&, Writer& writer, auto*) {
    const auto message = Saying<Response>(std::string(kMiB / 2, 'x'));
    for (int written = 1; writer.Write(message); ++written) filled += written == 4;
  };
  host.Start();
  Stub stub = Open(host.address);
  const Downloads unread = Download(stub, kStreams);
  ASSERT_TRUE(Eventually([&] { return filled == kStreams; }));
  EXPECT_TRUE(stub.Echo(Saying(std::string(2 * kMiB, 'x')), &controller_));
}

TEST_F(GrpcClient, AMessageOverEitherLimitFailsOnlyItsCall) {
  StreamServer host({.maximum_packet_size = 2 * kMiB});
  host.Start();
  RpcChannel::Options options;
  options.max_reply_bytes = 1000;
  Stub stub = Open(host.address, options);
  auto [reader, writer] = stub.EchoStreamBoth(nullptr);
  for (const size_t size : {size_t{2000}, 3 * kMiB}) {
    const Request large = Saying(std::string(size, 'x'));
    EXPECT_FALSE(stub.Echo(large, &controller_));
    EXPECT_EQ(controller_.ErrorCode(), rpc::STATUS_RESOURCE_EXHAUSTED) << controller_.ErrorText();
    EXPECT_EQ(controller_.ErrorText().find("max_reply_bytes") != std::string::npos, size == 2000);
    auto [large_reader, large_writer] = stub.EchoStreamBoth(nullptr);
    large_writer.Write(large);
    EXPECT_FALSE(large_reader.Read());
    EXPECT_EQ(large_reader.status().code(), rpc::STATUS_RESOURCE_EXHAUSTED);
  }
  writer.WriteLast(Saying("neighbour"));
  EXPECT_EQ(ReadAll(reader), Strings{"neighbour"});
}

// nghttp2 counts these frames against the connection, from 1.67 on.
TEST_F(GrpcClient, RepliesThatCrossTheirCancellationCostNoConnection) {
  Stub stub = Open(listener_.address());
  std::optional cancelled = Download(stub, 1);
  Http2Peer peer = Http2Peer::Server(listener_, /*max_streams=*/100);
  cancelled.reset();
  ASSERT_EQ(peer.Await(kReset).stream, 1);
  std::string late;
  for (int i = 0; i != 20'000; ++i) late += Frame(kData, 0, 1, "x");
  peer.Send(late + Reply(1, "late"));
  EXPECT_TRUE(peer.Ping());
}

TEST_F(GrpcClient, AnApplicationsCodeAndMetadataArriveWithAFailure) {
  const auto fail = [](const Request& request, auto&&, RpcServerController* controller) {
    controller->SetResponseMetadata("early", "1");
    controller->SetResponseTrailer("late", "2");
    controller->SetFailed(std::stoi(request.body()), "because");
  };
  StreamServer host;
  host.service.unary = fail;
  host.service.download = fail;
  host.Start();
  Stub stub = Open(host.address);
  for (const int code : {-7, 1, 14, 1001, 2003, 2004, INT32_MAX}) {
    for (const bool streams : {false, true}) {
      const Request request = Saying(std::to_string(code));
      EXPECT_FALSE(streams ? stub.EchoStreamResponse(request, &controller_).Read().has_value()
                           : stub.Echo(request, &controller_).has_value());
      EXPECT_EQ(controller_.ErrorCode(), code);
      EXPECT_EQ(controller_.GetResponseMetadata().TryGet("early"), "1");
      EXPECT_EQ(controller_.GetResponseTrailers().TryGet("late"), "2");
    }
  }
}

// The server's limit on streams.

TEST_F(GrpcClient, OnlyAFewCallsLeaveBeforeSettingsAndTheOthersTellTheTimeThatIsLeft) {
  Stub stub = Open(listener_.address());
  const Downloads first = Download(stub, kStreamsBeforeSettings);
  Download(stub, 1);  // Cancelled while it waits, and so never sent.
  const SteadyTime deadline = ReadSteadyClock() + kPatience;
  controller_.SetTimeout(deadline);
  const auto waiting = stub.EchoStreamResponse(Saying("waiting"), &controller_);
  Http2Peer peer = Http2Peer::Accept(listener_);
  for (int i = 0; i != kStreamsBeforeSettings; ++i) peer.Await(kData, kEndStream);
  std::this_thread::sleep_for(50ms);  // Only so that time passes.
  const auto left = std::chrono::ceil<std::chrono::milliseconds>(deadline - ReadSteadyClock());
  peer.Send(Settings(kMaxStreams, 100));
  EXPECT_LE(std::stoi(peer.Await(kHeaders).fields.at("grpc-timeout")), left.count());
  EXPECT_EQ(peer.Await(kData).body, Record("waiting"));
}

TEST_F(GrpcClient, ACallBeyondTheLimitTakesAnotherConnection) {
  Stub stub = Open(listener_.address());
  const Downloads hung = Download(stub, 1);
  const Http2Peer full = Http2Peer::Server(listener_, /*max_streams=*/1);
  const Downloads also_hung = Download(stub, 1);
  const Http2Peer silent = Http2Peer::Accept(listener_);  // Its limit is taken to be the same.
  auto third = stub.EchoStreamResponse(Saying("x"), &controller_);
  const Http2Peer spare = AnswerAnother("third");
  EXPECT_EQ(ReadAll(third), Strings{"third"});
}

// Calls that were not seen. None of them uses up a retry.

enum class Ending : uint8_t { kRefusal, kGoAway };

class GrpcClientIsTurnedAway : public GrpcClient, public ::testing::WithParamInterface<Ending> {
 protected:
  GrpcClientIsTurnedAway() { controller_.SetMaxRetries(0); }

  Http2Peer TurnAwayAndThenAnswer() {
    Http2Peer peer = Http2Peer::Server(listener_, /*max_streams=*/100);
    if (GetParam() == Ending::kGoAway) {
      peer.Send(GoAway(0, kNoError));
      return AnswerAnother("again");
    }
    peer.Send(Frame(kReset, 0, 1, BigEndian(kRefusedStream, 4)));
    peer.Send(Reply(peer.Await(kHeaders).stream, "again"));
    return peer;
  }
};

INSTANTIATE_TEST_SUITE_P(By, GrpcClientIsTurnedAway,
                         ::testing::Values(Ending::kRefusal, Ending::kGoAway),
                         [](const auto& info) {
                           return info.param == Ending::kRefusal ? "Refusal" : "GoAway";
                         });

TEST_P(GrpcClientIsTurnedAway, AndSendsACallAgain) {
  Stub stub = Open(listener_.address());
  std::jthread caller([&] { EXPECT_TRUE(stub.Echo(Saying("x"), &controller_)); });
  const Http2Peer peer = TurnAwayAndThenAnswer();
  caller.join();
}

TEST_P(GrpcClientIsTurnedAway, AndSendsAStreamAgain) {
  auto reader = Open(listener_.address()).EchoStreamResponse(Saying("x"), &controller_);
  std::jthread caller([&] { EXPECT_EQ(ReadAll(reader), Strings{"again"}); });
  const Http2Peer peer = TurnAwayAndThenAnswer();
  caller.join();
}

TEST_F(GrpcClient, ACallThatWaitsMovesWhenTheLimitProvesLowOrTheConnectionIsLost) {
  for (const bool is_lost : {true, false}) {
    RawListener listener;
    Stub stub("grpc://" + listener.address().ToString());
    Downloads sent = Download(stub, kStreamsBeforeSettings);
    controller_.SetMaxRetries(0);
    auto waiting = stub.EchoStreamResponse(Saying("x"), &controller_);
    std::optional peer = Http2Peer::Accept(listener);
    for (int i = 0; i != kStreamsBeforeSettings; ++i) peer->Await(kData, kEndStream);
    is_lost ? peer.reset() : void(peer->Send(Settings(kMaxStreams, kStreamsBeforeSettings)));
    std::jthread caller([&] { EXPECT_EQ(ReadAll(waiting), Strings{"moved"}); });
    Http2Peer other = Http2Peer::Server(listener, /*max_streams=*/100);
    other.Send(Reply(1, "moved"));
    caller.join();
    if (!is_lost) continue;
    EXPECT_FALSE(sent[0].Read());
    EXPECT_EQ(sent[0].status().code(), rpc::STATUS_IO_ERROR);
  }
}

// Keepalive.

RpcChannel::Options PingingEvery(std::chrono::milliseconds time,
                                 std::chrono::milliseconds timeout) {
  RpcChannel::Options options;
  options.keepalive_time = time;
  options.keepalive_timeout = timeout;
  return options;
}

TEST_F(GrpcClient, AStreamLastsWhilePingsAreAnsweredAndNoLonger) {
  auto reader = Open(listener_.address(), PingingEvery(20ms, 1s)).EchoStreamResponse({}, nullptr);
  Http2Peer peer = Http2Peer::Server(listener_, /*max_streams=*/100);
  for (int i = 0; i != 3; ++i) {
    const Http2Peer::Received ping = peer.Await(kPing);
    ASSERT_EQ(ping.type, kPing);
    peer.Send(Frame(kPing, kAck, 0, ping.body));
  }
  EXPECT_FALSE(reader.Read());
  EXPECT_EQ(reader.status().code(), rpc::STATUS_IO_ERROR);
  EXPECT_NE(reader.status().message().find("keepalive_timeout"), std::string::npos);
}

TEST_F(GrpcClient, AConnectionWithoutCallsIsNotPinged) {
  Stub stub = Open(listener_.address(), PingingEvery(20ms, kPatience));
  Downloads first = Download(stub, 1);
  Http2Peer peer = AnswerAnother("first");
  ReadAll(first[0]);
  ASSERT_TRUE(peer.Ping());
  std::this_thread::sleep_for(100ms);  // Time for pings that must not come.
  const Downloads second = Download(stub, 1);
  Type next = peer.Next().type;
  if (next == kReset) next = peer.Next().type;
  EXPECT_EQ(next, kHeaders);
  EXPECT_EQ(peer.Await(kPing).type, kPing);
}

TEST_F(GrpcClient, AServerThatFindsPingsTooManyIsSparedThemOnLaterConnections) {
  Stub stub = Open(listener_.address(), PingingEvery(20ms, kPatience));
  Downloads punished = Download(stub, 1);
  Http2Peer strict = Http2Peer::Server(listener_, /*max_streams=*/100);
  strict.Await(kPing);
  strict.Send(GoAway(1, kEnhanceYourCalm, "too_many_pings")).CloseForWriting();
  EXPECT_FALSE(punished[0].Read());
  EXPECT_NE(punished[0].status().message().find("too_many_pings"), std::string::npos);

  const Downloads later = Download(stub, 1);
  Http2Peer peer = Http2Peer::Server(listener_, /*max_streams=*/100);
  std::this_thread::sleep_for(100ms);  // Time for pings that must not come.
  peer.Send(Frame(kPing, 0, 0, "12345678"));
  EXPECT_EQ(peer.Await(kPing).flags, kAck);
}

}  // namespace
}  // namespace flare::test
