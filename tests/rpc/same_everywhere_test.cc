// What a call means does not depend on the protocol that carries it.
#include <chrono>
#include <string>

#include "flare/fiber/fiber.h"
#include "flare/rpc/protocol/internal/flare/frame.h"
#include "tests/rpc/pressure.h"
#include "tests/rpc/stream_fixture.h"

namespace flare::test {
namespace {

using internal::FlareMeta;

class EveryProtocol : public ::testing::TestWithParam<const char*> {
 protected:
  EveryProtocol() { controller_.SetTimeout(kPatience); }

  static Server::Options Small() {
    Server::Options options;
    options.maximum_packet_size = kLimit;
    return options;
  }
  Stub Start() {
    RpcChannel::Options options;
    options.max_reply_bytes = kLimit;
    EXPECT_TRUE(channel_.Open(host_.Start(GetParam()), options));
    return Stub(&channel_);
  }

  static constexpr size_t kLimit = 100'000;
  const std::string too_large_ = std::string(10 * kLimit, 'x');
  Runtime runtime_{WithWorkers(2)};
  WaitingRoom room_;
  StreamServer host_{Small()};
  RpcChannel channel_;
  RpcClientController controller_;
};
using FramedProtocol = EveryProtocol;
using TwoWayProtocol = EveryProtocol;
INSTANTIATE_TEST_SUITE_P(, EveryProtocol,
                         ::testing::Values("flare", "baidu-std", "http+pb", "http+json", "grpc"));
INSTANTIATE_TEST_SUITE_P(, FramedProtocol, ::testing::Values("flare", "baidu-std", "grpc"));
INSTANTIATE_TEST_SUITE_P(, TwoWayProtocol, ::testing::Values("flare", "grpc"));

TEST_P(EveryProtocol, AHandlersCodeArrivesAsItIsAndIsNotRetried) {
  std::atomic<int> runs{0};
  host_.service.unary = [&](const Request& request, auto*, RpcServerController* controller) {
    ++runs;
    controller->SetFailed(std::stoi(request.body()), "why");
  };
  Stub stub = Start();
  for (const int code : {1001, 1002, 1003, 1008, 2001, 2003, 2004, 4242, INT32_MAX, -1, -2004,
                         INT32_MIN, 3, 11, 14, 99, 305}) {
    const Status failure = stub.Echo(Saying(std::to_string(code)), &controller_).error();
    EXPECT_EQ(failure.code(), code);
    EXPECT_EQ(failure.message(), "why");
    EXPECT_EQ(runs.exchange(0), 1) << code;
  }
}

TEST_P(FramedProtocol, AMessageOverTheLimitFailsOnlyItsCall) {
  host_.service.unary = [&](const Request& request, Response* response, auto*) {
    if (request.body() == "wait") room_.Wait();
    if (request.body() == "large") response->set_body(too_large_);
  };
  Stub stub = Start();
  Fiber neighbour([&] { EXPECT_TRUE(stub.Echo(Saying("wait"), &controller_)); });
  EXPECT_TRUE(room_.AwaitArrivals(1));
  RpcClientController controller;
  controller.SetTimeout(kPatience);
  EXPECT_EQ(stub.Echo(Saying("large"), &controller).error().code(), rpc::STATUS_RESOURCE_EXHAUSTED);
  EXPECT_TRUE(Has(stub.Echo(Saying(too_large_), &controller).error().message(), "100000"));
  EXPECT_TRUE(stub.Echo({}, &controller));
  room_.Open();
  neighbour.join();
}

TEST_P(TwoWayProtocol, AMessageOverTheLimitEndsItsStreamAfterThoseBeforeIt) {
  host_.service.download = [&](const Request& request, Writer& writer, auto*) {
    writer.Write(Saying<Response>("small"));
    while (request.body() == "large" && writer.Write(Saying<Response>(too_large_))) {
    }
  };
  Stub stub = Start();
  auto reader = stub.EchoStreamResponse(Saying("large"), &controller_);
  EXPECT_EQ(ReadAll(reader), Strings{"small"});
  EXPECT_EQ(reader.status().code(), rpc::STATUS_RESOURCE_EXHAUSTED);
  auto next = stub.EchoStreamResponse({}, &controller_);
  EXPECT_EQ(ReadAll(next), Strings{"small"});
  EXPECT_TRUE(next.status().ok());
}

TEST_P(FramedProtocol, MetadataTravelsBothWaysAlsoWithAFailure) {
  host_.service.unary = [](const Request& request, auto*, RpcServerController* controller) {
    controller->SetResponseMetadata("head",
                                    controller->GetRequestMetadata().TryGet("key").value_or(""));
    controller->SetResponseTrailer("tail", "end");
    if (!request.body().empty()) controller->SetFailed(1234, request.body());
  };
  Stub stub = Start();
  controller_.SetRequestMetadata("key", "value");
  for (const std::string text : {"", "no"}) {
    EXPECT_EQ(stub.Echo(Saying(text), &controller_).has_value(), text.empty());
    EXPECT_EQ(controller_.GetResponseMetadata().TryGet("head"), "value");
    EXPECT_EQ(controller_.GetResponseTrailers().TryGet("tail"), "end");
    EXPECT_FALSE(controller_.GetResponseMetadata().contains("tail"));
  }
}

TEST_P(TwoWayProtocol, AStreamHasHeadersAndTrailers) {
  host_.service.download = [](const Request& request, Writer& writer,
                              RpcServerController* controller) {
    controller->SetResponseMetadata("head", "start");
    for (size_t i = 0; i != request.body().size(); ++i) writer.Write({});
    controller->SetResponseTrailer("tail", "end");
  };
  Stub stub = Start();
  for (const std::string text : {"", "xx"}) {
    auto reader = stub.EchoStreamResponse(Saying(text), &controller_);
    EXPECT_EQ(ReadAll(reader).size(), text.size());
    EXPECT_EQ(controller_.GetResponseMetadata().TryGet("head"), "start");
    EXPECT_EQ(controller_.GetResponseTrailers().TryGet("tail"), "end");
  }
}

TEST_P(TwoWayProtocol, TheServerMaySpeakFirst) {
  std::atomic<int> runs{0};
  host_.service.both = [&](Reader& reader, Writer& writer, RpcServerController* controller) {
    ++runs;
    EXPECT_TRUE(controller->GetTimeout());
    writer.Write(
        Saying<Response>(std::string(controller->GetRequestMetadata().TryGet("key").value_or(""))));
    while (const auto message = reader.Read()) writer.Write(Saying<Response>(message->body()));
  };
  Stub stub = Start();
  controller_.SetRequestMetadata("key", "hello");
  for (int i = 1; i <= 2; ++i) {
    auto [reader, writer] = stub.EchoStreamBoth(&controller_);
    EXPECT_EQ(reader.Read().value_or(Response()).body(), "hello");
    writer.WriteLast(Saying("bye"));
    EXPECT_EQ(ReadAll(reader), Strings{"bye"});
    EXPECT_TRUE(reader.status().ok());
    EXPECT_EQ(runs, i);
  }
}

using FlareProtocol = EveryProtocol;

TEST_F(FlareProtocol, MetadataThatDoesNotFitFailsOnlyItsCall) {
  host_.service.unary = [](const Request& request, auto*, RpcServerController* controller) {
    controller->SetResponseMetadata("head", request.body());
    controller->SetFailed(1234, std::string(100'000, 'x'));
  };
  host_.Start();
  for (const std::string scheme : {"flare://", "baidu-std://"}) {
    Stub stub(scheme + host_.address.ToString());
    EXPECT_EQ(stub.Echo(Saying(std::string(70'000, 'x')), &controller_).error().code(),
              rpc::STATUS_SERIALIZE_RESPONSE);
    EXPECT_EQ(stub.Echo(Saying(std::string(30'000, 'x')), &controller_).error().code(), 1234);
  }
}

TEST_F(FlareProtocol, AServerWithoutOurExtensionsSeesAnUnknownCallAndThenAnOrdinaryStream) {
  RawListener listener;
  Stub stub("flare://" + listener.address().ToString());
  auto ends = stub.EchoStreamBoth(&controller_);
  Fiber reading([&] { EXPECT_EQ(ReadAll(ends.first), Strings{""}); });
  RawPeer peer = listener.Accept();
  const auto answer = [&](FlareMeta::MethodType type, uint64_t flags, int status) {
    NoncontiguousBuffer bytes = CreateBufferSlow(ReadFrame(peer));
    internal::FlareFrameReader frames(bytes, SIZE_MAX);
    ASSERT_TRUE(frames.Next());
    FlareMeta meta = frames.meta();
    EXPECT_EQ(meta.method_type, type);
    EXPECT_EQ(meta.flags, flags);
    meta.kind = FlareMeta::Kind::kResponse;
    meta.status = status;
    meta.extensions = meta.opens = 0;
    peer.Send(internal::FlareHead(meta, 0, 0).bytes());
  };
  answer(FlareMeta::kUnary, 0, rpc::STATUS_METHOD_NOT_FOUND);
  ends.second.WriteLast({});
  answer(FlareMeta::kStream, FlareMeta::kFirst | FlareMeta::kLast, 0);
  reading.join();
  EXPECT_TRUE(ends.first.status().ok());
}

TEST_F(FlareProtocol, AStreamFromTencentsClientHasNoDeadline) {
  host_.service.download = [](auto&&, auto&&, RpcServerController* controller) {
    if (controller->GetTimeout()) controller->SetFailed("it has one");
  };
  host_.Start();
  FlareMeta meta;
  meta.kind = FlareMeta::Kind::kRequest;
  meta.id = 1;
  meta.method = "flare.testing.EchoService.EchoStreamResponse";
  meta.method_type = FlareMeta::kStream;
  meta.flags = FlareMeta::kFirst | FlareMeta::kLast;
  meta.timeout_ms = 2000;
  RawPeer peer = RawPeer::ConnectTo(host_.address);
  EXPECT_EQ(ReadMeta(peer.Send(internal::FlareHead(meta, 0, 0).bytes())).status, 0);
}

}  // namespace
}  // namespace flare::test
