// Functions that the linker puts in place of some of flare's, so that flare itself has nothing in
// it for the tracer. CMakeLists.txt defines their symbols. One that has changed fails the link.
#include <gflags/gflags.h>

#include <utility>
#include <vector>

#include "flare/rpc/internal/call/call_metrics.h"
#include "flare/rpc/internal/server/admission/method_load.h"
#include "flare/rpc/internal/server/recent_calls.h"
#include "tools/bench/sharing_tracer/tracer.h"

DEFINE_bool(steal, true, "Let groups take each other's work, as they do in any other program.");

// Declares `Real<name>`, and begins the definition of what is called in its place.
#define STAND_IN(symbol, Result, name, ...)                \
  Result Real##name(__VA_ARGS__) asm("__real_" symbol);    \
  Result StandIn##name(__VA_ARGS__) asm("__wrap_" symbol); \
  Result StandIn##name(__VA_ARGS__)

namespace flare::internal {

class Group;

STAND_IN(ADD_NEIGHBOUR, void, AddNeighbour, Group* group, Group* other) {
  if (FLAGS_steal) RealAddNeighbour(group, other);
}

// 20 times a second.
STAND_IN(REVIEW, void, Review, MethodLoad* load, SteadyTime now, Seconds timeout,
         const Quota& calls, const Quota& bytes) {
  const bench::PeriodicWork periodic;
  RealReview(load, now, timeout, calls, bytes);
}

// It keeps 100 slow calls a second at most.
STAND_IN(NOTE_RECENT_CALL, void, NoteRecentCall, RecentCall call) {
  const bench::PeriodicWork periodic;
  RealNoteRecentCall(std::move(call));
}

// These two are for the status page's history, once a second.
STAND_IN(READ_ALL, std::vector<CallMetrics::Totals>, ReadAll, CallMetrics::Side side) {
  const bench::PeriodicWork periodic;
  return RealReadAll(side);
}

STAND_IN(TAKE_LONGEST, Duration, TakeLongest, CallMetrics* metrics) {
  const bench::PeriodicWork periodic;
  return RealTakeLongest(metrics);
}

}  // namespace flare::internal
