// Calls an echo server once, and prints the reply.
#include <fmt/core.h>
#include <gflags/gflags.h>

#include "echo.flare.pb.h"
#include "flare/init.h"

DEFINE_string(server_addr, "flare://127.0.0.1:5567",
              "The server's URI. For TLS: flare+tls://, and the --flare_rpc_client_tls_* flags.");
DEFINE_string(body, "hello", "What to send.");

namespace example {

int Main(int /*argc*/, char** /*argv*/) {
  protobuf_echo::EchoService_SyncStub stub(FLAGS_server_addr);
  protobuf_echo::EchoRequest request;
  request.set_body(FLAGS_body);
  flare::RpcClientController controller;
  controller.SetTimeout(std::chrono::seconds(1));

  const auto response = stub.Echo(request, &controller);
  if (!response) {
    fmt::print(stderr, "{}\n", response.error().ToString());
    return 1;
  }
  fmt::print("{}\n", response->body());
  return 0;
}

}  // namespace example

int main(int argc, char** argv) { return flare::Start(argc, argv, example::Main); }
