// Calls through generated stubs to generated base classes, over a real connection.

#include <gtest/gtest.h>
#include <sys/sysmacros.h>  // For `major`, before the generated header.

#include <cerrno>
#include <memory>
#include <string>

#include "awkward-names.flare.pb.h"
#include "flare/fiber/future.h"
#include "flare/init.h"
#include "flare/rpc/rpc_channel.h"
#include "flare/rpc/rpc_options.pb.h"
#include "flare/rpc/server.h"
#include "generic.flare.pb.h"
#include "money.flare.pb.h"
#include "shop/shop.flare.pb.h"

namespace {

namespace shop = plugin_test::shop::v1;
namespace generic = plugin_test::flare::google;

class Shop : public shop::SyncShop {
  void Quote(const shop::Item::Query& query, shop::Item* item,
             flare::RpcServerController*) override {
    item->mutable_price()->set_cents(query.has_count() ? 25 * query.count() : -1);
  }
};

class Awkward : public SyncAwkward {
  using Controller = ::flare::RpcServerController;

  void delete__(const class_&, class_* out, Controller*) override { out->set_text("delete"); }
  void delete_(const class_&, class_* out, Controller*) override { out->set_text("delete_"); }
  void CallMethod_(const class_&, class_* out, Controller*) override { out->set_text("Call"); }
  void Stub(const class_&, class_* out, Controller*) override { out->set_text("Stub"); }
  void EOF_(const class_&, class_* out, Controller*) override { out->set_text("EOF"); }
  void linux_(const class_&, class_* out, Controller*) override { out->set_text("linux"); }
  void(major)(const class_&, class_* out, Controller*) override { out->set_text("major"); }
};

class Doubler : public generic::SyncDoubler {
  void Double(const generic::Number& in, generic::Number* out,
              flare::RpcServerController*) override {
    out->set_value(2 * in.value());
  }
};

class GeneratedCode : public testing::Test {
 protected:
  void SetUp() override {
    server_.AddService(std::make_unique<Shop>());
    server_.AddService(std::make_unique<Awkward>());
    server_.AddService(std::make_unique<Doubler>());
    uri_ = "flare://" + server_.ListenOn(flare::EndpointFromIpv4("127.0.0.1", 0)).ToString();
    ASSERT_TRUE(server_.Start());
  }

  void TearDown() override {
    server_.Stop();
    server_.Join();
  }

  flare::Runtime runtime_;
  flare::Server server_;
  std::string uri_;
};

TEST_F(GeneratedCode, SyncStubReachesAMethodThatFollowsAStreamingOne) {
  shop::Shop_SyncStub stub(uri_);
  shop::Item::Query query;
  query.set_count(4);
  const auto item = stub.Quote(query);
  ASSERT_TRUE(item) << item.error().ToString();
  EXPECT_EQ(item->price().cents(), 100);
}

TEST_F(GeneratedCode, AsyncStubWorksOverAChannel) {
  flare::RpcChannel channel;
  ASSERT_TRUE(channel.Open(uri_));
  shop::Shop_AsyncStub stub(&channel);
  const shop::Item::Query without_count;
  const auto item = flare::fiber::BlockingGet(stub.Quote(without_count));
  ASSERT_TRUE(item) << item.error().ToString();
  EXPECT_EQ(item->price().cents(), -1);
}

TEST_F(GeneratedCode, MethodThatIsNotOverriddenFailsByName) {
  const auto reply = shop::Shop_SyncStub(uri_).Close({});
  ASSERT_FALSE(reply);
  EXPECT_NE(reply.error().message().find("plugin_test.shop.v1.Shop.Close"), std::string::npos);
}

TEST_F(GeneratedCode, RenamedMethodsReachTheirOwnHandlers) {
  Awkward_SyncStub stub(uri_);
  const auto text_of = [](const auto& reply) {
    return reply ? reply->text() : reply.error().ToString();
  };
  EXPECT_EQ(text_of(stub.delete__({})), "delete");
  EXPECT_EQ(text_of(stub.delete_({})), "delete_");
  EXPECT_EQ(text_of(stub.CallMethod_({})), "Call");
  EXPECT_EQ(text_of(stub.Stub({})), "Stub");
  EXPECT_EQ(text_of(stub.EOF_({})), "EOF");
  EXPECT_EQ(text_of(stub.linux_({})), "linux");
  EXPECT_EQ(text_of((stub.major)({})), "major");
}

// The generated header has put the macros back.
static_assert(EINVAL > 0);
#ifndef major
#error "major is no longer a macro"
#endif

TEST_F(GeneratedCode, StandsBesideGenericServices) {
  generic::Number number;
  number.set_value(21);
  const auto doubled = generic::Doubler_SyncStub(uri_).Double(number);
  ASSERT_TRUE(doubled) << doubled.error().ToString();
  EXPECT_EQ(doubled->value(), 42);
  EXPECT_EQ(Doubler().GetDescriptor(), generic::Doubler::descriptor());
}

TEST(GeneratedDescriptor, IsLinkedInForAFileWithoutMessagesAndKeepsItsOptions) {
  const google::protobuf::ServiceDescriptor* service = Shop().GetDescriptor();
  ASSERT_NE(service, nullptr);
  const auto& options = service->FindMethodByName("Quote")->options();
  EXPECT_EQ(options.GetExtension(flare::max_ongoing_requests), 7);
}

}  // namespace
