// The catalog is a mock here, so these tests need no runtime, server or store.
#include "example/orders/pricing.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cstdint>
#include <string>

#include "flare/base/future.h"
#include "flare/rpc/status_code.h"

namespace orders {
namespace {

using Reply = flare::Expected<Price>;

class MockCatalog : public Catalog_AsyncStub {
 public:
  MOCK_METHOD(flare::Future<Reply>, GetPrice, (const Product&, flare::RpcClientController*),
              (override));
};

Reply Cents(int64_t cents) {
  Price price;
  price.set_cents(cents);
  return price;
}

class Pricing : public testing::Test {
 protected:
  Pricing() {
    Add("kettle", 1);
    Add("tea", 3);
  }

  void Add(const std::string& sku, int quantity) {
    Line* line = order_.add_lines();
    line->set_sku(sku);
    line->set_quantity(quantity);
  }

  auto& ExpectCallFor(const std::string& sku) {
    return EXPECT_CALL(catalog_, GetPrice(testing::Property(&Product::sku, sku), testing::_));
  }

  void Answer(const std::string& sku, const Reply& reply) {
    ExpectCallFor(sku).WillOnce([reply] { return flare::MakeReadyFuture(reply); });
  }

  Order order_;
  MockCatalog catalog_;
};

TEST_F(Pricing, AsksForEveryPriceBeforeItWaitsForOne) {
  flare::Promise<Reply> kettle;
  ExpectCallFor("kettle").WillOnce([&] { return kettle.GetFuture(); });
  ExpectCallFor("tea").WillOnce([&] {
    kettle.SetValue(Cents(2500));
    return flare::MakeReadyFuture(Cents(400));
  });
  const auto priced = WithPrices(order_, catalog_);
  ASSERT_TRUE(priced);
  EXPECT_EQ(priced->lines(1).unit_cents(), 400);
  EXPECT_EQ(priced->total_cents(), 3700);
}

TEST_F(Pricing, NamesTheProductThatIsNotForSale) {
  Answer("kettle", Cents(2500));
  Answer("tea", flare::Status(flare::rpc::STATUS_NOT_FOUND));
  const flare::Status failure = WithPrices(order_, catalog_).error();
  EXPECT_EQ(failure.code(), flare::rpc::STATUS_INVALID_ARGUMENT);
  EXPECT_EQ(failure.GetDetail<UnknownProduct>().value_or(UnknownProduct()).sku(), "tea");
}

TEST_F(Pricing, DoesNotBlameTheCustomerForTheCatalog) {
  Answer("kettle", flare::Status(flare::rpc::STATUS_UNAUTHENTICATED));
  Answer("tea", Cents(400));
  EXPECT_EQ(WithPrices(order_, catalog_).error().code(), flare::rpc::STATUS_OUT_OF_SERVICE);
}

}  // namespace
}  // namespace orders
