// Makes an exact number of echo calls through a stub, and does nothing else that could be counted.
#include <gflags/gflags.h>

#include <vector>

#include "echo.flare.pb.h"
#include "flare/fiber/fiber.h"
#include "flare/init.h"
#include "tools/bench/programs/loopback.h"

DEFINE_string(server_addr, "flare://127.0.0.1:5567", "The server's URI.");
DEFINE_uint32(fibers, 1, "Calls in flight.");
DEFINE_uint32(calls, 1000, "Calls for each fiber.");

namespace flare::bench {
namespace {

void CallRepeatedly(example::protobuf_echo::EchoService_SyncStub& stub) {
  example::protobuf_echo::EchoRequest request;
  request.set_body("0123456789abcdef");
  for (uint32_t i = 0; i != FLAGS_calls; ++i) {
    RpcClientController controller;
    const auto reply = stub.Echo(request, &controller);
    if (!reply) Die(reply.error().ToString());
    if (reply->body() != request.body()) Die("reply does not echo its request");
  }
}

int Main(int /*argc*/, char** /*argv*/) {
  example::protobuf_echo::EchoService_SyncStub stub(FLAGS_server_addr);
  std::vector<Fiber> fibers;
  fibers.reserve(FLAGS_fibers);
  for (uint32_t i = 0; i != FLAGS_fibers; ++i) fibers.emplace_back([&] { CallRepeatedly(stub); });
  for (Fiber& fiber : fibers) fiber.join();
  return 0;
}

}  // namespace
}  // namespace flare::bench

int main(int argc, char** argv) { return flare::Start(argc, argv, flare::bench::Main); }
