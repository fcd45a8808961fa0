// A server with one method that echoes, and that has a REST route.
#include <memory>

#include "example/echo/serve.h"
#include "flare/init.h"
#include "flare/rpc/server.h"
#include "programs/dialects.flare.pb.h"

namespace {

class Baskets : public bench::SyncBaskets {
  void Price(const bench::Basket& request, bench::Basket* response,
             flare::RpcServerController* /*controller*/) override {
    *response = request;
  }
};

}  // namespace

int main(int argc, char** argv) {
  return flare::Start(argc, argv, [](int, char**) {
    flare::Server server;
    server.AddService(std::make_unique<Baskets>());
    return example::ServeUntilQuit(server);
  });
}
