// An echo server, with flags that make its handler as slow, blocking or broken as a real one.
#include "flare/rpc/server.h"

#include <gflags/gflags.h>

#include "echo.flare.pb.h"
#include "example/echo/serve.h"
#include "example/echo/workload.h"
#include "flare/init.h"

DEFINE_uint32(fiber_sleep_us, 0,
              "Wait on the fiber for this long, or until the call is cancelled.");
DEFINE_int32(fail_with, 0, "Fail every call with this code.");
DEFINE_bool(compress_replies, false, "Compress replies as their client prefers.");

namespace example {

class Echoer : public protobuf_echo::SyncEchoService {
  void Echo(const protobuf_echo::EchoRequest& request, protobuf_echo::EchoResponse* response,
            flare::RpcServerController* controller) override {
    OccupyThread();
    if (FLAGS_fiber_sleep_us != 0 &&
        controller->WaitForCancellation(std::chrono::microseconds(FLAGS_fiber_sleep_us))) {
      const bool late =
          flare::ReadSteadyClock() >= controller->GetTimeout().value_or(flare::SteadyTime::max());
      return controller->SetFailed(late ? flare::rpc::STATUS_TIMEOUT : flare::rpc::STATUS_CANCELLED,
                                   "nobody waits for the answer");
    }
    if (FLAGS_fail_with != 0) return controller->SetFailed(FLAGS_fail_with, "--fail_with is set");
    response->set_body(request.body());
    if (!request.items().empty()) *response->mutable_items() = request.items();
    if (FLAGS_compress_replies) {
      controller->SetCompressionAlgorithm(controller->GetPreferredCompressionAlgorithm());
    }
    controller->SetResponseAttachment(controller->GetRequestAttachment());
  }
};

void SayHi(const flare::HttpRequest&, flare::HttpResponse* response, flare::HttpServerContext*) {
  response->set_body("hi");
}

void CreateItem(const flare::HttpRequest&, flare::HttpResponse* response,
                flare::HttpServerContext*) {
  response->set_status(flare::HttpStatus::Created);
  response->headers().Set("Content-Type", "application/json");
  response->set_body("{}");
}

int Main(int /*argc*/, char** /*argv*/) {
  flare::Server server;
  server.AddService(std::make_unique<Echoer>());
  server.AddHttpHandler("/hi", flare::NewHttpGetHandler(SayHi));
  server.AddHttpHandler("/items", flare::NewHttpPostHandler(CreateItem));
  return ServeUntilQuit(server);
}

}  // namespace example

int main(int argc, char** argv) { return flare::Start(argc, argv, example::Main); }
