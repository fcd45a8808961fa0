// An echo server whose handler calls every backend at once, and waits for them all.
#include <string>
#include <vector>

#include "echo.flare.pb.h"
#include "example/echo/serve.h"
#include "flare/fiber/future.h"
#include "flare/init.h"

namespace flare::bench {
namespace {

using example::protobuf_echo::EchoRequest;
using example::protobuf_echo::EchoResponse;

class Gatherer : public example::protobuf_echo::SyncEchoService {
 public:
  explicit Gatherer(const std::vector<std::string>& uris) : backends_(uris.begin(), uris.end()) {}

 private:
  void Echo(const EchoRequest& request, EchoResponse* response,
            RpcServerController* controller) override {
    std::vector<RpcClientController> calls(backends_.size());
    std::vector<Future<Expected<EchoResponse>>> replies;
    replies.reserve(backends_.size());
    for (size_t i = 0; i != backends_.size(); ++i) {
      replies.push_back(backends_[i].Echo(request, &calls[i]));
    }
    for (auto& future : replies) {
      auto reply = fiber::BlockingGet(&future);
      if (reply) {
        *response = std::move(*reply);
      } else {
        controller->SetFailed(reply.error().code(), reply.error().message());
      }
    }
  }

  std::vector<example::protobuf_echo::EchoService_AsyncStub> backends_;
};

// The arguments are the backends' URIs.
int Main(int argc, char** argv) {
  Server server;
  server.AddService(std::make_unique<Gatherer>(std::vector<std::string>(argv + 1, argv + argc)));
  return example::ServeUntilQuit(server);
}

}  // namespace
}  // namespace flare::bench

int main(int argc, char** argv) { return flare::Start(argc, argv, flare::bench::Main); }
