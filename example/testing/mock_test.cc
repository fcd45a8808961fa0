// How to test code that calls a service, without that service: derive a mock from its stub.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <string>
#include <utility>
#include <vector>

#include "archive.flare.pb.h"
#include "echo.flare.pb.h"
#include "flare/base/future.h"
#include "flare/rpc/fake_streams.h"

namespace example {
namespace {

using protobuf_echo::EchoRequest;
using protobuf_echo::EchoResponse;
using streaming::Line;
using testing::Property;
using testing::Return;

// The code under test. It takes its stubs by reference, as a copy would not be the mock.

std::string Greet(protobuf_echo::EchoService_SyncStub& echo) {
  EchoRequest request;
  request.set_body("hello");
  const auto reply = echo.Echo(request);
  return reply ? reply->body() : "no answer: " + reply.error().message();
}

flare::Future<bool> IsUp(protobuf_echo::EchoService_AsyncStub& echo) {
  return echo.Echo({}).Then([](const flare::Expected<EchoResponse>& reply) { return !!reply; });
}

Line LineOf(std::string text) {
  Line line;
  line.set_text(std::move(text));
  return line;
}

flare::Expected<std::string> ShoutAll(streaming::Archive_SyncStub& archive,
                                      const std::vector<std::string>& words) {
  auto [reader, writer] = archive.Shout();
  for (const std::string& word : words) writer.Write(LineOf(word));
  writer.Close();
  std::string heard;
  while (const auto line = reader.Read()) heard += line->text();
  if (!reader.status().ok()) return reader.status();
  return heard;
}

// With gMock.

class MockEcho : public protobuf_echo::EchoService_SyncStub {
 public:
  MOCK_METHOD(flare::Expected<EchoResponse>, Echo,
              (const EchoRequest&, flare::RpcClientController*), (override));
};

TEST(Greet, SaysWhyThereIsNoAnswer) {
  MockEcho echo;
  EXPECT_CALL(echo, Echo(Property(&EchoRequest::body, "hello"), nullptr))
      .WillOnce(Return(flare::Status(flare::rpc::STATUS_TIMEOUT, "too slow")));
  EXPECT_EQ(Greet(echo), "no answer: too slow");
}

class MockAsyncEcho : public protobuf_echo::EchoService_AsyncStub {
 public:
  MOCK_METHOD(flare::Future<flare::Expected<EchoResponse>>, Echo,
              (const EchoRequest&, flare::RpcClientController*), (override));
};

TEST(IsUp, WaitsForTheReply) {
  MockAsyncEcho echo;
  flare::Promise<flare::Expected<EchoResponse>> reply;
  EXPECT_CALL(echo, Echo).WillOnce([&] { return reply.GetFuture(); });
  bool up = false;
  const flare::Future<> done = IsUp(echo).Then([&](bool answer) { up = answer; });
  EXPECT_FALSE(done.ready());
  reply.SetValue(EchoResponse());
  EXPECT_TRUE(up);
}

// By hand.

class FakeArchive : public streaming::Archive_SyncStub {
 public:
  std::pair<flare::StreamReader<Line>, flare::StreamWriter<Line>> Shout(
      flare::RpcClientController* /*controller*/) override {
    return {flare::FakeReader<Line>({LineOf("A"), LineOf("B")}, end), flare::FakeWriter(&written)};
  }

  flare::Status end;
  std::vector<Line> written;
};

TEST(ShoutAll, SendsEachWordAndJoinsTheAnswers) {
  FakeArchive archive;
  EXPECT_EQ(ShoutAll(archive, {"a", "b"}).value_or(""), "AB");
  ASSERT_EQ(archive.written.size(), 2);
  EXPECT_EQ(archive.written[1].text(), "b");
}

TEST(ShoutAll, DoesNotTakeABrokenStreamForAnAnswer) {
  FakeArchive archive;
  archive.end = flare::Status(flare::rpc::STATUS_IO_ERROR);
  EXPECT_EQ(ShoutAll(archive, {"a"}).error().code(), flare::rpc::STATUS_IO_ERROR);
}

TEST(FakeArchive, FailsTheMethodsThatItDoesNotOverride) {
  FakeArchive archive;
  auto reader = archive.Download({});
  EXPECT_FALSE(reader.Read());
  EXPECT_EQ(reader.status().code(), flare::rpc::STATUS_INVALID_CHANNEL);
}

}  // namespace
}  // namespace example
