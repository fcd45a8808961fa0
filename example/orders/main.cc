// An order service on PostgreSQL and Redis; see README.md. This file joins its parts to flare.
#include <gflags/gflags.h>

#include <memory>
#include <string>
#include <utility>

#include "example/orders/service.h"
#include "flare/base/logging.h"
#include "flare/init.h"
#include "flare/rpc/server.h"

DEFINE_string(listen, "127.0.0.1:5567", "The address to serve REST and gRPC on.");
DEFINE_string(postgres, "", "The database, like postgresql://shop@db/shop.");
DEFINE_string(redis, "", "The sessions and the cache, like redis://cache.");
DEFINE_string(catalog, "", "The catalog service, like flare://catalog:5567.");

namespace orders {

// Whatever logs customers in keeps each one's name in Redis, at "session:TOKEN".
class Sessions final : public flare::Authenticator {
 public:
  explicit Sessions(flare::redis::Client redis) : redis_(std::move(redis)) {}

 private:
  flare::Expected<std::string> Authenticate(const Call& call) override {
    // Pages such as /metrics are not for customers. The admin port has them.
    if (!call.method) return flare::Status(flare::rpc::STATUS_NOT_FOUND, "there is no such route");
    const std::string given(call.metadata.TryGet("authorization").value_or(""));
    if (given.starts_with("Bearer ")) {
      auto customer = redis_.Run<std::string>({"GET", "session:" + given.substr(7)});
      if (customer) return customer;
      // An outage must not look like a logout.
      const flare::Status& failure = customer.error();
      if (failure.code() != flare::rpc::STATUS_NOT_FOUND) return ForCustomer(failure);
    }
    call.controller->SetResponseMetadata("WWW-Authenticate", "Bearer");
    return flare::Status(flare::rpc::STATUS_UNAUTHENTICATED, "the call needs a valid token");
  }

  const flare::redis::Client redis_;
};

int Main(int /*argc*/, char** /*argv*/) {
  const auto db = flare::postgres::Database::Open(FLAGS_postgres);
  const flare::redis::Client redis(FLAGS_redis);
  if (!db) FLARE_LOG_ERROR("--postgres: {}", db.error().message());
  if (!db || !redis.GetOpenStatus().ok()) return 2;

  flare::Server server({.service_name = "Orders", .maximum_packet_size = 64 << 10});
  server.SetAuthenticator(std::make_unique<Sessions>(redis));
  server.AddService(std::make_unique<OrderService>(Store{*db, redis}, FLAGS_catalog));
  server.ListenOn(flare::EndpointFromString(FLAGS_listen).value_or(flare::Endpoint()));
  if (!server.Start()) return 1;
  flare::WaitForQuitSignal();
  return 0;  // The server drains as it is destroyed.
}

}  // namespace orders

int main(int argc, char** argv) { return flare::Start(argc, argv, orders::Main); }
