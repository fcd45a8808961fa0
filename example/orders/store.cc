// Why the cache is not stale. An order changes only when it is cancelled. Before that is written,
// Cancel puts an empty value in the cache, or fails. Readers take that for a miss, and fill only
// keys that are absent. So a reader that saw the old row cannot put it back, as it could after a
// DEL, and it does not matter if the commit's outcome is never learnt. If Redis loses the empty
// value in just that moment, an old order is served for at most kCachedSeconds.
//
// Lines are sorted by sku, so transactions lock the stock in the same order, and cannot deadlock.
#include "example/orders/store.h"

#include <fmt/core.h>

#include <cstdint>
#include <string>

#include "flare/rpc/status_code.h"

namespace orders {
namespace {

constexpr int kCachedSeconds = 60;
constexpr int kUncachedSeconds = 600;  // Far longer than any statement or command may take.
constexpr int kPageOrders = 200;

// With the length, no customer's name and id can be read as another's.
std::string CacheKey(std::string_view customer, std::string_view id) {
  return fmt::format("order:{}:{}:{}", customer.size(), customer, id);
}

flare::Expected<Order> FromRow(const flare::postgres::Row<std::string, bool>& row) {
  const auto& [placed, cancelled] = row;
  Order order;
  if (!order.ParseFromString(placed)) return flare::Status(flare::rpc::STATUS_DATA_LOSS, "bad row");
  order.set_cancelled(cancelled);
  return order;
}

flare::Status Take(const flare::postgres::Transaction& transaction, const Line& line) {
  const auto had = transaction.Query<int64_t>(
      "UPDATE stock SET available = available - $2 WHERE sku = $1 RETURNING available + $2",
      line.sku(), line.quantity());
  if (!had) return had.error();
  OutOfStock detail;
  detail.set_sku(line.sku());
  detail.set_available(had->empty() ? 0 : had->front());
  if (detail.available() >= line.quantity()) return {};
  return flare::Status(flare::rpc::STATUS_FAILED_PRECONDITION, "we are short of " + line.sku())
      .AddDetail(detail);
}

}  // namespace

flare::Status Store::Add(std::string_view customer, const Order& order) const {
  auto transaction = db.Begin();
  if (!transaction) return transaction.error();
  // This comes first, so a call with the same id waits here until the other's fate is known.
  const auto added =
      transaction->Execute("INSERT INTO orders (customer, id, placed) VALUES ($1, $2, $3)",
                           customer, order.id(), flare::postgres::Bytes{order.SerializeAsString()});
  if (!added) return added.error();
  for (const Line& line : order.lines()) {
    if (flare::Status taken = Take(*transaction, line); !taken.ok()) return taken;  // Rolls back.
  }
  return transaction->Commit();
}

flare::Expected<Order> Store::Find(std::string_view customer, std::string_view id) const {
  const auto rows = db.Query<std::string, bool>(
      "SELECT placed, cancelled FROM orders WHERE customer = $1 AND id = $2", customer, id);
  if (!rows) return rows.error();
  if (rows->empty()) return flare::Status(flare::rpc::STATUS_NOT_FOUND, "there is no such order");
  return FromRow(rows->front());
}

// If the cache fails, the database answers.
flare::Expected<Order> Store::FindCached(std::string_view customer, std::string_view id) const {
  const std::string key = CacheKey(customer, id);
  const std::string cached = cache.Run<std::string>({"GET", key}).value_or("");
  if (Order order; !cached.empty() && order.ParseFromString(cached)) return order;
  auto order = Find(customer, id);
  if (order) (void)cache.Run({"SET", key, order->SerializeAsString(), "NX", "EX", kCachedSeconds});
  return order;
}

flare::Expected<Order> Store::Cancel(std::string_view customer, std::string_view id) const {
  auto order = Find(customer, id);
  if (!order) return order;
  order->set_cancelled(true);
  const auto blocked = cache.Run({"SET", CacheKey(customer, id), "", "EX", kUncachedSeconds});
  if (!blocked) return blocked.error();
  auto transaction = db.Begin();
  if (!transaction) return transaction.error();
  const auto changed = transaction->Execute(
      "UPDATE orders SET cancelled = true WHERE customer = $1 AND id = $2 AND NOT cancelled",
      customer, id);
  if (!changed) return changed.error();
  if (*changed == 0) return order;
  for (const Line& line : order->lines()) {
    const auto returned = transaction->Execute(
        "UPDATE stock SET available = available + $2 WHERE sku = $1", line.sku(), line.quantity());
    if (!returned) return returned.error();
  }
  const flare::Status committed = transaction->Commit();
  return committed.ok() ? order : committed;
}

flare::Expected<std::vector<Order>> Store::Page(std::string_view customer,
                                                std::string_view after) const {
  const auto rows = db.Query<std::string, bool>(
      "SELECT placed, cancelled FROM orders WHERE customer = $1 AND id > $2 ORDER BY id LIMIT $3",
      customer, after, kPageOrders);
  if (!rows) return rows.error();
  std::vector<Order> page;
  for (const auto& row : *rows) {
    const auto order = FromRow(row);
    if (!order) return order.error();
    page.push_back(*order);
  }
  return page;
}

}  // namespace orders
