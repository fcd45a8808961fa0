#include <google/protobuf/descriptor.h>

#include <algorithm>
#include <chrono>
#include <memory>

#include "flare/admin/internal/builtin_pages.h"
#include "flare/rpc/internal/generated.h"
#include "flare/rpc/internal/server/server_core.h"
#include "flare/rpc/protocol/internal/grpc/health.pb.h"
#include "flare/rpc/protocol/internal/grpc/services.h"

namespace flare::internal {
namespace {

using Request = health::HealthCheckRequest;
using Response = health::HealthCheckResponse;

// How late a watcher may learn of a change, and may let a stopping server go.
constexpr std::chrono::milliseconds kWatchInterval{250};

class Health final : public Service {
 public:
  explicit Health(ServerCore& server) : server_(server) {}

  const google::protobuf::ServiceDescriptor* GetDescriptor() const override {
    return GrpcHealthService();
  }

  void CallMethod(int method_index, ServerCall& call) override {
    method_index == 0 ? ServeUnary(this, &Health::Check, call)
                      : ServeStream(this, &Health::Watch, call);
  }

 private:
  void Check(const Request& request, Response* response, RpcServerController* controller) {
    response->set_status(Judge(request.service()));
    if (response->status() != Response::SERVICE_UNKNOWN) return;
    controller->SetFailed(rpc::STATUS_NOT_FOUND, "this server has no service of that name");
  }

  void Watch(const Request& request, StreamWriter<Response> writer,
             RpcServerController* controller) {
    Response told;
    do {
      const bool stopping = server_.stopping();
      if (const auto status = Judge(request.service()); status != told.status()) {
        told.set_status(status);
        if (!writer.Write(told)) return;
      }
      if (stopping)
        return controller->SetFailed(rpc::STATUS_OUT_OF_SERVICE, "the server is stopping");
    } while (!controller->WaitForCancellation(kWatchInterval));
  }

  Response::ServingStatus Judge(const std::string& name) const {
    const auto is_named = [&](const auto* service) { return service->full_name() == name; };
    if (!name.empty() && std::ranges::none_of(server_.methods().services(), is_named))
      return Response::SERVICE_UNKNOWN;
    return server_.ready() && !server_.stopping() ? Response::SERVING : Response::NOT_SERVING;
  }

  ServerCore& server_;
};

}  // namespace

void AddGrpcHealth(ServerCore& server) {
  auto service = std::make_shared<Health>(server);
  server.methods().AddBuiltin(service.get(), Builtin::kProbe);
  server.Own(std::move(service));
}

}  // namespace flare::internal
