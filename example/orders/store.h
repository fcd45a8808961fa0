#pragma once

#include <string_view>
#include <vector>

#include "flare/base/expected.h"
#include "flare/base/status.h"
#include "flare/postgres/database.h"
#include "flare/redis/client.h"
#include "orders.pb.h"

namespace orders {

// Orders and stock in PostgreSQL, with a cache of orders in Redis. Thread-safe. Every key begins
// with the customer, so another customer's order is simply not found.
struct Store {
  // Adds the order and takes its goods, or does neither. Fails if its id is taken.
  flare::Status Add(std::string_view customer, const Order& order) const;
  flare::Expected<Order> Find(std::string_view customer, std::string_view id) const;
  flare::Expected<Order> FindCached(std::string_view customer, std::string_view id) const;
  // Returns the order's goods, unless it is cancelled already.
  flare::Expected<Order> Cancel(std::string_view customer, std::string_view id) const;
  // The next few orders by id; none at the end.
  flare::Expected<std::vector<Order>> Page(std::string_view customer, std::string_view after) const;

  flare::postgres::Database db;
  flare::redis::Client cache;
};

}  // namespace orders
