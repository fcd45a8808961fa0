// Our client against any server of gRPC's interoperability service. The suite Interop has the cases
// of gRPC's test descriptions, with their sizes.

#include <google/protobuf/descriptor.h>
#include <gtest/gtest.h>

#include <chrono>
#include <cstdio>
#include <memory>
#include <string>
#include <vector>

#include "flare/fiber/fiber.h"
#include "interop.flare.pb.h"
#include "tests/interop/grpc/interop.h"
#include "tools/press/input/reflection_client.h"

namespace flare::interop {
namespace {

using namespace std::chrono_literals;
using grpc::testing::InputRequest;
using grpc::testing::OutputRequest;
using grpc::testing::Reply;
using grpc::testing::SimpleRequest;

constexpr int kLargeRequest = 271828;
constexpr int kLargeReply = 314159;
const std::vector<int> kRequestSizes = {27182, 8, 1828, 45904};
const std::vector<int> kReplySizes = {31415, 9, 2653, 58979};

template <class Request>
Request WithPayload(int bytes) {
  Request request;
  request.mutable_payload()->mutable_body()->resize(bytes);
  return request;
}

SimpleRequest Large() {
  auto request = WithPayload<SimpleRequest>(kLargeRequest);
  request.set_response_size(kLargeReply);
  return request;
}

template <class Request>
Request Expecting(bool compressed, Request request) {
  request.mutable_expect_compressed()->set_value(compressed);
  return request;
}

OutputRequest Asking(const std::vector<int>& sizes, int payload_bytes = 0) {
  auto request = WithPayload<OutputRequest>(payload_bytes);
  for (const int size : sizes) request.add_response_parameters()->set_size(size);
  return request;
}

std::vector<int> ReadSizes(StreamReader<Reply>& reader) {
  std::vector<int> sizes;
  while (const auto reply = reader.Read())
    sizes.push_back(static_cast<int>(reply->payload().body().size()));
  return sizes;
}

class Interop : public testing::Test {
 protected:
  Interop() { controller_.SetTimeout(60s); }

  void ExpectLargeReply(const SimpleRequest& request) {
    const auto reply = stub_.UnaryCall(request, &controller_);
    ASSERT_TRUE(reply) << reply.error().ToString();
    EXPECT_TRUE(reply->payload().body() == std::string(kLargeReply, '\0'));
  }

  void ExpectSum(const std::vector<int>& sizes, int sum) {
    auto [reader, writer] = stub_.StreamingInputCall(&controller_);
    for (const int size : sizes) EXPECT_TRUE(writer.Write(WithPayload<InputRequest>(size)));
    writer.Close();
    const auto reply = reader.Read();
    EXPECT_EQ(reply ? reply->aggregated_payload_size() : -1, sum) << reader.status().ToString();
  }

  void ExpectSizes(const OutputRequest& request, const std::vector<int>& sizes) {
    auto reader = stub_.StreamingOutputCall(request, &controller_);
    EXPECT_EQ(ReadSizes(reader), sizes);
    EXPECT_TRUE(reader.status().ok()) << reader.status().ToString();
  }

  // Sends one request both ways, and returns the sizes of the replies.
  std::vector<int> Duplex(const OutputRequest& request) {
    auto [reader, writer] = stub_.FullDuplexCall(&controller_);
    writer.WriteLast(request);
    return ReadSizes(reader);
  }

  RpcClientController controller_;
  grpc::testing::TestService_SyncStub stub_{&Channel()};
};

TEST_F(Interop, EmptyUnary) {
  EXPECT_TRUE(stub_.EmptyCall({}, &controller_)) << controller_.ErrorText();
}

TEST_F(Interop, LargeUnary) { ExpectLargeReply(Large()); }

// grpc_test.py reads the flags of these four cases' messages off the wire. Their probes are in
// OwnServer.TellsWhetherARequestIsCompressed, as a grpcio server cannot.

TEST_F(Interop, ClientCompressedUnary) {
  controller_.SetCompressionAlgorithm(rpc::COMPRESSION_ALGORITHM_GZIP);
  ExpectLargeReply(Expecting(true, Large()));
  controller_.SetCompressionAlgorithm(rpc::COMPRESSION_ALGORITHM_NONE);
  ExpectLargeReply(Expecting(false, Large()));
}

TEST_F(Interop, ServerCompressedUnary) {
  SimpleRequest request = Large();
  for (const bool compressed : {true, false}) {
    request.mutable_response_compressed()->set_value(compressed);
    ExpectLargeReply(request);
  }
}

TEST_F(Interop, ClientCompressedStreaming) {
  controller_.SetCompressionAlgorithm(rpc::COMPRESSION_ALGORITHM_GZIP);
  auto [reader, writer] = stub_.StreamingInputCall(&controller_);
  EXPECT_TRUE(writer.Write(Expecting(true, WithPayload<InputRequest>(27182))));
  EXPECT_TRUE(writer.WriteUncompressed(Expecting(false, WithPayload<InputRequest>(45904))));
  writer.Close();
  const auto reply = reader.Read();
  EXPECT_EQ(reply ? reply->aggregated_payload_size() : -1, 73086) << reader.status().ToString();
}

TEST_F(Interop, ServerCompressedStreaming) {
  OutputRequest request = Asking({31415, 92653});
  request.mutable_response_parameters(0)->mutable_compressed()->set_value(true);
  ExpectSizes(request, {31415, 92653});
}

TEST_F(Interop, ClientStreaming) { ExpectSum(kRequestSizes, 74922); }

TEST_F(Interop, ServerStreaming) { ExpectSizes(Asking(kReplySizes), kReplySizes); }

TEST_F(Interop, PingPong) {
  auto [reader, writer] = stub_.FullDuplexCall(&controller_);
  for (size_t i = 0; i != kReplySizes.size(); ++i) {
    ASSERT_TRUE(writer.Write(Asking({kReplySizes[i]}, kRequestSizes[i])));
    EXPECT_EQ(reader.Read().value_or(Reply()).payload().body().size(), kReplySizes[i]);
  }
  writer.Close();
  EXPECT_FALSE(reader.Read());
  EXPECT_FALSE(controller_.Failed()) << controller_.ErrorText();
}

TEST_F(Interop, EmptyStream) {
  auto [reader, writer] = stub_.FullDuplexCall(&controller_);
  writer.Close();
  EXPECT_FALSE(reader.Read());
  EXPECT_FALSE(controller_.Failed()) << controller_.ErrorText();
}

TEST_F(Interop, CustomMetadata) {
  controller_.SetRequestMetadata(kEchoInitial, "test_initial_metadata_value");
  controller_.SetRequestMetadata(kEchoTrailing, "\xab\xab\xab");
  const auto expect_echo = [&] {
    EXPECT_EQ(controller_.GetResponseMetadata().TryGet(kEchoInitial),
              "test_initial_metadata_value");
    EXPECT_EQ(controller_.GetResponseTrailers().TryGet(kEchoTrailing), "\xab\xab\xab");
  };
  ExpectLargeReply(Large());
  expect_echo();
  EXPECT_EQ(Duplex(Asking({kLargeReply}, kLargeRequest)), std::vector{kLargeReply});
  expect_echo();
}

TEST_F(Interop, StatusCodeAndMessage) {
  for (const char* text : {"test status message", "\t\n 100% \r\n \u263A \U0001F608\t\n "}) {
    SimpleRequest unary;
    unary.mutable_response_status()->set_code(2);
    unary.mutable_response_status()->set_message(text);
    EXPECT_FALSE(stub_.UnaryCall(unary, &controller_));
    EXPECT_EQ(controller_.ErrorCode(), rpc::STATUS_FAILED);
    EXPECT_EQ(controller_.ErrorText(), text);

    OutputRequest streamed;
    *streamed.mutable_response_status() = unary.response_status();
    EXPECT_TRUE(Duplex(streamed).empty());
    EXPECT_EQ(controller_.ErrorCode(), rpc::STATUS_FAILED);
    EXPECT_EQ(controller_.ErrorText(), text);
  }
}

TEST_F(Interop, ErrorDetails) {
  const std::string bytes("\0\xff\r\n", 4);
  controller_.SetRequestMetadata(kEchoDetail, bytes);
  const auto expect_detail = [&] {
    const auto detail = controller_.GetStatus().GetDetail<grpc::testing::Payload>();
    EXPECT_EQ(detail ? detail->body() : controller_.ErrorText(), bytes);
  };
  SimpleRequest unary;
  unary.mutable_response_status()->set_code(2);
  EXPECT_FALSE(stub_.UnaryCall(unary, &controller_));
  expect_detail();

  OutputRequest streamed;
  *streamed.mutable_response_status() = unary.response_status();
  EXPECT_TRUE(Duplex(streamed).empty());
  expect_detail();
}

TEST_F(Interop, UnimplementedMethod) {
  EXPECT_FALSE(stub_.UnimplementedCall({}, &controller_));
  // Our own server says more exactly what it lacks.
  const int code = controller_.ErrorCode();
  EXPECT_TRUE(code == rpc::STATUS_METHOD_NOT_FOUND || code == rpc::STATUS_NOT_SUPPORTED) << code;
}

TEST_F(Interop, UnimplementedService) {
  EXPECT_FALSE(
      grpc::testing::UnimplementedService_SyncStub(&Channel()).UnimplementedCall({}, &controller_));
  EXPECT_EQ(controller_.ErrorCode(), rpc::STATUS_METHOD_NOT_FOUND);
}

TEST_F(Interop, CancelAfterBegin) {
  auto [reader, writer] = stub_.StreamingInputCall(&controller_);
  controller_.StartCancel();
  EXPECT_FALSE(reader.Read());
  EXPECT_EQ(controller_.ErrorCode(), rpc::STATUS_CANCELLED);
}

TEST_F(Interop, CancelAfterFirstResponse) {
  auto [reader, writer] = stub_.FullDuplexCall(&controller_);
  writer.Write(Asking({31415}, 27182));
  EXPECT_TRUE(reader.Read());
  controller_.StartCancel();
  EXPECT_FALSE(reader.Read());
  EXPECT_EQ(controller_.ErrorCode(), rpc::STATUS_CANCELLED);
}

TEST_F(Interop, TimeoutOnSleepingServer) {
  controller_.SetTimeout(1ms);
  auto [reader, writer] = stub_.FullDuplexCall(&controller_);
  writer.Write(Asking({}, 27182));
  EXPECT_FALSE(reader.Read());
  EXPECT_EQ(controller_.ErrorCode(), rpc::STATUS_TIMEOUT) << controller_.ErrorText();
}

TEST_F(Interop, ConcurrentLargeUnary) {
  std::vector<Fiber> callers;
  for (int i = 0; i != 100; ++i) {
    callers.emplace_back([this] {
      RpcClientController controller;
      controller.SetTimeout(60s);
      EXPECT_TRUE(stub_.UnaryCall(Large(), &controller)) << controller.ErrorText();
    });
  }
  for (Fiber& caller : callers) caller.join();
}

TEST_F(Interop, RpcSoak) {
  for (int i = 0; i != 10; ++i) ExpectLargeReply(Large());
}

TEST_F(Interop, ChannelSoak) {
  for (int i = 0; i != 10; ++i) {
    const std::unique_ptr<RpcChannel> channel = NewChannel();
    EXPECT_TRUE(grpc::testing::TestService_SyncStub(channel.get()).UnaryCall(Large(), &controller_))
        << controller_.ErrorText();
  }
}

using Client = Interop;

TEST_F(Client, SendsManyWindowsEachWay) {
  const std::vector<int> sizes(200, 100'000);
  ExpectSum(sizes, 20'000'000);
  ExpectSizes(Asking(sizes), sizes);
}

TEST_F(Client, CallsBesideAStreamThatIsNotRead) {
  const std::vector<int> sizes(400, 100'000);
  RpcClientController unread;
  auto reader = stub_.StreamingOutputCall(Asking(sizes), &unread);
  for (int i = 0; i != 20; ++i) ExpectLargeReply(Large());
  EXPECT_EQ(ReadSizes(reader), sizes);
}

TEST_F(Client, RefusesWhatGrpcCannotCarry) {
  controller_.SetRequestAttachment(CreateBufferSlow("x"));
  EXPECT_FALSE(stub_.EmptyCall({}, &controller_));
  EXPECT_EQ(controller_.ErrorText(), "grpc:// carries no attachment");
  controller_.Reset();
  controller_.SetCompressionAlgorithm(rpc::COMPRESSION_ALGORITHM_ZSTD);
  EXPECT_FALSE(stub_.EmptyCall({}, &controller_));
  EXPECT_EQ(controller_.ErrorText(), "grpc:// has gzip, and not zstd");
}

// These need our own server.
using OwnServer = Interop;

TEST_F(OwnServer, TellsWhetherARequestIsCompressed) {
  EXPECT_FALSE(stub_.UnaryCall(Expecting(true, Large()), &controller_));
  EXPECT_EQ(controller_.ErrorCode(), rpc::STATUS_INVALID_ARGUMENT);

  controller_.SetCompressionAlgorithm(rpc::COMPRESSION_ALGORITHM_GZIP);
  auto [reader, writer] = stub_.StreamingInputCall(&controller_);
  writer.WriteUncompressed(Expecting(true, WithPayload<InputRequest>(27182)));
  writer.Close();
  EXPECT_FALSE(reader.Read());
  EXPECT_EQ(controller_.ErrorCode(), rpc::STATUS_INVALID_ARGUMENT);
}

TEST_F(OwnServer, KeepsTheExactCode) {
  for (const int code : {int{rpc::STATUS_OVERLOADED}, int{rpc::STATUS_NOT_FOUND}, 12345}) {
    SimpleRequest request;
    request.mutable_response_status()->set_code(code);
    EXPECT_FALSE(stub_.UnaryCall(request, &controller_));
    EXPECT_EQ(controller_.ErrorCode(), code);
  }
}

TEST_F(OwnServer, QueuesCallsBeyondTheLimitOfStreams) {
  ASSERT_TRUE(stub_.EmptyCall({}, &controller_));
  std::vector<RpcClientController> controllers(3000);
  std::vector<Fiber> callers;
  for (RpcClientController& controller : controllers) {
    controller.SetTimeout(60s);
    callers.emplace_back([this, &controller] {
      EXPECT_TRUE(stub_.EmptyCall({}, &controller)) << controller.ErrorText();
    });
  }
  for (Fiber& caller : callers) caller.join();
}

TEST_F(OwnServer, GivesDescriptorsInTheOrderToBuildThem) {
  RpcClientController controller;
  const auto services = press::FetchServices(Channel(), controller);
  ASSERT_TRUE(services) << services.error().ToString();
  EXPECT_TRUE(services->left_out.ok()) << services->left_out.ToString();
  google::protobuf::DescriptorPool pool;
  for (const auto& file : services->files.file()) ASSERT_TRUE(pool.BuildFile(file));
  EXPECT_TRUE(pool.FindMethodByName("grpc.testing.TestService.UnaryCall"));
}

// The server must say that it waits, and then that it is cancelled, while the connection is open.
TEST_F(OwnServer, HearsOfACancelledUnaryCall) {
  controller_.SetRequestMetadata(kAwaitCancellation, "1");
  controller_.SetTimeout(std::chrono::hours::max());
  Fiber caller([this] { EXPECT_FALSE(stub_.EmptyCall({}, &controller_)); });
  getchar();
  controller_.StartCancel();
  caller.join();
  getchar();
  EXPECT_EQ(controller_.ErrorCode(), rpc::STATUS_CANCELLED);
}

}  // namespace
}  // namespace flare::interop
