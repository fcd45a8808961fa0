#include "flare/rpc/internal/method.h"

#include <memory>

#include "flare/fiber/internal/sched/scheduler.h"
#include "flare/rpc/internal/call_metrics.h"

namespace flare::internal {

Method::Method(std::string_view name, bool streams)
    : profile_(TaskProfile::Named(name)),
      streams_(streams),
      metrics_(CallMetrics::Of(CallMetrics::Side::kServer, name)) {}

Method::~Method() { delete load_.load(); }

MethodLoad& Method::MakeLoad() const {
  auto made = std::make_unique<MethodLoad>(limits_, Scheduler::Get().group_count());
  MethodLoad* earlier = nullptr;
  return load_.compare_exchange_strong(earlier, made.get()) ? *made.release() : *earlier;
}

}  // namespace flare::internal
