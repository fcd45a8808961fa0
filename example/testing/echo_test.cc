// How to test a service: no flags, no ports, and no main of its own.
#include <gtest/gtest.h>

#include "echo.flare.pb.h"
#include "flare/init.h"
#include "flare/rpc/in_process_channel.h"

namespace example {
namespace {

class PickyEchoer : public protobuf_echo::SyncEchoService {
  void Echo(const protobuf_echo::EchoRequest& request, protobuf_echo::EchoResponse* response,
            flare::RpcServerController* controller) override {
    if (request.body().empty()) return controller->SetFailed(1400, "say something");
    response->set_body(request.body());
  }
};

class EchoTest : public testing::Test {
 protected:
  void SetUp() override {
    server_.AddService(std::make_unique<PickyEchoer>());
    ASSERT_TRUE(flare::StartInProcess(&server_, &channel_));
  }

  flare::Runtime runtime_;  // First, so that it outlives the rest.
  flare::Server server_;
  flare::RpcChannel channel_;
  protobuf_echo::EchoService_SyncStub stub_{&channel_};
};

TEST_F(EchoTest, RefusesAnEmptyRequest) {
  const auto reply = stub_.Echo({});
  ASSERT_FALSE(reply);
  EXPECT_EQ(reply.error().code(), 1400);
}

TEST_F(EchoTest, RepeatsWhatItIsTold) {
  protobuf_echo::EchoRequest request;
  request.set_body("hello");
  EXPECT_EQ(stub_.Echo(request).value_or({}).body(), "hello");
}

}  // namespace
}  // namespace example
