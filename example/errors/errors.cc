// Failures that a program can read, and an interceptor that checks requests and rewords failures.
// This program is its own client.
#include <fmt/core.h>
#include <google/protobuf/descriptor.h>
#include <google/protobuf/message.h>

#include <memory>
#include <string>

#include "flare/base/logging.h"
#include "flare/init.h"
#include "flare/rpc/interceptor.h"
#include "flare/rpc/server.h"
#include "stock.flare.pb.h"

namespace example {

using google::protobuf::Message;
using google::protobuf::MethodDescriptor;

class Stock : public stock::SyncStock {
  void Take(const stock::Order& order, stock::Receipt* /*receipt*/,
            flare::RpcServerController* controller) override {
    if (order.count() == 0) {
      return controller->SetFailed(flare::rpc::STATUS_INTERNAL, "division by zero in pricing");
    }
    if (order.count() <= kAvailable) return;
    stock::Shortage shortage;
    shortage.set_available(kAvailable);
    flare::Status failure(flare::rpc::STATUS_FAILED_PRECONDITION, "there are too few");
    controller->SetFailed(failure.AddDetail(shortage));
  }

  static constexpr int kAvailable = 3;
};

class Guard : public flare::ServerInterceptor {
  flare::Status OnRequest(const MethodDescriptor& /*method*/, const Message& request,
                          const flare::RpcServerController& /*controller*/) override {
    const auto* order = dynamic_cast<const stock::Order*>(&request);
    if (!order || order->count() >= 0) return {};
    return flare::Status(flare::rpc::STATUS_INVALID_ARGUMENT, "count is negative");
  }

  flare::Status OnStatus(const MethodDescriptor& method, const flare::Status& status,
                         flare::RpcServerController* /*controller*/) noexcept override {
    if (status.code() != flare::rpc::STATUS_INTERNAL) return status;
    FLARE_LOG_WARNING("{}: {}", method.full_name(), status.message());
    return flare::Status(status.code(), "something went wrong");
  }
};

std::string Take(stock::Stock_SyncStub& stub, int count) {
  stock::Order order;
  order.set_count(count);
  const auto receipt = stub.Take(order);
  if (receipt) return "done";
  if (const auto shortage = receipt.error().GetDetail<stock::Shortage>()) {
    return fmt::format("only {} are left", shortage->available());
  }
  return receipt.error().message();
}

int Main(int /*argc*/, char** /*argv*/) {
  flare::Server server;
  server.AddInterceptor(std::make_unique<Guard>());
  server.AddService(std::make_unique<Stock>());
  const flare::Endpoint address = server.ListenOn(flare::EndpointFromIpv4("127.0.0.1", 0));
  if (!server.Start()) return 1;

  stock::Stock_SyncStub stub("grpc://" + address.ToString());
  for (const int count : {2, 5, -1, 0}) fmt::print("take {}: {}\n", count, Take(stub, count));
  return 0;
}

}  // namespace example

int main(int argc, char** argv) { return flare::Start(argc, argv, example::Main); }
