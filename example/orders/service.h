#pragma once

#include <string_view>
#include <utility>

#include "catalog.flare.pb.h"
#include "example/orders/store.h"
#include "orders.flare.pb.h"

namespace orders {

// A backend's failure names hosts and tables. The log gets its text, and the customer its code.
flare::Status ForCustomer(const flare::Status& failure);

// orders.proto has the contract. The customer is the call's principal.
class OrderService final : public SyncOrders {
 public:
  OrderService(Store store, std::string_view catalog)
      : store_(std::move(store)), catalog_(catalog) {}

  void CreateOrder(const CreateOrderRequest& request, Order* order,
                   flare::RpcServerController* call) override;
  void GetOrder(const GetOrderRequest& request, Order* order,
                flare::RpcServerController* call) override;
  void CancelOrder(const CancelOrderRequest& request, Order* order,
                   flare::RpcServerController* call) override;
  void ExportOrders(const ExportOrdersRequest& request, flare::StreamWriter<Order> writer,
                    flare::RpcServerController* call) override;

 private:
  flare::Expected<Order> Place(std::string_view customer, const CreateOrderRequest& request);

  const Store store_;
  Catalog_AsyncStub catalog_;
};

}  // namespace orders
