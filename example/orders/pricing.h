#pragma once

#include "catalog.flare.pb.h"
#include "flare/base/expected.h"
#include "orders.pb.h"

namespace orders {

// Returns `order` with the catalog's prices, and its total. It asks for all of them at once.
flare::Expected<Order> WithPrices(Order order, Catalog_AsyncStub& catalog);

}  // namespace orders
