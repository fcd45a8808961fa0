// Our side of the tests in grpc_test.py.
//
//   grpc_interop serve [CERTIFICATE KEY]   prints its port, and obeys the lines "unready", "stop"
//   grpc_interop URI [AUTHORITY]           runs the client's cases against that server

#include <gtest/gtest.h>

#include <cstdio>
#include <iostream>
#include <span>
#include <string>

#include "flare/init.h"
#include "flare/rpc/http_handler.h"
#include "flare/rpc/server.h"
#include "tests/interop/grpc/interop.h"

namespace flare::interop {
namespace {

const char* target = nullptr;
const char* authority_file = nullptr;
std::unique_ptr<RpcChannel> channel;

void Mirror(const HttpRequest& request, HttpResponse* response, HttpServerContext* /*context*/) {
  response->headers().Set("X-Cookie", request.headers().TryGet("Cookie").value_or("none"));
  response->headers().Set("X-Uri", request.uri());
  response->headers().Set("Connection", "keep-alive");  // Which HTTP/2 forbids.
  response->set_body(request.noncontiguous_body());
}

int Serve(std::span<char*> files) {
  Server::Options options;
  options.shed_after = {};  // The concurrent cases may well overload a slow machine.
  options.maximum_packet_size = size_t{4} << 20;
  Server server(options);
  server.AddService(NewTestService());
  server.AddHttpHandler("/mirror", NewHttpPostHandler(Mirror));
  const Endpoint any = EndpointFromIpv4("127.0.0.1", 0);
  const Endpoint address =
      files.size() == 2
          ? server.ListenOn(any, {.certificate_file = files[0], .private_key_file = files[1]})
          : server.ListenOn(any);
  if (!server.Start()) return 1;
  Say(address.ToString());
  for (std::string line; std::getline(std::cin, line) && line != "stop";) {
    server.SetReady(line != "unready");
  }
  server.Stop();
  server.Join();
  return 0;
}

int Call(const char* uri, std::span<char*> authority) {
  target = uri;
  if (!authority.empty()) authority_file = authority[0];
  channel = NewChannel();
  const int result = RUN_ALL_TESTS();
  channel = nullptr;
  return result;
}

}  // namespace

void Say(const std::string& line) {
  puts(line.c_str());
  fflush(stdout);
}

RpcChannel& Channel() { return *channel; }

std::unique_ptr<RpcChannel> NewChannel() {
  auto opened = std::make_unique<RpcChannel>();
  RpcChannel::Options options;
  if (authority_file) options.tls.emplace().ca_file = authority_file;
  EXPECT_TRUE(opened->Open(target, options));
  return opened;
}

}  // namespace flare::interop

int main(int argc, char** argv) {
  testing::InitGoogleTest(&argc, argv);
  if (argc < 2) return 2;
  const flare::Runtime runtime;
  const std::span rest(argv + 2, argv + argc);
  return std::string(argv[1]) == "serve" ? flare::interop::Serve(rest)
                                         : flare::interop::Call(argv[1], rest);
}
