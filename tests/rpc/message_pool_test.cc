#include "flare/rpc/internal/server/message_pool.h"

#include <google/protobuf/dynamic_message.h>
#include <gtest/gtest.h>

#include <stdexcept>
#include <string>
#include <vector>

#include "flare/base/internal/sanitizers.h"
#include "tests/rpc/fixture.h"
#include "tests/rpc/tree.flare.pb.h"

namespace flare::test {
namespace {

using internal::MessagePair;
using internal::MessagePool;

class ReusedMessages : public testing::Test {
 protected:
  void SetUp() override {
    if (FLARE_INTERNAL_ASAN) GTEST_SKIP() << "under AddressSanitizer, no message is kept";
  }

  std::unique_ptr<MessagePair> Take(size_t method = 0) {
    return pool_.Take(method, Note::default_instance(), Note::default_instance());
  }
  static Note& ResponseOf(const MessagePair& pair) { return static_cast<Note&>(*pair.response); }

  // What the pool holds, which it then no longer does.
  size_t DrainMileage(size_t methods) {
    size_t mileage = 0;
    for (size_t method = 0; method != methods; ++method) {
      for (auto pair = Take(method); pair->mileage != 0; pair = Take(method)) {
        mileage += pair->mileage;
      }
    }
    return mileage;
  }

  MessagePool pool_;
};

TEST_F(ReusedMessages, ComeBackEmptyWithTheirRoomAndOnlyToTheirMethod) {
  auto pair = Take();
  ResponseOf(*pair).set_text(std::string(1000, 'x'));
  pool_.Give(0, std::move(pair), 1000);
  EXPECT_EQ(Take(1)->mileage, 0);
  pair = Take();
  EXPECT_EQ(ResponseOf(*pair).text(), "");
  EXPECT_GE(ResponseOf(*pair).text().capacity(), 1000);
}

TEST_F(ReusedMessages, AreDestroyedOnceTheyHaveCarriedTheirShare) {
  size_t calls = 0;
  for (auto pair = Take(); calls == 0 || pair->mileage != 0; pair = Take(), ++calls) {
    ASSERT_LT(calls, 1000);
    pool_.Give(0, std::move(pair), 1024);
  }
  EXPECT_EQ(calls, MessagePool::kMaxMileage / 1024);
}

TEST_F(ReusedMessages, OfAllMethodsTogetherAreBounded) {
  constexpr size_t kMethods = 10;
  std::vector<std::unique_ptr<MessagePair>> pairs(1000);
  for (size_t i = 0; i != pairs.size(); ++i) pairs[i] = Take(i % kMethods);
  for (size_t i = 0; i != pairs.size(); ++i) pool_.Give(i % kMethods, std::move(pairs[i]), 10'000);
  const size_t kept = DrainMileage(kMethods);
  EXPECT_GT(kept, 0);
  EXPECT_LE(kept, MessagePool::kMaxMileagePerThread);
}

TEST_F(ReusedMessages, DoNotKeepRoomThatAHandlerReservedAndNeverSent) {
  auto pair = Take();
  ResponseOf(*pair).mutable_text()->reserve(1 << 20);
  pool_.Give(0, std::move(pair), 10);
  EXPECT_EQ(DrainMileage(1), 0);
}

TEST_F(ReusedMessages, DoNotKeepASmallRequestThatSwelledWhenItWasParsed) {
  auto pair = pool_.Take(0, Tree::default_instance(), Tree::default_instance());
  for (int i = 0; i != 6000; ++i) static_cast<Tree&>(*pair->request).add_parts();
  const size_t bytes = pair->request->ByteSizeLong();
  pool_.Give(0, std::move(pair), bytes);
  EXPECT_EQ(DrainMileage(1), 0);
}

TEST_F(ReusedMessages, DoNotOutliveADynamicFactory) {
  google::protobuf::DynamicMessageFactory factory;
  const google::protobuf::Message& type = *factory.GetPrototype(Note::descriptor());
  pool_.Give(0, pool_.Take(0, type, type), 10);
  EXPECT_EQ(DrainMileage(1), 0);
}

TEST(Handler, NeverSeesWhatAnEarlierCallLeft) {
  const Runtime runtime(WithWorkers(1));
  ProbeServer probe;
  probe.service.first = [](const Note& request, Note* response, RpcServerController* controller) {
    EXPECT_EQ(response->ByteSizeLong(), 0);
    response->set_text("got " + request.text());
    Note::GetReflection()->MutableUnknownFields(response)->AddVarint(9, 1);
    if (request.text() == "fail") controller->SetFailed("as asked");
    if (request.text() == "throw") throw std::runtime_error("as asked");
  };
  probe.Start();
  for (const char* scheme : {"flare", "grpc", "http+json"}) {
    const Probe_SyncStub stub(probe.Uri(scheme));
    for (const std::string text : {"a secret", "", "fail", "", "throw", "", "another", ""}) {
      const auto reply = CallFirst(stub, text);
      ASSERT_EQ(static_cast<bool>(reply), text != "fail" && text != "throw") << text;
      if (!reply) continue;
      EXPECT_EQ(reply->text(), "got " + text);
    }
  }
}

TEST(Handler, IsNotGivenARequestThatAnEarlierCallSwelled) {
  struct Service : SyncForest {
    void Plant(const Tree& request, Tree*, RpcServerController*) override {
      if (request.parts().empty()) {
        EXPECT_EQ(request.parts().Capacity(), Tree().parts().Capacity());
      }
    }
  } service;
  const Runtime runtime(WithWorkers(1));
  Server server;
  server.AddService(&service);
  const Endpoint address = server.ListenOn(EndpointFromIpv4("127.0.0.1", 0));
  ASSERT_TRUE(server.Start());
  Forest_SyncStub stub("flare://" + address.ToString());
  for (const int parts : {0, 0, 10'000, 0, 0, 10'000, 0, 0}) {
    Tree tree;
    for (int i = 0; i != parts; ++i) tree.add_parts();
    RpcClientController controller;
    controller.SetTimeout(kPatience);
    ASSERT_TRUE(stub.Plant(tree, &controller));
  }
}

}  // namespace
}  // namespace flare::test
