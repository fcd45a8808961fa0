// An echo server that asks another one. Its handler waits for a call as it would for a function.
#include <gflags/gflags.h>

#include "echo.flare.pb.h"
#include "example/echo/serve.h"
#include "flare/init.h"

DEFINE_string(forward_to, "flare://127.0.0.1:5567", "The echo server to call.");

namespace example {

class Relay : public protobuf_echo::SyncEchoService {
 public:
  explicit Relay(flare::RpcChannel* channel) : next_(channel) {}

 private:
  void Echo(const protobuf_echo::EchoRequest& request, protobuf_echo::EchoResponse* response,
            flare::RpcServerController* controller) override {
    flare::RpcClientController onward;
    onward.SetRequestAttachment(controller->GetRequestAttachment());
    auto reply = next_.Echo(request, &onward);
    if (!reply) return controller->SetFailed(reply.error());
    *response = std::move(*reply);
    controller->SetResponseAttachment(onward.GetResponseAttachment());
  }

  protobuf_echo::EchoService_SyncStub next_;
};

int Main(int /*argc*/, char** /*argv*/) {
  flare::RpcChannel channel;
  if (!channel.Open(FLAGS_forward_to)) return 2;
  flare::Server server;
  server.AddService(std::make_unique<Relay>(&channel));
  return ServeUntilQuit(server);
}

}  // namespace example

int main(int argc, char** argv) { return flare::Start(argc, argv, example::Main); }
