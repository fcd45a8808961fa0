// The bounds on memory and lifetime that hold at the edges of a call.
#include <google/protobuf/descriptor.pb.h>
#include <google/protobuf/stubs/callback.h>
#include <poll.h>
#include <sys/socket.h>

#include <chrono>
#include <functional>
#include <string>

#include "flare/io/internal/outbox.h"
#include "flare/rpc/http_handler.h"
#include "flare/rpc/internal/call/compression.h"
#include "flare/rpc/internal/call/text_encodings.h"
#include "flare/rpc/protocol/internal/flare/frame.h"
#include "tests/rpc/pressure.h"
#include "tests/rpc/stream_fixture.h"

namespace flare::test {
namespace {

using internal::FlareHead;
using internal::FlareMeta;

constexpr size_t kMiB = size_t{1} << 20;
constexpr std::string_view kUpload = "flare.testing.EchoService.EchoStreamRequest";

FlareMeta RequestMeta(uint64_t id, std::string_view method) {
  FlareMeta meta;
  meta.kind = FlareMeta::Kind::kRequest;
  meta.id = id;
  meta.method = method;
  return meta;
}

std::string Frame(const FlareMeta& meta, const std::string& message = "") {
  return std::string(FlareHead(meta, message.size(), 0).bytes()) + message;
}

std::string Gzip(const std::string& bytes) {
  return FlattenSlow(internal::Compress(rpc::COMPRESSION_ALGORITHM_GZIP, CreateBufferSlow(bytes)));
}

class Bounds : public ::testing::Test {
 protected:
  // Each half of max_buffered_bytes is 3 MiB.
  static Server::Options Tight() {
    Server::Options options;
    options.maximum_packet_size = 2 * kMiB;
    options.max_buffered_bytes = 6 * kMiB;
    return options;
  }

  Runtime runtime_{WithWorkers(2)};
  WaitingRoom room_;
};

TEST_F(Bounds, ABrokenStringHidesNoNesting) {
  std::string text = "name: \"\\\n";
  for (int i = 0; i != 200'000; ++i) text += "nested_type{";
  google::protobuf::DescriptorProto message;
  EXPECT_FALSE(internal::ParseText(text, &message).ok());
}

TEST_F(Bounds, ACallOutlivesItsCancelCallback) {
  Event listening;
  Event started;
  Event checked;
  std::function<void()> callback;
  ProbeServer probe;
  probe.service.first = [&](auto&&, auto*, RpcServerController* controller) {
    callback = [&, controller] {
      started.Happen();
      room_.Wait();
      EXPECT_EQ(controller->ErrorText(), std::string(100, 'x'));
      checked.Happen();
    };
    controller->SetFailed(1234, std::string(100, 'x'));
    controller->NotifyOnCancel(google::protobuf::NewCallback(
        +[](std::function<void()>* run) { (*run)(); }, &callback));
    listening.Happen();
    EXPECT_TRUE(started.Await());
  };
  probe.Start();
  RawPeer peer = RawPeer::ConnectTo(probe.address);
  peer.Send(RawCall(1, kFirstMethod, ""));
  EXPECT_TRUE(listening.Await());
  peer.CloseForWriting();
  EXPECT_EQ(ReadReply(peer).status, 1234);
  EXPECT_TRUE(peer.Ends());  // So the call has ended.
  room_.Open();
  EXPECT_TRUE(checked.Await());
}

TEST_F(Bounds, RequestsCountAtTheirDecompressedSize) {
  ProbeServer probe(Tight());
  probe.service.first = room_.Handler();
  probe.server.AddHttpHandler("/in", NewHttpPostHandler([](auto&&...) {}));
  probe.Start();
  const std::string packed = Gzip(NoteOf(std::string(2 * kMiB - 100, 'x')).SerializeAsString());
  FlareMeta meta = RequestMeta(1, kFirstMethod);
  meta.compression = rpc::COMPRESSION_ALGORITHM_GZIP;
  const std::string post =
      "POST /in HTTP/1.1\r\nHost: x\r\nContent-Encoding: gzip\r\nContent-Length: " +
      std::to_string(packed.size()) + "\r\n\r\n" + packed;
  RawPeer peer = RawPeer::ConnectTo(probe.address);
  peer.Send(Frame(meta, packed));
  EXPECT_TRUE(room_.AwaitArrivals(1));
  meta.id = 2;
  EXPECT_TRUE(IsRefusal(ReadMeta(peer.Send(Frame(meta, packed))), rpc::STATUS_OVERLOADED,
                        "max_buffered_bytes"));
  EXPECT_EQ(Fetch(probe.address, post).status(), 503);
  room_.Open();
  EXPECT_EQ(ReadMeta(peer).status, 0);
  EXPECT_EQ(Fetch(probe.address, post).status(), 200);
}

TEST_F(Bounds, RequestsCountWithTheirMetadata) {
  ProbeServer probe(Tight());
  probe.service.first = room_.Handler();
  probe.Start();
  HttpPeer peer(RawPeer::ConnectTo(probe.address));
  for (int id = 1; id <= 60; ++id) {
    std::string post = HttpPost(kFirstMethod);
    peer.Send(post.insert(post.find("Host"), "Rpc-SeqNo: " + std::to_string(id) + "\r\nPadding: " +
                                                 std::string(60'000, 'x') + "\r\n"));
  }
  EXPECT_TRUE(Has(peer.Read().body, "max_buffered_bytes"));
  room_.Open();
}

TEST_F(Bounds, SmallFramesShareBlocksInABlockedOutbox) {
  internal::Outbox outbox(/*blocked=*/true);
  for (int i = 0; i != 1000; ++i) outbox.Add(CreateBufferSlow(std::string(1100, 'x')));
  NoncontiguousBuffer batch;
  outbox.OnWritable();
  outbox.Take(batch, /*socket_was_full=*/false);
  EXPECT_EQ(batch.ByteSize(), 1'100'000);
  EXPECT_LT(batch.end() - batch.begin(), 50);
}

TEST_F(Bounds, AClientThatKeepsUploadingIsNotReset) {
  ProbeServer probe(Tight());
  probe.Start();
  RawPeer peer = RawPeer::ConnectTo(probe.address);
  peer.Send("POST /in HTTP/1.1\r\nHost: x\r\nContent-Length: 99999999\r\n\r\n");
  pollfd reset{.fd = peer.fd(), .events = 0, .revents = 0};
  for (int i = 0; i != 75; ++i) {  // Longer than one linger.
    ASSERT_EQ(send(peer.fd(), "x", 1, MSG_NOSIGNAL), 1);
    ASSERT_EQ(poll(&reset, 1, /*timeout=*/20), 0);
  }
  EXPECT_EQ(HttpPeer(std::move(peer)).Read().status(), 413);
}

TEST_F(Bounds, AnHttpClientThatHalfClosesCancelsNothing) {
  ProbeServer probe;
  probe.service.first = [](auto&&, auto*, RpcServerController* controller) {
    if (controller->WaitForCancellation(std::chrono::milliseconds(200)))
      controller->SetFailed("no");
  };
  probe.Start();
  HttpPeer peer(RawPeer::ConnectTo(probe.address));
  peer.Send(HttpPost(kFirstMethod)).CloseForWriting();
  EXPECT_EQ(peer.Read().status(), 200);
}

TEST_F(Bounds, ACancelFindsCallsFromBeforeAndAfterAnEarlierOne) {
  ProbeServer probe;
  probe.service.first = [](auto&&, auto*, RpcServerController* controller) {
    controller->WaitForCancellation(kPatience);
  };
  probe.Start();
  RawPeer peer = RawPeer::ConnectTo(probe.address);
  const auto cancels = [&](uint64_t id) {
    FlareMeta meta;
    meta.id = id;
    meta.cancel = true;
    const SeenMeta reply = ReadMeta(peer.Send(Frame(meta)));
    return reply.id == id && reply.status == rpc::STATUS_CANCELLED;
  };
  peer.Send(RawCall(1, kFirstMethod, "") + RawCall(2, kFirstMethod, ""));
  EXPECT_TRUE(cancels(2));
  peer.Send(RawCall(3, kFirstMethod, ""));
  EXPECT_TRUE(cancels(1));
  EXPECT_TRUE(cancels(3));
}

TEST_F(Bounds, ARefusedHttpStreamIsMarkedAsNeverStarted) {
  Server::Options options;
  options.max_concurrent_requests = 1;
  ProbeServer probe(options);
  probe.service.first = room_.Handler();
  probe.Start();
  RawPeer peer = RawPeer::ConnectTo(probe.address);
  peer.Send(RawCall(1, kFirstMethod, ""));
  EXPECT_TRUE(room_.AwaitArrivals(1));
  EXPECT_EQ(Fetch(probe.address, HttpPost("flare.test.Probe.Streams")).header("rpc-never-started"),
            "1");
  room_.Open();
}

TEST_F(Bounds, AnOversizedFrameFailsItsCallAndNamesTheLimit) {
  StreamServer streams(Tight());
  const Status failure = Stub(streams.Start()).Echo(Saying(std::string(3 * kMiB, 'x'))).error();
  EXPECT_TRUE(Has(failure.message(), "maximum_packet_size")) << failure.ToString();
  for (const bool first : {true, false}) {
    RawPeer peer = RawPeer::ConnectTo(streams.address);
    FlareMeta meta = RequestMeta(1, kUpload);
    meta.method_type = FlareMeta::kStream;
    meta.flags = FlareMeta::kFirst;
    if (!first) {
      peer.Send(Frame(meta));
      meta.flags = 0;
    }
    const SeenMeta reply = ReadMeta(peer.Send(FlareHead(meta, 3 * kMiB, 0).bytes()));
    EXPECT_TRUE(Has(reply.description, "maximum_packet_size")) << reply.description;
    peer.Send(std::string(3 * kMiB, 'x') + RawCall(2, "flare.testing.EchoService.Echo", ""));
    EXPECT_EQ(ReadMeta(peer).status, 0);
  }
}

}  // namespace
}  // namespace flare::test
