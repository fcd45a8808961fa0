// The service that the tests of Connect, gRPC-Web and CORS call.
#pragma once

#include <atomic>
#include <chrono>
#include <string>

#include "flare/rpc/rpc_server_controller.h"
#include "tests/web/shop.flare.pb.h"

namespace flare::web {

// Every method repeats the metadata x-tag as a header and x-tag-bin as a trailer, and compresses if
// it may. Some names of items do more:
//
//   "missing"  fails with NOT_FOUND, and the item as a detail
//   "timeout"  has the milliseconds that the call was given as its count
//   "wait"     waits for the call to be cancelled, after the messages of List
class ShopService final : public SyncShop {
 public:
  std::atomic<int> calls = 0;
  std::atomic<int> cancelled = 0;

 private:
  void Begin(RpcServerController* controller) {
    ++calls;
    const Metadata& metadata = controller->GetRequestMetadata();
    if (const auto tag = metadata.TryGet("x-tag")) controller->SetResponseMetadata("X-Tag", *tag);
    if (const auto tag = metadata.TryGet("x-tag-bin")) {
      controller->SetResponseTrailer("X-Tag-Bin", *tag);
    }
    controller->SetCompressionAlgorithm(controller->GetPreferredCompressionAlgorithm());
  }

  void Finish(const Item& item, RpcServerController* controller) {
    if (item.item_name() == "wait" && controller->WaitForCancellation()) ++cancelled;
    if (item.item_name() != "missing") return;
    controller->SetFailed(Status(rpc::STATUS_NOT_FOUND, "no \"café\"\n100%").AddDetail(item));
  }

  void Buy(const Item& request, Item* response, RpcServerController* controller) override {
    Begin(controller);
    *response = request;
    if (request.item_name() == "timeout" && controller->GetTimeout()) {
      const auto given = *controller->GetTimeout() - controller->GetTimestampReceived();
      response->set_count(static_cast<int>(given / std::chrono::milliseconds(1)));
    }
    Finish(request, controller);
  }

  void Look(const Item& request, Item* response, RpcServerController* controller) override {
    Buy(request, response, controller);
  }

  // Counts from 1 to the request's count.
  void List(const Item& request, StreamWriter<Item> writer,
            RpcServerController* controller) override {
    Begin(controller);
    for (Item item; item.count() < request.count();) {
      item.set_count(item.count() + 1);
      if (!writer.Write(item)) return;
    }
    Finish(request, controller);
  }

  void Sum(StreamReader<Item> reader, Item* response, RpcServerController* controller) override {
    Begin(controller);
    while (const auto item = reader.Read()) response->set_count(response->count() + item->count());
  }

  void Trade(StreamReader<Item> reader, StreamWriter<Item> writer,
             RpcServerController* controller) override {
    Begin(controller);
    while (const auto item = reader.Read()) writer.Write(*item);
  }
};

}  // namespace flare::web
