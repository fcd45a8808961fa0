#include "flare/rpc/balancing/load_balancer.h"

#include "flare/rpc/balancing/internal/balancers.h"
#include "flare/rpc/internal/registry.h"

namespace flare {
namespace internal {
namespace {

Registry<LoadBalancerFactory>& Balancers() {
  static auto& registry = *new Registry<LoadBalancerFactory>(
      "balancer", {{"p2c", NewTwoChoices}, {"rr", NewRoundRobin}, {"hash", NewConsistentHash}});
  return registry;
}

}  // namespace

Expected<std::unique_ptr<LoadBalancer>> NewLoadBalancer(std::string_view name) {
  const auto factory = Balancers().Find(name);
  if (!factory) return factory.error();
  if (auto balancer = (**factory)()) return balancer;
  return Status(rpc::STATUS_INVALID_CHANNEL, fmt::format("\"{}\" made no balancer", name));
}

}  // namespace internal

bool RegisterLoadBalancer(std::string_view name, LoadBalancerFactory factory) {
  return factory && internal::Balancers().Add(name, std::move(factory));
}

}  // namespace flare
