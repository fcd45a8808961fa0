// The server of clients_test.py. It prints its address, and serves until its input ends. /calls
// says how many calls and forms have reached a handler.
#include <cstdio>
#include <iostream>
#include <string>

#include "flare/init.h"
#include "flare/rpc/server.h"
#include "tests/web/shop.h"

namespace flare::web {
namespace {

int Serve(int /*argc*/, char** /*argv*/) {
  ShopService shop;
  Server server;
  server.AddService(&shop);
  server.AddHttpHandler("/calls", NewHttpGetHandler([&](auto&, HttpResponse* response, auto*) {
                          response->set_body(std::to_string(shop.calls));
                        }));
  server.AddHttpHandler("/form", NewHttpPostHandler([&](auto&, auto*, auto*) { ++shop.calls; }));
  const Endpoint address = server.ListenOn(EndpointFromIpv4("127.0.0.1", 0));
  if (!server.Start()) return 1;
  std::cout << address.ToString() << '\n' << std::flush;
  while (getchar() != EOF) {
  }
  return 0;
}

}  // namespace
}  // namespace flare::web

int main(int argc, char** argv) { return flare::Start(argc, argv, flare::web::Serve); }
