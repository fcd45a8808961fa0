#include "flare/rpc/internal/server/method.h"

#include <google/protobuf/descriptor.h>

#include <utility>

#include "flare/rpc/internal/call/call_metrics.h"
#include "flare/rpc/internal/server/admission/method_load.h"

namespace flare::internal {
namespace {

constinit const Method::Interceptors kNone;

}  // namespace

Method::Method(std::string_view name)
    : profile_(TaskProfile::Named(name)),
      interceptors_(&kNone),
      metrics_(CallMetrics::Of(CallMetrics::Side::kServer, name)) {}

Method::Method(const google::protobuf::MethodDescriptor& descriptor,
               const Interceptors& interceptors)
    : Method(descriptor.full_name()) {
  descriptor_ = &descriptor;
  interceptors_ = &interceptors;
  streams_ = descriptor.client_streaming() || descriptor.server_streaming();
}

Method::~Method() = default;

void Method::set_load(std::unique_ptr<MethodLoad> load) { load_ = std::move(load); }

}  // namespace flare::internal
