// What our HTTP/2 server makes of unusual frames, and of wrong ones.
#include <string>
#include <utility>

#include "tests/rpc/fixture.h"
#include "tests/rpc/http2_peer.h"
#include "tests/rpc/stream_fixture.h"

namespace flare::test {
namespace {

using namespace h2;

const std::string kEchoPath = "/flare.testing.EchoService/Echo";
const std::string kGrpc = Field("content-type", "application/grpc");

std::string Window(uint32_t stream, uint32_t bytes) {
  return Frame(kWindow, 0, stream, BigEndian(bytes, 4));
}

std::string Echo(uint32_t stream, const std::string& body) {
  return Call(stream, "Echo") + Frame(kData, kEndStream, stream, Record(body));
}

std::string Repeated(const std::string& bytes, int times) {
  std::string all;
  while (times-- != 0) all += bytes;
  return all;
}

class Http2Frames : public ::testing::Test {
 protected:
  Runtime runtime_{WithWorkers(2)};
  StreamServer host_;
};

TEST_F(Http2Frames, AFaultInTheFramesEndsTheConnectionAndSaysWhy) {
  const std::string open = Call(1, "Echo");
  const std::string unfinished = Frame(kHeaders, 0, 1, Post(kEchoPath));
  const std::pair<std::string, Error> cases[] = {
      {Frame(kData, 0, 0, "x"), kProtocolError},
      {Frame(kData, 0, 1, "x"), kProtocolError},
      {Frame(kReset, 0, 1, BigEndian(0, 4)), kProtocolError},
      {Window(1, 1), kProtocolError},
      {Call(2, "Echo"), kProtocolError},
      {Frame(kPing, 0, 1, "12345678"), kProtocolError},
      {Frame(kPing, 0, 0, "1234"), kFrameSizeError},
      {Frame(kSettings, kAck, 0, "123456"), kFrameSizeError},
      {Frame(kSettings, 0, 0, "1234"), kFrameSizeError},
      {Frame(kGoAway, 0, 0, "1234"), kFrameSizeError},
      {BigEndian(300'000, 3) + BigEndian(0, 6), kFrameSizeError},
      {Frame(kPush, kEndHeaders, 1, BigEndian(2, 4)), kProtocolError},
      {Settings(kEnablePush, 2), kProtocolError},
      {Settings(kMaxFrame, 100), kProtocolError},
      {Settings(kInitialWindow, 1U << 31), kFlowControlError},
      {open + Window(1, 1 << 30) + Settings(kInitialWindow, 1 << 30), kFlowControlError},
      {Window(0, 0), kProtocolError},
      {Window(0, INT32_MAX), kFlowControlError},
      {open + Frame(kData, kPadded, 1, "\2x"), kProtocolError},
      {open + Frame(kData, kPadded, 1), kProtocolError},
      {Frame(kHeaders, kPadded, 1, "\2x"), kProtocolError},
      {Frame(kHeaders, kHasPriority, 1, "1234"), kProtocolError},
      {Frame(kHeaders, kEndHeaders, 1, "\xFF\x7F"), kCompressionError},
      {Frame(kHeaders, kEndHeaders, 1, Post(kEchoPath).substr(0, 5)), kCompressionError},
      {Frame(kContinuation, kEndHeaders, 1), kProtocolError},
      {unfinished + Frame(kPing, 0, 0, "12345678"), kProtocolError},
      {unfinished + Frame(kContinuation, kEndHeaders, 3), kProtocolError},
      {unfinished + Repeated(Frame(kContinuation, 0, 1), 120'000), kEnhanceYourCalm},
      // A field of 4 KB enters the table, and each further byte names it again.
      {Frame(kHeaders, kEndHeaders, 1,
             '\x40' + Field("x", std::string(4000, 'x')).substr(1) + std::string(300, '\xBE')),
       kEnhanceYourCalm},
  };
  host_.Start();
  for (const auto& [bytes, error] : cases) {
    SCOPED_TRACE(::testing::PrintToString(bytes.substr(0, 200)));
    Http2Peer peer = Http2Peer::Client(host_.address);
    peer.Send(bytes);
    const std::string body = peer.Await(kGoAway).body;
    ASSERT_GT(body.size(), 8);
    EXPECT_EQ(body.substr(4, 4), BigEndian(error, 4)) << body.substr(8);
    EXPECT_EQ(peer.Next().type, kNoFrame);
  }
}

TEST_F(Http2Frames, AMalformedRequestFailsAloneAndReachesNoHandler) {
  const auto with_head = [](const std::string& fields) {
    return Frame(kHeaders, kEndHeaders, 1, fields) + Frame(kData, kEndStream, 1, Record("bad"));
  };
  const auto with = [&](const std::string& name, const std::string& value) {
    return with_head(Post(kEchoPath) + kGrpc + Field(name, value));
  };
  const std::string post = Field(":method", "POST") + Field(":scheme", "http");
  const std::string open = Call(1, "Echo");
  const std::string cases[] = {
      with("Upper", "x"),
      with("a b", "x"),
      with("x", "a line\r\nand another"),
      with("x", {'a', '\0'}),
      with("x", "long enough\x7F"),
      with("connection", "close"),
      with("transfer-encoding", "chunked"),
      with("te", "gzip"),
      with(":path", kEchoPath),
      with("content-length", "1"),
      with("content-length", "100"),
      with("content-length", "+10"),
      with_head(Post(kEchoPath) + Field(":path", kEchoPath)),
      with_head(Post(kEchoPath) + Field(":status", "200")),
      with_head(Post(kEchoPath + " HTTP/1.1")),
      with_head(Post("no-slash")),
      with_head(Post("*")),
      with_head(post + Field(":authority", "test")),
      with_head(post + Field(":path", kEchoPath)),
      with_head(post + Field(":path", kEchoPath) + Field(":authority", "a b")),
      open + Frame(kHeaders, kEndHeaders, 1, Field("not", "last")),
      open + Frame(kHeaders, kEndHeaders | kEndStream, 1, Field(":method", "GET")),
      open + Window(1, 0),
  };
  host_.service.unary = [](const Request& request, Response* response, auto*) {
    EXPECT_EQ(request.body(), "good");
    response->set_body(request.body());
  };
  host_.Start();
  for (const std::string& bytes : cases) {
    SCOPED_TRACE(::testing::PrintToString(bytes));
    Http2Peer peer = Http2Peer::Client(host_.address);
    peer.Send(bytes);
    ASSERT_EQ(peer.Await(kReset).body, BigEndian(kProtocolError, 4));
    peer.Send(Echo(3, "good"));
    ASSERT_EQ(peer.Await(kData).body, Record<Response>("good"));
  }
}

TEST_F(Http2Frames, PaddingPrioritiesContinuationsAndExtensionsChangeNothing) {
  const std::string fields = Post(kEchoPath) + kGrpc;
  const std::string record = Record("hello");
  const std::string bytes =
      Frame(Type{200}, 0, 0, "an extension") + Frame(kPriority, 0, 1, BigEndian(0, 5)) +
      Frame(kHeaders, kPadded | kHasPriority, 1,
            "\2" + BigEndian(0, 5) + fields.substr(0, 9) + "..") +
      Frame(kContinuation, 0, 1) + Frame(kContinuation, kEndHeaders, 1, fields.substr(9)) +
      Frame(kData, 0, 1) + Frame(kData, kPadded, 1, "\3" + record.substr(0, 2) + "...") +
      Frame(kData, kPadded | kEndStream, 1, "\1" + record.substr(2) + ".");
  host_.Start();
  for (const size_t piece : {bytes.size(), size_t{1}}) {
    Http2Peer peer = Http2Peer::Client(host_.address);
    for (size_t at = 0; at < bytes.size(); at += piece) peer.Send(bytes.substr(at, piece));
    EXPECT_EQ(peer.Await(kData).body, Record<Response>("hello"));
  }
}

TEST_F(Http2Frames, PathsThatAreRememberedAreNotMistakenForEachOther) {
  host_.Start();
  Http2Peer peer = Http2Peer::Client(host_.address);
  for (uint32_t stream = 1; stream < 100; stream += 2) {
    const bool known = stream % 3 == 0;
    const std::string path = kEchoPath + (known ? "" : std::to_string(stream % 23));
    std::string block = '\4' + BigEndian(path.size(), 1);
    block.append(path).append("\x83\x86").append(Field(":authority", "test")).append(kGrpc);
    peer.Send(Frame(kHeaders, kEndHeaders, stream, block) +
              Frame(kData, kEndStream, stream, Record("")));
    auto fields = peer.Await(kHeaders, kEndStream).fields;
    ASSERT_EQ(fields["grpc-status"], known ? "0" : "12");
    ASSERT_TRUE(known || fields["grpc-message"].ends_with(path)) << fields["grpc-message"];
  }
}

TEST_F(Http2Frames, RepliesStayRightWhileTheTableOfFieldsChanges) {
  host_.service.unary = [](const Request& request, Response*, RpcServerController* controller) {
    if (!request.body().empty()) controller->SetResponseMetadata("Name", request.body());
  };
  host_.Start();
  Http2Peer peer = Http2Peer::Client(host_.address);
  for (uint32_t stream = 1; stream < 200; stream += 2) {
    if (stream % 50 == 49) peer.Send(Settings(kTableBytes, stream % 100 == 49 ? 0 : 4096));
    const std::string name = stream % 7 == 0 ? std::string(900 + stream, 'x') : "";
    peer.Send(Echo(stream, name));
    auto head = peer.Await(kHeaders).fields;
    ASSERT_EQ(head["content-type"], "application/grpc");
    ASSERT_EQ(head["name"], name);
    ASSERT_EQ(peer.Await(kHeaders, kEndStream).fields["grpc-status"], "0");
  }
}

TEST_F(Http2Frames, AWindowThatShrinksBelowZeroIsRespected) {
  host_.Start();
  Http2Peer peer = Http2Peer::Client(host_.address, /*window_bytes=*/10);
  peer.Send(Echo(1, std::string(100, 'x')));
  EXPECT_EQ(peer.Await(kData).body.size(), 10);
  peer.Send(Settings(kInitialWindow, 4) + Window(1, 7));
  EXPECT_EQ(peer.Await(kData).body.size(), 1);
  peer.Send(Settings(kInitialWindow, 9));
  EXPECT_EQ(peer.Await(kData).body.size(), 5);
}

TEST_F(Http2Frames, StreamsTakeTurnsAtAScarceWindow) {
  host_.Start();
  Http2Peer peer = Http2Peer::Client(host_.address, /*window_bytes=*/1 << 20);
  peer.Send(Echo(1, std::string(200'000, 'x')));
  for (size_t bytes = 0; bytes != 65535;) bytes += peer.Await(kData).body.size();
  peer.Send(Echo(3, std::string(200'000, 'x')));
  ASSERT_EQ(peer.Await(kHeaders).stream, 3);
  for (const uint32_t stream : {1, 3, 1, 3}) {
    peer.Send(Window(0, 100));
    EXPECT_EQ(peer.Await(kData).stream, stream);
  }
}

TEST_F(Http2Frames, APeerThatOverrunsAWindowLosesOnlyThatStream) {
  Event done;
  host_.service.upload = [&](auto&&...) { EXPECT_TRUE(done.Await()); };
  host_.Start();
  Http2Peer peer = Http2Peer::Client(host_.address);
  peer.Send(Call(1, "EchoStreamRequest"));
  peer.Send(Repeated(Frame(kData, 0, 1, Record(std::string(100'000, 'x'))), 60));
  EXPECT_EQ(peer.Await(kReset).body, BigEndian(kFlowControlError, 4));
  done.Happen();
  peer.Send(Echo(3, "next"));
  EXPECT_EQ(peer.Await(kData).body, Record<Response>("next"));
}

TEST_F(Http2Frames, AStreamBeyondTheLimitIsRefused) {
  host_.Start();
  Http2Peer peer = Http2Peer::Client(host_.address);
  std::string heads;
  for (uint32_t stream = 1; stream <= 2 * 1024 + 1; stream += 2) heads += Call(stream, "Echo");
  peer.Send(heads);
  const Http2Peer::Received reset = peer.Await(kReset);
  EXPECT_EQ(reset.stream, 2 * 1024 + 1);
  EXPECT_EQ(reset.body, BigEndian(kRefusedStream, 4));
}

}  // namespace
}  // namespace flare::test
