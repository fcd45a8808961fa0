#pragma once

#include <memory>
#include <string_view>

#include "flare/base/expected.h"
#include "flare/rpc/balancing/load_balancer.h"

namespace flare::internal {

// One that is built in, or registered.
Expected<std::unique_ptr<LoadBalancer>> NewLoadBalancer(std::string_view name);

std::unique_ptr<LoadBalancer> NewRoundRobin();
std::unique_ptr<LoadBalancer> NewConsistentHash();
std::unique_ptr<LoadBalancer> NewTwoChoices();

}  // namespace flare::internal
