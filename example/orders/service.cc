#include "example/orders/service.h"

#include <algorithm>
#include <cctype>
#include <map>
#include <string>

#include "example/orders/pricing.h"
#include "flare/base/logging.h"
#include "flare/rpc/status_code.h"

namespace orders {
namespace {

bool IsName(std::string_view text) {
  const auto is_allowed = [](unsigned char c) { return std::isalnum(c) || c == '-' || c == '_'; };
  return !text.empty() && text.size() <= 64 && std::all_of(text.begin(), text.end(), is_allowed);
}

flare::Status Invalid(const char* rule) {
  return flare::Status(flare::rpc::STATUS_INVALID_ARGUMENT, rule);
}

// Copies only what is the customer's to say.
flare::Expected<Order> Validate(const CreateOrderRequest& request) {
  if (!IsName(request.id())) return Invalid("an id is 1 to 64 letters, digits, - and _");
  if (request.lines().empty() || request.lines_size() > 50) return Invalid("give 1 to 50 lines");
  std::map<std::string, int> goods;
  for (const Line& line : request.lines()) {
    if (!IsName(line.sku())) return Invalid("a sku is 1 to 64 letters, digits, - and _");
    if (line.quantity() < 1 || line.quantity() > 1000) return Invalid("a quantity is 1 to 1000");
    goods[line.sku()] += line.quantity();
  }
  Order order;
  order.set_id(request.id());
  for (const auto& [sku, quantity] : goods) {
    Line* line = order.add_lines();
    line->set_sku(sku);
    line->set_quantity(quantity);
  }
  return order;
}

bool HaveSameGoods(const Order& one, const Order& other) {
  return std::equal(one.lines().begin(), one.lines().end(), other.lines().begin(),
                    other.lines().end(), [](const Line& a, const Line& b) {
                      return a.sku() == b.sku() && a.quantity() == b.quantity();
                    });
}

void Answer(const flare::Expected<Order>& result, Order* order, flare::RpcServerController* call) {
  if (!result) return call->SetFailed(ForCustomer(result.error()));
  *order = *result;
}

}  // namespace

flare::Status ForCustomer(const flare::Status& failure) {
  for (const int ours :
       {flare::rpc::STATUS_INVALID_ARGUMENT, flare::rpc::STATUS_NOT_FOUND,
        flare::rpc::STATUS_ALREADY_EXISTS, flare::rpc::STATUS_FAILED_PRECONDITION}) {
    if (failure.code() == ours) return failure;
  }
  FLARE_LOG_WARNING_EVERY_SECOND("A call failed: {}", failure.ToString());
  return flare::Status(failure.code(), "the call could not be finished; it is safe to repeat it");
}

// Prices come before the transaction, so that a slow catalog holds no connection and no lock.
flare::Expected<Order> OrderService::Place(std::string_view customer,
                                           const CreateOrderRequest& request) {
  const auto wanted = Validate(request);
  if (!wanted) return wanted.error();
  auto priced = WithPrices(*wanted, catalog_);
  const flare::Status status = priced ? store_.Add(customer, *priced) : priced.error();
  if (status.ok()) return priced;
  // Whatever failed, the order may be there: from an earlier try, or from a commit whose reply was
  // lost. That is the answer then, even if the catalog is down or the product is gone.
  auto stored = store_.Find(customer, request.id());
  if (!stored && stored.error().code() == flare::rpc::STATUS_NOT_FOUND) return status;
  if (!stored || HaveSameGoods(*stored, *wanted)) return stored;
  return flare::Status(flare::rpc::STATUS_ALREADY_EXISTS, "another order has this id");
}

void OrderService::CreateOrder(const CreateOrderRequest& request, Order* order,
                               flare::RpcServerController* call) {
  Answer(Place(call->GetPrincipal(), request), order, call);
}

void OrderService::GetOrder(const GetOrderRequest& request, Order* order,
                            flare::RpcServerController* call) {
  Answer(store_.FindCached(call->GetPrincipal(), request.id()), order, call);
}

void OrderService::CancelOrder(const CancelOrderRequest& request, Order* order,
                               flare::RpcServerController* call) {
  Answer(store_.Cancel(call->GetPrincipal(), request.id()), order, call);
}

// In pages, and not with ForEach, so that a customer who stops reading holds no connection.
void OrderService::ExportOrders(const ExportOrdersRequest& request,
                                flare::StreamWriter<Order> writer,
                                flare::RpcServerController* call) {
  auto page = store_.Page(call->GetPrincipal(), request.after());
  for (; page && !page->empty(); page = store_.Page(call->GetPrincipal(), page->back().id())) {
    for (const Order& order : *page) {
      if (!writer.Write(order)) return;  // The call has ended.
    }
  }
  if (!page) call->SetFailed(ForCustomer(page.error()));
}

}  // namespace orders
