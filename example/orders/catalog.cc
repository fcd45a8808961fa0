// Stands in for another team's service, which the order service asks for prices.
#include <cstdint>
#include <map>
#include <memory>
#include <string>

#include "catalog.flare.pb.h"
#include "example/echo/serve.h"
#include "flare/init.h"
#include "flare/rpc/server.h"

namespace orders {

class PriceList final : public SyncCatalog {
 public:
  PriceList() {
    for (int n = 1; n <= 1000; ++n) cents_["tea-" + std::to_string(n)] = 400 + n;
  }

 private:
  void GetPrice(const Product& product, Price* price, flare::RpcServerController* call) override {
    const auto found = cents_.find(product.sku());
    if (found == cents_.end()) return call->SetFailed(flare::rpc::STATUS_NOT_FOUND, "not for sale");
    price->set_cents(found->second);
  }

  std::map<std::string, int64_t> cents_ = {{"kettle", 2500}};
};

}  // namespace orders

int main(int argc, char** argv) {
  return flare::Start(argc, argv, [](int, char**) {
    flare::Server server;
    server.AddService(std::make_unique<orders::PriceList>());
    return example::ServeUntilQuit(server);
  });
}
