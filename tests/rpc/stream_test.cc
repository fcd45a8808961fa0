#include <atomic>
#include <chrono>
#include <set>

#include "flare/fiber/async.h"
#include "flare/fiber/fiber.h"
#include "flare/fiber/future.h"
#include "flare/fiber/this_fiber.h"
#include "flare/rpc/protocol/internal/flare/frame.h"
#include "tests/rpc/http_peer.h"
#include "tests/rpc/stream_fixture.h"
#include "tests/rpc/stream_vectors.h"
#include "tests/support/eventually.h"

namespace flare::test {
namespace {

using namespace std::chrono_literals;

// More than an inbox, an outbox and the kernel's buffers hold between them.
constexpr int kFloodMessages = 1024;
constexpr size_t kFloodMessageBytes = size_t{64} * 1024;

std::string FloodBody(int number) { return std::string(kFloodMessageBytes, 'a' + number % 26); }

// Waits until `count` has stopped rising. On a loaded machine that may be early, which only makes
// the caller's check weaker.
int Plateau(const std::atomic<int>& count) {
  EXPECT_TRUE(Eventually([&] { return count > 0; }));
  for (int before = 0; before != count; this_fiber::SleepFor(50ms)) before = count;
  return count;
}

class Streams : public ::testing::Test {
  Runtime runtime_{WithWorkers(2)};
};

// Makes the call of a vector. Returns the responses, and the code of its status.
std::pair<Strings, int> Replay(const StreamVector& vector, const std::string& uri) {
  Stub stub(uri);
  if (Has(vector.name, "server_stream")) {
    auto reader = stub.EchoStreamResponse(Saying(vector.requests[0]));
    return {ReadAll(reader), reader.status().code()};
  }
  auto [reader, writer] =
      Has(vector.name, "bidi") ? stub.EchoStreamBoth() : stub.EchoStreamRequest();
  for (const std::string& body : vector.requests) {
    const bool last = Has(vector.name, "write_last") && &body == &vector.requests.back();
    last ? writer.WriteLast(Saying(body)) : writer.Write(Saying(body));
  }
  writer.Close();
  return {ReadAll(reader), reader.status().code()};
}

// All that a server acts on in each frame, but for the timeout.
Strings DescribeRequests(std::string_view bytes) {
  NoncontiguousBuffer input = CreateBufferSlow(bytes);
  Strings described;
  for (internal::FlareFrameReader frames(input, bytes.size()); frames.Next();) {
    const internal::FlareMeta& meta = frames.meta();
    std::string text = fmt::format("{} id={} type={} flags={} ", meta.method, meta.id,
                                   meta.method_type, meta.flags);
    NoncontiguousBuffer message;
    frames.Take(&message, nullptr);
    described.push_back(text + FlattenSlow(message));
  }
  return described;
}

TEST_F(Streams, ManyMessagesOfMixedSizesArriveWholeInOneReusedMessage) {
  StreamServer server;
  server.service.both = [](Reader& reader, Writer& writer, auto*) {
    for (Request request; reader.Read(&request);) writer.Write(Saying<Response>(request.body()));
  };
  server.Start();
  // Long runs of tiny ones, and those on both sides of each size at which copying ends.
  Strings sent(1000, "x");
  for (size_t size = 0; size < 3000; size += 7) {
    sent.insert(sent.end(), {std::string(size, static_cast<char>('a' + size % 26)), ""});
  }
  for (const std::string scheme : {"flare://", "grpc://"}) {
    auto [reader, writer] = Stub(scheme + server.address.ToString()).EchoStreamBoth();
    Fiber sender([&sent, writer = std::move(writer)]() mutable {
      for (const std::string& body : sent) writer.Write(Saying(body));
      writer.Close();
    });
    Strings received;
    for (Response response; reader.Read(&response);) received.push_back(response.body());
    sender.join();
    EXPECT_TRUE(reader.status().ok()) << reader.status().message();
    EXPECT_TRUE(received == sent) << scheme;
  }
}

TEST_F(Streams, ServerAnswersCapturedFlareRequestsByteForByte) {
  StreamServer server;
  server.Start();
  for (const StreamVector& vector : StreamVectors()) {
    if (!Has(vector.name, "flare_")) continue;
    const std::string expected = FromHex(vector.server_hex);
    RawPeer peer = RawPeer::ConnectTo(server.address);
    EXPECT_EQ(peer.Send(FromHex(vector.client_hex)).Read(expected.size()), expected) << vector.name;
    peer.CloseForWriting();
    EXPECT_TRUE(peer.Ends()) << vector.name;
  }
}

TEST_F(Streams, ServerAnswersCapturedHttpRequestsWithTheSameChunks) {
  StreamServer server;
  server.Start();
  for (const StreamVector& vector : StreamVectors()) {
    if (!Has(vector.name, "http_")) continue;
    SCOPED_TRACE(vector.name);
    const std::string captured = FromHex(vector.server_hex);
    std::string chunks = captured.substr(captured.find("\r\n\r\n") + 4);
    if (vector.status != 0) chunks.replace(chunks.find("<Unknown>"), 9, "12345");
    // The captured server loses the message of WriteLast.
    if (vector.requests[0] == "a$b")
      chunks.insert(chunks.find("0\r\n"),
                    "3\r\n\x12\x01"
                    "b\r\n");

    RawPeer peer = RawPeer::ConnectTo(server.address);
    peer.Send(FromHex(vector.client_hex));
    std::string head;
    while (!head.ends_with("\r\n\r\n") && head.size() < 1000) head += peer.Read(1);
    EXPECT_TRUE(head.starts_with("HTTP/1.1 200 OK\r\n"));
    EXPECT_TRUE(Has(head, "Rpc-SeqNo: 1\r\n") && Has(head, "Transfer-Encoding: chunked\r\n"));
    EXPECT_EQ(peer.Read(chunks.size()), chunks);
  }
}

TEST_F(Streams, ClientSendsWhatWasCapturedAndUnderstandsTheAnswers) {
  for (const StreamVector& vector : StreamVectors()) {
    SCOPED_TRACE(vector.name);
    const bool http = Has(vector.name, "http_");
    RawListener listener;
    const std::string uri = (http ? "http+pb://" : "flare://") + listener.address().ToString();
    auto outcome = fiber::Async([&] { return Replay(vector, uri); });
    RawPeer peer = listener.Accept();
    const std::string captured = FromHex(vector.client_hex);
    if (http) {
      HttpPeer server(std::move(peer));
      const RawHttpMessage request = server.Read();
      EXPECT_TRUE(captured.starts_with(request.start_line + "\r\n"));
      EXPECT_TRUE(captured.ends_with("\r\n\r\n" + request.body));
      server.Send(FromHex(vector.server_hex));
    } else {
      const Strings expected = DescribeRequests(captured);
      std::string sent;
      for (size_t i = 0; i != expected.size(); ++i) sent += ReadFrame(peer);
      EXPECT_EQ(DescribeRequests(sent), expected);
      peer.Send(FromHex(vector.server_hex));
    }
    EXPECT_EQ(fiber::BlockingGet(&outcome), std::pair(vector.responses, vector.status));
  }
}

TEST_F(Streams, EachKindWorksBetweenOurOwnClientAndServer) {
  StreamServer server;
  const std::string uri = server.Start();
  for (const StreamVector& vector : StreamVectors()) {
    if (!Has(vector.name, "flare_")) continue;
    EXPECT_EQ(Replay(vector, uri), std::pair(vector.responses, vector.status)) << vector.name;
  }
}

TEST_F(Streams, BothSidesTakeTurns) {
  StreamServer server;
  auto [reader, writer] = Stub(server.Start()).EchoStreamBoth();
  for (int i = 0; i != 100; ++i) {
    ASSERT_TRUE(writer.Write(Saying(std::to_string(i))));
    EXPECT_EQ(reader.Read().value_or(Response()).body(), std::to_string(i));
  }
  EXPECT_TRUE(writer.Close());
  EXPECT_FALSE(writer.Write(Saying("too late")));
  EXPECT_FALSE(reader.Read());
  EXPECT_TRUE(reader.status().ok());
}

TEST_F(Streams, OneFiberWritesWhileAnotherReads) {
  StreamServer server;
  auto call = Stub(server.Start()).EchoStreamBoth();
  Fiber sender([&] {
    for (int i = 0; i != kFloodMessages; ++i) call.second.Write(Saying(FloodBody(i)));
    call.second.Close();
  });
  int count = 0;
  while (const auto message = call.first.Read()) EXPECT_TRUE(message->body() == FloodBody(count++));
  sender.join();
  EXPECT_EQ(count, kFloodMessages);
}

TEST_F(Streams, SlowHandlerSlowsTheClient) {
  Event may_read;
  StreamServer server;
  server.service.upload = [&](Reader& reader, Response* response, auto*) {
    ASSERT_TRUE(may_read.Await());
    int count = 0;
    while (const auto message = reader.Read()) EXPECT_TRUE(message->body() == FloodBody(count++));
    response->set_body(std::to_string(count));
  };
  Stub stub(server.Start());
  auto call = stub.EchoStreamRequest();
  std::atomic<int> written = 0;
  Fiber sender([&] {
    while (written != kFloodMessages && call.second.Write(Saying(FloodBody(written)))) ++written;
    call.second.Close();
  });
  EXPECT_LT(Plateau(written), kFloodMessages);
  EXPECT_TRUE(stub.Echo(Saying("not held up")));
  may_read.Happen();
  EXPECT_EQ(ReadAll(call.first), Strings{std::to_string(kFloodMessages)});
  sender.join();
}

TEST_F(Streams, UploadThatIsAbandonedDoesNotLookComplete) {
  Event began;
  Event ended;
  StreamServer server;
  server.service.upload = [&](Reader& reader, auto*, auto*) {
    EXPECT_TRUE(reader.Read());
    began.Happen();
    EXPECT_FALSE(reader.Read());
    EXPECT_FALSE(reader.status().ok());
    ended.Happen();
  };
  auto [reader, writer] = Stub(server.Start()).EchoStreamRequest();
  {
    StreamWriter<Request> dropped = std::move(writer);
    dropped.Write(Saying("half"));
    ASSERT_TRUE(began.Await());
  }
  EXPECT_TRUE(ended.Await());
  EXPECT_FALSE(reader.Read());
  EXPECT_EQ(reader.status().code(), rpc::STATUS_CANCELLED);
}

TEST_F(Streams, HandlerThatFailsEarlyStopsTheClientsWriter) {
  StreamServer server;
  server.service.upload = [](auto&, auto*, auto* controller) { controller->SetFailed(1234, "no"); };
  auto [reader, writer] = Stub(server.Start()).EchoStreamRequest();
  while (writer.Write(Saying(FloodBody(0)))) {
  }
  EXPECT_FALSE(reader.Read());
  EXPECT_EQ(reader.status().code(), 1234);
}

TEST_F(Streams, ServerDropsFramesOfCallsThatItDoesNotKnowAndFailsAnUploadThatIsCutShort) {
  StreamServer server;
  server.Start();
  const auto frame = [](uint64_t id, uint64_t flags, std::string_view message = "") {
    internal::FlareMeta meta;
    meta.kind = internal::FlareMeta::Kind::kRequest;
    meta.id = id;
    meta.method_type = internal::FlareMeta::kStream;
    meta.flags = flags;
    meta.method = "flare.testing.EchoService.EchoStreamRequest";
    return std::string(internal::FlareHead(meta, message.size(), 0).bytes()).append(message);
  };
  RawPeer peer = RawPeer::ConnectTo(server.address);
  peer.Send(frame(7, 0) + frame(7, 2) + frame(8, 3, "\xff"));
  const RawReply unparsable = ReadReply(peer);
  EXPECT_EQ(unparsable.id, 8U);
  EXPECT_EQ(unparsable.status, rpc::STATUS_PARSE_REQUEST);
  peer.Send(frame(9, 1)).CloseForWriting();
  EXPECT_EQ(ReadReply(peer).status, rpc::STATUS_IO_ERROR);
}

TEST_F(Streams, ServerThatVanishesFailsTheReaderAfterWhatHadArrived) {
  RawListener listener;
  auto reader = Stub("flare://" + listener.address().ToString()).EchoStreamResponse(Saying("abc"));
  {
    RawPeer peer = listener.Accept();
    ReadFrame(peer);
    peer.Send(FromHex(StreamVectors()[0].server_hex).substr(0, 29));  // Its first frame.
  }
  EXPECT_EQ(ReadAll(reader), Strings{"a"});
  EXPECT_EQ(reader.status().code(), rpc::STATUS_IO_ERROR);
}

TEST_F(Streams, OpenStreamGoesOnWhileTheServerStops) {
  StreamServer server;
  auto [reader, writer] = Stub(server.Start()).EchoStreamBoth();
  ASSERT_TRUE(writer.Write(Saying("before")) && reader.Read());
  server.server.Stop();
  for (int i = 0; i != 10; ++i) ASSERT_TRUE(writer.Write(Saying("after")) && reader.Read());
  writer.Close();
  EXPECT_FALSE(reader.Read());
  EXPECT_TRUE(reader.status().ok());
}

TEST_F(Streams, EndlessStreamIsCancelledWhenTheServersTimeIsUp) {
  Server::Options options;
  options.shutdown_timeout = 10ms;
  StreamServer server(options);
  auto [reader, writer] = Stub(server.Start()).EchoStreamBoth();
  ASSERT_TRUE(writer.Write(Saying("first")) && reader.Read());
  server.server.Stop();
  server.server.Join();
  EXPECT_FALSE(reader.Read());
  EXPECT_EQ(reader.status().code(), rpc::STATUS_OUT_OF_SERVICE);
}

TEST_F(Streams, HttpRefusesAStreamFromTheClient) {
  StreamServer server;
  auto [reader, writer] = Stub(server.Start("http+pb")).EchoStreamRequest();
  EXPECT_FALSE(writer.Write(Saying("a")));
  EXPECT_EQ(reader.status().code(), rpc::STATUS_NOT_SUPPORTED);
}

class ServerStreams : public ::testing::TestWithParam<std::string> {
  Runtime runtime_{WithWorkers(2)};
};

INSTANTIATE_TEST_SUITE_P(Protocols, ServerStreams,
                         ::testing::Values("flare", "http+pb", "http+json", "http+pb-text"));

TEST_P(ServerStreams, CarryEmptyMessagesAndThenTheirStatus) {
  StreamServer server;
  RpcClientController controller;
  auto reader = Stub(server.Start(GetParam())).EchoStreamResponse(Saying("_a_!"), &controller);
  EXPECT_EQ(reader.Read().value_or(Saying<Response>("none")).ByteSizeLong(), 0U);
  EXPECT_EQ(ReadAll(reader), (Strings{"a", ""}));
  EXPECT_EQ(reader.status().ToString(), "error 12345: boom");
  EXPECT_EQ(controller.ErrorCode(), 12345);
}

TEST_P(ServerStreams, ReuseAConnectionThatUnaryCallsDoNotShare) {
  std::set<std::string> streamed_from;
  std::string called_from;
  StreamServer server;
  server.service.download = [&](auto&, auto&, auto* controller) {
    streamed_from.insert(controller->GetRemotePeer().ToString());
  };
  server.service.unary = [&](auto&, auto*, auto* controller) {
    called_from = controller->GetRemotePeer().ToString();
  };
  Stub stub(server.Start(GetParam()));
  for (int i = 0; i != 5; ++i) {
    auto reader = stub.EchoStreamResponse({});
    EXPECT_FALSE(reader.Read());
    EXPECT_TRUE(reader.status().ok()) << reader.status().ToString();
    EXPECT_TRUE(stub.Echo({}));
  }
  EXPECT_EQ(streamed_from.size(), 1U);
  EXPECT_FALSE(streamed_from.contains(called_from));
}

TEST_P(ServerStreams, SlowReaderSlowsTheHandlerAndNoUnaryCall) {
  std::atomic<int> written = 0;
  StreamServer server;
  server.service.download = [&](auto&, Writer& writer, auto*) {
    while (written != kFloodMessages && writer.Write(Saying<Response>(FloodBody(written))))
      ++written;
  };
  Stub stub(server.Start(GetParam()));
  auto reader = stub.EchoStreamResponse({});
  EXPECT_LT(Plateau(written), kFloodMessages);
  EXPECT_TRUE(stub.Echo(Saying("not held up")));
  if (GetParam() != "flare" && GetParam() != "http+pb") return;  // Text is too slow for the rest.
  int count = 0;
  while (const auto message = reader.Read()) EXPECT_TRUE(message->body() == FloodBody(count++));
  EXPECT_EQ(count, kFloodMessages);
  EXPECT_TRUE(reader.status().ok());
}

TEST_P(ServerStreams, HaveNoDeadlineByDefault) {
  StreamServer server;
  server.service.download = [](auto&, Writer& writer, auto* controller) {
    writer.Write(Saying<Response>(controller->GetTimeout() ? "some" : "none"));
  };
  auto reader = Stub(server.Start(GetParam())).EchoStreamResponse({});
  EXPECT_EQ(ReadAll(reader), Strings{"none"});
}

TEST_P(ServerStreams, DeadlineEndsThemOnBothSides) {
  std::atomic<int> running = 0;
  StreamServer server;
  server.service.download = [&](auto&, Writer& writer, auto*) {
    ++running;
    while (writer.Write(Saying<Response>(FloodBody(0)))) {
    }
    --running;
  };
  RpcClientController controller;
  controller.SetTimeout(200ms);
  auto reader = Stub(server.Start(GetParam())).EchoStreamResponse({}, &controller);
  this_fiber::SleepFor(200ms);
  EXPECT_TRUE(Eventually([&] { return running == 0; }));  // With no help from the client.
  while (reader.Read()) {
  }
  EXPECT_EQ(reader.status().code(), rpc::STATUS_TIMEOUT);
}

TEST_P(ServerStreams, ClosingTheReaderStopsAHandlerThatIsQuiet) {
  Event stopped;
  StreamServer server;
  server.service.download = [&](auto&, Writer& writer, RpcServerController* controller) {
    writer.Write({});
    EXPECT_TRUE(controller->WaitForCancellation(kPatience));
    stopped.Happen();
  };
  auto reader = Stub(server.Start(GetParam())).EchoStreamResponse({});
  ASSERT_TRUE(reader.Read());
  reader.Close();
  EXPECT_TRUE(stopped.Await());
  EXPECT_EQ(reader.status().code(), rpc::STATUS_CANCELLED);
}

TEST_P(ServerStreams, StartCancelStopsAHandlerThatWaitsForRoom) {
  Event stopped;
  std::atomic<int> written = 0;
  StreamServer server;
  server.service.download = [&](auto&, Writer& writer, auto*) {
    while (writer.Write(Saying<Response>(FloodBody(0)))) ++written;
    stopped.Happen();
  };
  RpcClientController controller;
  auto reader = Stub(server.Start(GetParam())).EchoStreamResponse({}, &controller);
  Plateau(written);
  controller.StartCancel();
  EXPECT_TRUE(stopped.Await());
  EXPECT_FALSE(reader.Read());
  EXPECT_EQ(controller.ErrorCode(), rpc::STATUS_CANCELLED);
}

TEST_P(ServerStreams, ExceptionFailsThemAfterWhatWasWritten) {
  StreamServer server;
  server.service.download = [](auto&, Writer& writer, auto*) {
    writer.Write(Saying<Response>("a"));
    throw std::runtime_error("oops");
  };
  auto reader = Stub(server.Start(GetParam())).EchoStreamResponse({});
  EXPECT_EQ(ReadAll(reader), Strings{"a"});
  EXPECT_TRUE(Has(reader.status().message(), "threw"));
}

TEST_P(ServerStreams, PassOverAServerThatIsDown) {
  const DeadAddress dead;
  StreamServer server;
  Stub stub(server.Start(GetParam()) + "," + dead.address().ToString());
  for (int i = 0; i != 10; ++i) {
    auto reader = stub.EchoStreamResponse(Saying("a"));
    EXPECT_EQ(ReadAll(reader), Strings{"a"}) << reader.status().ToString();
  }
  auto reader = Stub(GetParam() + "://" + dead.address().ToString()).EchoStreamResponse({});
  EXPECT_FALSE(reader.Read());
  EXPECT_EQ(reader.status().code(), rpc::STATUS_FAIL_TO_CONNECT);
}

TEST_P(ServerStreams, SayThatTheirMethodIsUnknown) {
  ProbeServer server;
  server.Start();
  Stub stub(server.Uri(GetParam()));
  for (int i = 0; i != 2; ++i) {
    auto reader = stub.EchoStreamResponse({});
    EXPECT_FALSE(reader.Read());
    EXPECT_EQ(reader.status().code(), rpc::STATUS_METHOD_NOT_FOUND);
  }
}

}  // namespace
}  // namespace flare::test
