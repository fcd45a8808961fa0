#include "flare/admin/internal/builtin_pages.h"

#include "flare/admin/internal/grpc_health.h"
#include "flare/admin/internal/grpc_reflection.h"
#include "flare/admin/internal/metrics_page.h"
#include "flare/admin/internal/probes.h"
#include "flare/admin/internal/status_page.h"
#include "flare/rpc/internal/server/server_core.h"

namespace flare::internal {

void AddBuiltinPages(ServerCore& served, ServerCore& host) {
  host.AddBuiltinPage("/healthz", NewLivenessProbe());
  host.AddBuiltinPage("/readyz", NewReadinessProbe(served));
  host.AddBuiltinPage("/metrics", NewMetricsPage(served));
  AddStatusPage(served, host);
  if (&served != &host || !host.Speaks("grpc")) return;
  AddGrpcHealth(host);
  AddGrpcReflection(host);
}

}  // namespace flare::internal
