#include "flare/rpc/balancing/internal/balancers.h"

namespace flare::internal {
namespace {

class RoundRobin final : public LoadBalancer {
  size_t Pick(const Choice& choice) override { return choice.turn; }
};

}  // namespace

std::unique_ptr<LoadBalancer> NewRoundRobin() { return std::make_unique<RoundRobin>(); }

}  // namespace flare::internal
