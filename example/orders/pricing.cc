#include "example/orders/pricing.h"

#include <string>
#include <vector>

#include "flare/base/future.h"
#include "flare/base/status.h"
#include "flare/fiber/future.h"
#include "flare/rpc/status_code.h"

namespace orders {
namespace {

// The catalog's code is not passed on: its UNAUTHENTICATED, say, is not about our customer.
flare::Status NoPrice(const std::string& sku, const flare::Status& cause) {
  if (cause.code() != flare::rpc::STATUS_NOT_FOUND) {
    return flare::Status(flare::rpc::STATUS_OUT_OF_SERVICE, "catalog: " + cause.ToString());
  }
  UnknownProduct detail;
  detail.set_sku(sku);
  return flare::Status(flare::rpc::STATUS_INVALID_ARGUMENT, "we sell no " + sku).AddDetail(detail);
}

}  // namespace

flare::Expected<Order> WithPrices(Order order, Catalog_AsyncStub& catalog) {
  std::vector<flare::Future<flare::Expected<Price>>> prices;
  for (const Line& line : order.lines()) {
    Product product;
    product.set_sku(line.sku());
    prices.push_back(catalog.GetPrice(product));
  }
  for (int i = 0; Line & line : *order.mutable_lines()) {
    const auto price = flare::fiber::BlockingGet(&prices[i++]);
    if (!price) return NoPrice(line.sku(), price.error());
    line.set_unit_cents(price->cents());
    order.set_total_cents(order.total_cents() + price->cents() * line.quantity());
  }
  return order;
}

}  // namespace orders
