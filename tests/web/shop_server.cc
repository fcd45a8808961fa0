// The server of stock_clients_test.py. It prints its address, and serves until its input ends.
// /calls says how many calls and forms have reached a handler.
#include <chrono>
#include <cstdio>
#include <iostream>
#include <string>

#include "flare/init.h"
#include "flare/rpc/http_stream.h"
#include "flare/rpc/server.h"
#include "tests/web/shop.h"

namespace flare::web {
namespace {

// The first response ends after one event, and the second says where the browser has resumed.
void SendEvents(const HttpRequest& request, HttpResponse*, HttpStream* stream, HttpServerContext*) {
  if (const auto id = request.headers().TryGet("Last-Event-ID")) {
    stream->WriteEvent({.data = *id, .type = "resumed"});
    stream->WaitForCancellation();
  } else {
    stream->WriteEvent(
        {.data = " thé\r\rid: 9\r\n", .id = "7\nevent: x", .retry = std::chrono::milliseconds(1)});
  }
}

int Serve(int /*argc*/, char** /*argv*/) {
  ShopService shop;
  Server server;
  server.AddService(&shop);
  server.AddHttpHandler("/calls", NewHttpGetHandler([&](auto&, HttpResponse* response, auto*) {
                          response->set_body(std::to_string(shop.calls));
                        }));
  server.AddHttpHandler("/form", NewHttpPostHandler([&](auto&, auto*, auto*) { ++shop.calls; }));
  server.AddHttpHandler("/events", NewHttpStreamHandler(HttpMethod::Get, SendEvents));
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
