// An echo server with the methods Echo0, Echo1 and so on. Its service is described at run time,
// which spares the build a thousand generated methods and looks the same to the server.
#include <gflags/gflags.h>
#include <google/protobuf/descriptor.h>
#include <google/protobuf/descriptor.pb.h>

#include <string>

#include "echo.flare.pb.h"
#include "example/echo/serve.h"
#include "flare/init.h"
#include "flare/rpc/internal/generated.h"

DEFINE_uint32(methods, 1000, "How many methods the service has.");

namespace flare::bench {
namespace {

using example::protobuf_echo::EchoRequest;
using example::protobuf_echo::EchoResponse;

class ManyMethods : public Service {
 public:
  ManyMethods() {
    google::protobuf::FileDescriptorProto file;
    EchoRequest::descriptor()->file()->CopyTo(&file);
    auto& service = *file.mutable_service(0);
    const auto echo = service.method(0);
    service.clear_method();
    for (uint32_t i = 0; i != FLAGS_methods; ++i) {
      auto& method = *service.add_method() = echo;
      method.set_name(echo.name() + std::to_string(i));
    }
    descriptor_ = pool_.BuildFile(file)->service(0);
  }

  const google::protobuf::ServiceDescriptor* GetDescriptor() const override { return descriptor_; }

 private:
  void CallMethod(int /*method_index*/, internal::ServerCall& call) override {
    internal::ServeUnary(this, &ManyMethods::Echo, call);
  }

  void Echo(const EchoRequest& request, EchoResponse* response,
            RpcServerController* /*controller*/) {
    response->set_body(request.body());
  }

  google::protobuf::DescriptorPool pool_;
  const google::protobuf::ServiceDescriptor* descriptor_;
};

int Main(int /*argc*/, char** /*argv*/) {
  Server server;
  server.AddService(std::make_unique<ManyMethods>());
  return example::ServeUntilQuit(server);
}

}  // namespace
}  // namespace flare::bench

int main(int argc, char** argv) { return flare::Start(argc, argv, flare::bench::Main); }
