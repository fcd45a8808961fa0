#pragma once

#include <functional>

#include "tests/rest/library.flare.pb.h"

namespace flare::test {

// Its methods echo. Watch does so page_size times, and then fails if `flag` is set.
class LibraryService : public SyncLibrary {
 public:
  // Runs before Echo or Watch returns.
  std::function<void(RpcServerController*)> on_echo = [](RpcServerController*) {};

 private:
  void Echo(const Item& request, Item* response, RpcServerController* controller) override {
    *response = request;
    on_echo(controller);
  }

  void Raw(const google::api::HttpBody& request, google::api::HttpBody* response,
           RpcServerController* /*controller*/) override {
    *response = request;
  }

  void Watch(const Item& request, StreamWriter<Item> writer,
             RpcServerController* controller) override {
    for (int i = 0; i < request.page_size() && writer.Write(request); ++i) {
    }
    on_echo(controller);
    if (request.flag()) controller->SetFailed(rpc::STATUS_ABORTED, "gone");
  }
};

}  // namespace flare::test
