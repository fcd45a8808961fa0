// An asynchronous call or a stream needs nothing of what it was started with.
#include <algorithm>
#include <array>
#include <cstddef>
#include <memory>
#include <new>

#include "flare/fiber/future.h"
#include "tests/rpc/stream_fixture.h"
#include "tests/support/gate.h"

namespace flare::test {
namespace {

using AsyncStub = flare::testing::EchoService_AsyncStub;

// A controller whose memory shows whether it was written after its destruction.
class MortalController {
 public:
  MortalController() { get()->SetTimeout(kPatience); }

  RpcClientController* get() { return controller_; }
  void Destroy() {
    controller_->~RpcClientController();
    bytes_.fill('x');
  }
  bool untouched() const {
    return std::all_of(bytes_.begin(), bytes_.end(), [](char byte) { return byte == 'x'; });
  }

 private:
  alignas(RpcClientController) std::array<char, sizeof(RpcClientController)> bytes_;
  RpcClientController* const controller_ = new (bytes_.data()) RpcClientController;
};

class ClientLifetime : public ::testing::Test {
 protected:
  ClientLifetime() {
    server_.service.unary = [this](auto&, Response* response, RpcServerController* controller) {
      gate_.Pass();
      response->set_body(std::string(controller->GetRequestMetadata().TryGet("a").value_or("")));
      controller->SetResponseAttachment(controller->GetRequestAttachment());
    };
    EXPECT_TRUE(channel_->Open(server_.Start()));
  }
  ~ClientLifetime() override { gate_.Open(); }

  Runtime runtime_{WithWorkers(2)};
  Gate gate_;
  StreamServer server_;
  std::unique_ptr<RpcChannel> channel_ = std::make_unique<RpcChannel>();
  MortalController controller_;
};

TEST_F(ClientLifetime, ACallGoesOnWithoutItsControllerStubAndChannel) {
  controller_.get()->SetRequestMetadata("a", "b");
  auto future = AsyncStub(channel_.get()).Echo({}, controller_.get());
  controller_.Destroy();
  channel_.reset();
  gate_.Open();
  const auto reply = fiber::BlockingGet(&future);
  ASSERT_TRUE(reply) << reply.error().ToString();
  EXPECT_EQ(reply->body(), "b");
  EXPECT_TRUE(controller_.untouched());
}

TEST_F(ClientLifetime, SoDoesOneWithAClosure) {
  Event done;
  Request request;
  Response response;
  controller_.get()->SetRequestMetadata("a", "b");
  channel_->CallMethod(Request::descriptor()->file()->service(0)->method(0), controller_.get(),
                       &request, &response, google::protobuf::NewCallback(&done, &Event::Happen));
  EXPECT_TRUE(gate_.AwaitArrivals(1));
  controller_.Destroy();
  channel_.reset();
  gate_.Open();
  ASSERT_TRUE(done.Await());
  EXPECT_EQ(response.body(), "b");
  EXPECT_TRUE(controller_.untouched());
}

TEST_F(ClientLifetime, SoDoesAStream) {
  auto [reader, writer] = Stub(channel_.get()).EchoStreamBoth(controller_.get());
  controller_.Destroy();
  channel_.reset();
  EXPECT_TRUE(writer.WriteLast(Saying("a")));
  EXPECT_EQ(ReadAll(reader), Strings{"a"});
  EXPECT_TRUE(reader.status().ok());
  EXPECT_FALSE(writer.Write({}));
  EXPECT_TRUE(controller_.untouched());
}

TEST_F(ClientLifetime, ACancellationOutlastsTheController) {
  for (int i = 0; i != 200; ++i) {
    MortalController controller;
    auto future = AsyncStub(channel_.get()).Echo({}, controller.get());
    controller.get()->StartCancel();
    controller.Destroy();
    EXPECT_EQ(fiber::BlockingGet(&future).error().code(), rpc::STATUS_CANCELLED);
    EXPECT_TRUE(controller.untouched());
  }
  controller_.Destroy();
}

TEST_F(ClientLifetime, AControllerThatLivesGetsEachOutcomeAndKeepsItsSettings) {
  gate_.Open();
  controller_.get()->SetRequestAttachment(CreateBufferSlow("attached"));
  for (int i = 0; i != 2; ++i) {
    auto future = AsyncStub(channel_.get()).Echo({}, controller_.get());
    EXPECT_TRUE(fiber::BlockingGet(&future));
    EXPECT_EQ(FlattenSlow(controller_.get()->GetResponseAttachment()), "attached");
  }
  controller_.Destroy();
}

}  // namespace
}  // namespace flare::test
