#include "flare/rpc/internal/server/method.h"

#include <utility>

#include "flare/rpc/internal/call/call_metrics.h"
#include "flare/rpc/internal/server/admission/method_load.h"

namespace flare::internal {

Method::Method(std::string_view name, bool streams)
    : profile_(TaskProfile::Named(name)),
      streams_(streams),
      metrics_(CallMetrics::Of(CallMetrics::Side::kServer, name)) {}

Method::~Method() = default;

void Method::set_limits(const MethodLimits& limits) {
  limits_ = limits;
  profile_ = TaskProfile::Named(name(), /*essential=*/limits.exempt);
}

void Method::set_load(std::unique_ptr<MethodLoad> load) { load_ = std::move(load); }

}  // namespace flare::internal
