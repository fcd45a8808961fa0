// Our HTTP/2 server at its edges, against a client that writes frames by hand. grpc_client_test.cc
// has the other side, and tests/interop/grpc the stock peers.
#include <algorithm>
#include <chrono>
#include <string>
#include <string_view>
#include <thread>

#include "flare/rpc/http_handler.h"
#include "flare/rpc/rpc_channel.h"
#include "tests/rpc/fixture.h"
#include "tests/rpc/http2_peer.h"
#include "tests/rpc/http_peer.h"
#include "tests/rpc/stream_fixture.h"
#include "tests/support/eventually.h"

namespace flare::test {
namespace {

using namespace std::chrono_literals;
using namespace h2;

constexpr size_t kMiB = size_t{1} << 20;

class Http2 : public ::testing::Test {
 protected:
  Http2() { controller_.SetTimeout(kPatience); }

  Runtime runtime_{WithWorkers(2)};
  RpcClientController controller_;
};

TEST_F(Http2, AResponseWhoseFieldsAreTooLargeFailsItsCall) {
  StreamServer host;
  host.service.unary = [](const Request& request, auto*, RpcServerController* controller) {
    const std::string large(100'000, 'x');
    if (request.body() == "head") controller->SetResponseMetadata("large", large);
    if (request.body() == "trailer") controller->SetResponseTrailer("large", large);
  };
  Stub stub(host.Start("grpc"));
  for (const char* where : {"head", "trailer"}) {
    EXPECT_FALSE(stub.Echo(Saying(where), &controller_));
    ASSERT_EQ(controller_.ErrorCode(), rpc::STATUS_INTERNAL) << controller_.ErrorText();
  }
  EXPECT_TRUE(stub.Echo(Saying("neither"), &controller_));
}

TEST_F(Http2, TrailersNeedNoWindow) {
  Event window_is_spent;
  StreamServer host;
  host.service.download = [&](auto&&, Writer& writer, auto*) {
    writer.Write(Saying<Response>("x"));
    EXPECT_TRUE(window_is_spent.Await());
  };
  host.Start();
  Http2Peer peer = Http2Peer::Client(host.address, Record("x").size());
  peer.Send(Call(1, "EchoStreamResponse") + Frame(kData, kEndStream, 1, Record("")));
  EXPECT_EQ(peer.Await(kData).body.size(), Record("x").size());
  window_is_spent.Happen();
  EXPECT_EQ(peer.Await(kHeaders, kEndStream).type, kHeaders);
}

TEST_F(Http2, FramesAreAsLongAsThePeerAllows) {
  const std::string record = Record(std::string(50'000, 'x'));
  StreamServer host;
  host.Start();
  for (const uint32_t limit : {16'384, 20'000, 1 << 20}) {
    Http2Peer peer = Http2Peer::Client(host.address);
    peer.Send(Settings(kMaxFrame, limit)).Send(Frame(kSettings, kAck, 0));
    peer.Send(Call(1, "Echo") + Frame(kData, kEndStream, 1, record));
    EXPECT_EQ(peer.Await(kData).body.size(), std::min<size_t>(limit, record.size()));
  }
}

TEST_F(Http2, AServerOfProtobufCallsAnswersOtherPathsAsItDoesOverHttp1) {
  StreamServer host;
  host.server.AddProtocol("http+pb");
  host.Start();
  Http2Peer peer = Http2Peer::Client(host.address);
  peer.Send(Frame(kHeaders, kEndHeaders | kEndStream, 1, Post("/nothing")));
  HttpPeer old(RawPeer::ConnectTo(host.address));
  const RawHttpMessage expected = old.Send("POST /nothing HTTP/1.1\r\nHost: h\r\n\r\n").Read();
  EXPECT_EQ(expected.status(), 404);
  EXPECT_EQ(peer.Await(kData).body, expected.body);
}

TEST_F(Http2, AServerWithoutGrpcRefusesItsStreamsAtOnce) {
  StreamServer host;
  host.server.AddProtocol("http+pb");
  Stub stub(host.Start("grpc"));
  auto [reader, writer] = stub.EchoStreamBoth(&controller_);
  EXPECT_FALSE(reader.Read());
  EXPECT_EQ(reader.status().code(), rpc::STATUS_METHOD_NOT_FOUND) << reader.status().ToString();
}

TEST_F(Http2, CancellingStreamsThatWereAnsweredCostsNoConnection) {
  constexpr uint32_t kBatch = 100;
  StreamServer host;
  host.Start();
  Http2Peer peer = Http2Peer::Client(host.address);
  for (uint32_t first = 1; first < 2 * 12'000; first += 2 * kBatch) {
    std::string calls = Frame(kWindow, 0, 0, BigEndian(kBatch * Record("").size(), 4));
    std::string resets;
    for (uint32_t id = first; id != first + 2 * kBatch; id += 2) {
      calls += Call(id, "EchoStreamBoth") + Frame(kData, 0, id, Record(""));
      resets += Frame(kReset, 0, id, BigEndian(8, 4));
    }
    peer.Send(calls);
    for (uint32_t i = 0; i != kBatch; ++i) ASSERT_EQ(peer.Await(kHeaders).type, kHeaders) << first;
    peer.Send(resets);
  }
  EXPECT_TRUE(peer.Ping());
}

TEST_F(Http2, ARequestThatTheServerStopsReadingIsSafeToRetry) {
  for (const bool stops : {true, false}) {
    Server::Options options;
    if (!stops) options.request_read_timeout = 20ms;
    StreamServer host(options);
    host.Start();
    Http2Peer peer = Http2Peer::Client(host.address);
    peer.Send(Call(1, "Echo") + Frame(kData, 0, 1, Record("half").substr(0, 7)));
    if (stops) {
      ASSERT_TRUE(peer.Ping());
      host.server.Stop();
    }
    EXPECT_EQ(peer.Await(kReset).body, BigEndian(kRefusedStream, 4));
  }
}

TEST_F(Http2, UploadsThatDoNotAllFitGiveWayToTheOldest) {
  Server::Options options;
  options.maximum_packet_size = kMiB;
  options.max_buffered_bytes = 4'400'000;  // Half of it, and one request more, may be arriving.
  StreamServer host(options);
  host.Start();
  const std::string record = Record(std::string(900'000, 'x'));
  Http2Peer peer = Http2Peer::Client(host.address);
  peer.Send(Frame(kSettings, kAck, 0));
  for (const uint32_t stream : {1, 3, 5, 7}) peer.Send(Call(stream, "Echo"));
  for (size_t at = 0; at < 900'000; at += 100'000) {
    for (const uint32_t stream : {1, 3, 5, 7}) {
      peer.Send(Frame(kData, 0, stream, record.substr(at, 100'000)));
    }
  }
  const Http2Peer::Received reset = peer.Await(kReset);
  EXPECT_EQ(reset.stream, 7);
  EXPECT_EQ(reset.body, BigEndian(kRefusedStream, 4));
  for (const uint32_t stream : {1, 3, 5}) {
    peer.Send(Frame(kData, kEndStream, stream, record.substr(900'000)));
    EXPECT_EQ(peer.Await(kHeaders).stream, stream);
  }
}

TEST_F(Http2, HalfAMessageTimesOutUnlessItsReaderIsBehind) {
  Event may_read;
  Server::Options options;
  options.request_read_timeout = 200ms;
  StreamServer host(options);
  host.service.upload = [&](Reader& reader, Response* response, auto*) {
    EXPECT_TRUE(may_read.Await());
    response->set_body(ReadAll(reader).back());
  };
  host.Start();
  const std::string last = Record("the last");
  const std::string half = Frame(kData, 0, 1, last.substr(0, 7));
  const std::string empty_records = Frame(kData, 0, 1, std::string(15'000, '\0'));
  Http2Peer held_back = Http2Peer::Client(host.address);
  held_back.Send(Call(1, "EchoStreamRequest") + empty_records + empty_records + half);
  ASSERT_TRUE(held_back.Ping());

  Http2Peer dawdler = Http2Peer::Client(host.address);
  dawdler.Send(Call(1, "EchoStreamBoth") + half);
  EXPECT_EQ(dawdler.Await(kHeaders, kEndStream).fields["grpc-status"], "8");
  dawdler.Send(Call(3, "Echo") + Frame(kData, kEndStream, 3, Record("")));
  EXPECT_EQ(dawdler.Await(kHeaders, kEndStream).fields["grpc-status"], "0");

  held_back.Send(Frame(kData, kEndStream, 1, last.substr(7)));
  ASSERT_TRUE(held_back.Ping());
  may_read.Happen();
  EXPECT_TRUE(held_back.Await(kData).body.ends_with("the last"));
}

TEST_F(Http2, RepliesThatWaitForWindowCountAndGoWithTheirConnection) {
  const NoncontiguousBuffer body = CreateBufferSlow(std::string(2 * kMiB, 'x'));
  Event checked;
  Server::Options options;
  options.maximum_packet_size = 2 * kMiB;
  options.max_buffered_bytes = 6 * kMiB;
  options.idle_timeout = 200ms;
  StreamServer host(options);
  host.service.unary = [&](auto&&...) { EXPECT_TRUE(checked.Await()); };
  host.server.AddHttpHandler("/large", NewHttpPostHandler([&](auto&&, auto* response, auto*) {
                               response->set_body(body);
                             }));
  host.Start();
  const auto fetch = [](uint32_t id) {
    return Frame(kHeaders, kEndHeaders | kEndStream, id, Post("/large"));
  };
  Http2Peer peer = Http2Peer::Client(host.address, /*window_bytes=*/0);
  peer.Send(Call(1, "Echo") + Frame(kData, kEndStream, 1, Record("")) + fetch(3) + fetch(5));
  peer.Await(kNoFrame);
  // The first call still runs, and keeps what is left of the connection alive.
  EXPECT_TRUE(Eventually([&] { return body.begin()->block->exclusive(); }));
  checked.Happen();
}

TEST_F(Http2, OurSettingsHoldBeforeTheyAreAcknowledged) {
  StreamServer host;
  host.Start();
  Http2Peer peer = Http2Peer::Client(host.address);
  peer.Send(Call(1, "Echo") + Frame(kData, kEndStream, 1, Record(std::string(200'000, 'x'))));
  EXPECT_EQ(peer.Await(kHeaders).fields[":status"], "200");
  peer.Send(Frame(kSettings, kAck, 0));
  EXPECT_TRUE(peer.Ping());
}

TEST_F(Http2, AResponseThatFailsHalfWayIsResetAfterAllThatWasWritten) {
  Event failed;
  StreamServer host;
  host.service.download = [&](auto&&, Writer& writer, RpcServerController* controller) {
    writer.Write(Saying<Response>("first"));
    controller->SetFailed("boom");
    writer.Close();
    failed.Happen();
  };
  host.Start();
  Http2Peer peer = Http2Peer::Client(host.address, /*window_bytes=*/0);
  peer.Send(Frame(kHeaders, kEndHeaders, 1,
                  Post("/rpc/flare.testing.EchoService.EchoStreamResponse") +
                      Field("content-type", "application/json")) +
            Frame(kData, kEndStream, 1, "{}"));
  ASSERT_TRUE(failed.Await());
  ASSERT_TRUE(peer.Ping());
  peer.Send(Frame(kWindow, 0, 1, BigEndian(1000, 4)));
  const Http2Peer::Received data = peer.Await(kData);
  EXPECT_NE(data.body.find("first"), std::string::npos);
  EXPECT_EQ(data.flags, 0);
  EXPECT_EQ(peer.Next().body, BigEndian(kInternalError, 4));
}

// Deadlines.

TEST_F(Http2, ACallEndsAtItsDeadlineThoughItsHandlerGoesOn) {
  Event checked;
  StreamServer host;
  host.service.unary = [&](auto&&...) { EXPECT_TRUE(checked.Await()); };
  host.service.download = [&](auto&&, Writer& writer, auto*) {
    writer.Write(Saying<Response>("x"));
    EXPECT_TRUE(checked.Await());
  };
  host.Start();
  Http2Peer peer = Http2Peer::Client(host.address);
  const auto call = [&](uint32_t id, const char* method, const char* timeout) {
    peer.Send(Call(id, method, Field("grpc-timeout", timeout)) +
              Frame(kData, kEndStream, id, Record("")));
  };
  call(1, "Echo", "1H");
  call(3, "Echo", "400m");
  call(5, "EchoStreamResponse", "100m");
  for (int i = 0; i != 2; ++i) {
    Http2Peer::Received end = peer.Await(kHeaders, kEndStream);
    EXPECT_NE(end.stream, 1);
    EXPECT_EQ(end.fields["grpc-status"], "4");
  }
  checked.Happen();
  Http2Peer::Received end = peer.Await(kHeaders, kEndStream);
  EXPECT_EQ(end.stream, 1);
  EXPECT_EQ(end.fields["grpc-status"], "0");
}

TEST_F(Http2, ACallThatWaitsForItsClientGivesUpItsStreamAtItsDeadline) {
  StreamServer host;
  host.Start();
  Http2Peer peer = Http2Peer::Client(host.address, /*window_bytes=*/0);
  peer.Send(Call(1, "Echo", Field("grpc-timeout", "50m")));
  EXPECT_EQ(peer.Await(kHeaders, kEndStream).fields["grpc-status"], "4");
  EXPECT_EQ(peer.Await(kReset).body, BigEndian(kNoError, 4));
  peer.Send(Call(3, "Echo", Field("grpc-timeout", "1S")) +
            Frame(kData, kEndStream, 3, Record("x")));
  EXPECT_EQ(peer.Await(kReset).body, BigEndian(kCancel, 4));
}

// Leaving.

TEST_F(Http2, ACallThatCrossesTheFirstGoAwayIsServedAndTheLastFollowsThePing) {
  StreamServer host;
  host.Start();
  Http2Peer peer = Http2Peer::Client(host.address);
  ASSERT_TRUE(peer.Ping());
  host.server.Stop();
  EXPECT_EQ(peer.Await(kGoAway).body, BigEndian(INT32_MAX, 4) + BigEndian(kNoError, 4));
  const Http2Peer::Received ping = peer.Next();
  ASSERT_EQ(ping.type, kPing);
  peer.Send(Call(1, "EchoStreamBoth") + Frame(kPing, kAck, 0, ping.body));
  EXPECT_EQ(peer.Await(kGoAway).body, BigEndian(1, 4) + BigEndian(kNoError, 4));
  peer.Send(Call(3, "Echo") + Frame(kData, kEndStream, 3, Record("too late")));
  peer.Send(Frame(kData, kEndStream, 1, Record("crossed")));
  EXPECT_EQ(peer.Await(kData).body, Record<Response>("crossed"));
  EXPECT_EQ(peer.Await(kHeaders, kEndStream).fields["grpc-status"], "0");
  EXPECT_EQ(peer.Await(kHeaders).type, kNoFrame);
}

TEST_F(Http2, AClientThatIgnoresThePingIsToldWhichStreamsWereSeen) {
  StreamServer host;
  host.Start();
  Http2Peer peer = Http2Peer::Client(host.address);
  peer.Send(Call(1, "EchoStreamBoth"));
  ASSERT_TRUE(peer.Ping());
  host.server.Stop();
  peer.Await(kGoAway);
  EXPECT_EQ(peer.Await(kGoAway).body, BigEndian(1, 4) + BigEndian(kNoError, 4));
}

TEST_F(Http2, AnUploadThatMakesProgressOutlastsTheStop) {
  StreamServer host;
  host.Start();
  const std::string record = Record("slow but steady");
  Http2Peer peer = Http2Peer::Client(host.address);
  peer.Send(Call(1, "Echo"));
  ASSERT_TRUE(peer.Ping());
  host.server.Stop();
  for (const char byte : record) {
    std::this_thread::sleep_for(70ms);  // In all, more than the second that a client has to hear.
    peer.Send(Frame(kData, 0, 1, {byte}));
  }
  peer.Send(Frame(kData, kEndStream, 1));
  EXPECT_EQ(peer.Await(kData).body, Record<Response>("slow but steady"));
}

TEST_F(Http2, TooManyResetsSendAClientAwayButLetItsCallsFinish) {
  StreamServer host;
  host.Start();
  Http2Peer peer = Http2Peer::Client(host.address);
  std::string frames = Call(1, "EchoStreamBoth");
  for (uint32_t id = 3; id < 2 * 14'000; id += 2) {
    frames += Call(id, "Echo") + Frame(kReset, 0, id, BigEndian(kCancel, 4));
  }
  peer.Send(frames);
  EXPECT_EQ(peer.Await(kGoAway).body.substr(4), BigEndian(kEnhanceYourCalm, 4));
  peer.Send(Frame(kData, kEndStream, 1, Record("still here")));
  EXPECT_EQ(peer.Await(kData).body, Record<Response>("still here"));
}

}  // namespace
}  // namespace flare::test
