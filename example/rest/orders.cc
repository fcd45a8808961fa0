// A service with REST routes, which orders.proto gives it. docs/guide/rest.md calls it with curl.
#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <mutex>

#include "example/echo/serve.h"
#include "flare/init.h"
#include "flare/rpc/server.h"
#include "orders.flare.pb.h"

namespace {

constexpr size_t kMaxOrders = 10'000;

class Orders : public shop::SyncOrders {
  void CreateOrder(const shop::CreateOrderRequest& request, shop::Order* order,
                   flare::RpcServerController* controller) override {
    const std::lock_guard lock(mutex_);
    if (orders_.size() == kMaxOrders) {
      return controller->SetFailed(flare::rpc::STATUS_RESOURCE_EXHAUSTED, "the shop is full");
    }
    *order = request.order();
    order->set_id(static_cast<int64_t>(orders_.size()) + 1);
    order->set_customer(request.customer());
    orders_[order->id()] = *order;
  }

  void ListOrders(const shop::ListOrdersRequest& request, shop::ListOrdersResponse* response,
                  flare::RpcServerController* /*controller*/) override {
    const std::lock_guard lock(mutex_);
    for (const auto& [id, order] : orders_) {
      if (order.customer() == request.customer() && order.quantity() >= request.min_quantity()) {
        *response->add_orders() = order;
      }
    }
  }

  void CancelOrder(const shop::CancelOrderRequest& request, shop::Order* order,
                   flare::RpcServerController* controller) override {
    const std::lock_guard lock(mutex_);
    const auto found = orders_.find(request.id());
    if (found == orders_.end()) {
      return controller->SetFailed(flare::rpc::STATUS_NOT_FOUND, "there is no such order");
    }
    found->second.set_cancelled(true);
    *order = found->second;
  }

  std::mutex mutex_;
  std::map<int64_t, shop::Order> orders_;
};

}  // namespace

int main(int argc, char** argv) {
  return flare::Start(argc, argv, [](int, char**) {
    flare::Server server({.service_name = "Orders"});
    server.AddService(std::make_unique<Orders>());
    return example::ServeUntilQuit(server);
  });
}
