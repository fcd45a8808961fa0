// Starts three servers, one of them stuck, and calls them by a key, with hedging, and through a
// naming of its own.
#include <fmt/core.h>

#include <array>

#include "catalog.flare.pb.h"
#include "flare/fiber/this_fiber.h"
#include "flare/init.h"
#include "flare/rpc/naming/name_resolver.h"
#include "flare/rpc/server.h"

namespace example {

using namespace std::chrono_literals;

class Catalog : public shop::SyncCatalog {
 public:
  explicit Catalog(std::chrono::milliseconds delay) : delay_(delay) {}

 private:
  void GetPrice(const shop::Query& query, shop::Price* price,
                flare::RpcServerController*) override {
    flare::this_fiber::SleepFor(delay_);
    price->set_cents(100 * query.sku().size());
  }

  const std::chrono::milliseconds delay_;
};

// Reads an environment variable, which the URI names, and which holds one address.
class EnvironmentResolver : public flare::NameResolver {
 public:
  explicit EnvironmentResolver(std::string_view variable) : variable_(variable) {}

  flare::Expected<Answer> Resolve() override {
    const char* value = getenv(variable_.c_str());
    const auto address = flare::EndpointFromString(value ? value : "");
    if (!address) return flare::Status(EINVAL, variable_ + " holds no address");
    return Answer{.servers = {{*address}}, .lifetime = Answer::kForever};
  }

 private:
  const std::string variable_;
};

bool PrintPrice(const std::string& uri, const std::string& nslb, const std::string& sku) {
  flare::RpcChannel channel;
  if (!channel.Open(uri, {.override_nslb = nslb})) return false;
  shop::Catalog_SyncStub catalog(&channel);

  shop::Query query;
  query.set_sku(sku);
  flare::RpcClientController controller;
  controller.SetTimeout(5s);
  controller.SetBalancingKey(sku);
  controller.SetHedgingDelay(20ms);
  const auto price = catalog.GetPrice(query, &controller);
  if (!price) {
    fmt::print(stderr, "{}\n", price.error().ToString());
    return false;
  }

  const auto took = controller.GetTimestampReceived() - controller.GetTimestampSent();
  fmt::print("{}: {} costs {} cents ({} ms)\n", nslb, sku, price->cents(), took / 1ms);
  return true;
}

int Main(int /*argc*/, char** /*argv*/) {
  flare::RegisterNameResolver(
      "env", [](std::string_view target) { return std::make_unique<EnvironmentResolver>(target); });

  std::array<flare::Server, 3> servers;
  std::array<std::string, 3> addresses;
  for (size_t i = 0; i < servers.size(); ++i) {
    servers[i].AddService(std::make_unique<Catalog>(i == 2 ? 500ms : 0ms));
    addresses[i] = servers[i].ListenOn(flare::EndpointFromIpv4("127.0.0.1", 0)).ToString();
    if (!servers[i].Start()) return 1;
  }

  const std::string all = fmt::format("flare://{},{},{}", addresses[0], addresses[1], addresses[2]);
  for (const char* sku : {"tea", "rice", "honey", "pepper", "saffron"}) {
    if (!PrintPrice(all, "list+hash", sku)) return 1;
  }
  setenv("CATALOG", addresses[0].c_str(), 1);
  return PrintPrice("flare://CATALOG", "env", "salt") ? 0 : 1;
}

}  // namespace example

int main(int argc, char** argv) { return flare::Start(argc, argv, example::Main); }
