// The echo service on gRPC C++, with its default settings.  grpc_cpp_echo sync|callback --port=N

#include <grpcpp/grpcpp.h>

#include <string>

#include "echo.grpc.pb.h"

namespace {

using example::protobuf_echo::EchoRequest;
using example::protobuf_echo::EchoResponse;
using example::protobuf_echo::EchoService;

class SyncEcho final : public EchoService::Service {
  grpc::Status Echo(grpc::ServerContext* /*context*/, const EchoRequest* request,
                    EchoResponse* response) override {
    response->set_body(request->body());
    return grpc::Status::OK;
  }
};

class CallbackEcho final : public EchoService::CallbackService {
  grpc::ServerUnaryReactor* Echo(grpc::CallbackServerContext* context, const EchoRequest* request,
                                 EchoResponse* response) override {
    response->set_body(request->body());
    grpc::ServerUnaryReactor* reactor = context->DefaultReactor();
    reactor->Finish(grpc::Status::OK);
    return reactor;
  }
};

}  // namespace

int main(int argc, char** argv) {
  if (argc != 3) return 2;
  const std::string api = argv[1];
  const std::string port_flag = argv[2];
  SyncEcho sync;
  CallbackEcho callback;
  grpc::ServerBuilder builder;
  builder.AddListeningPort("127.0.0.1:" + port_flag.substr(port_flag.find('=') + 1),
                           grpc::InsecureServerCredentials());
  builder.RegisterService(api == "sync" ? static_cast<grpc::Service*>(&sync) : &callback);
  const auto server = builder.BuildAndStart();
  if (!server) return 1;
  server->Wait();
}
