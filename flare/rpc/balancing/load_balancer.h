#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string_view>

#include "flare/base/endpoint.h"

namespace flare {

// Picks the server for each attempt at a call. "p2c", "rr" and "hash" are built in.
//
// A channel makes one for each scheduling group, so that groups share nothing, and the figures that
// it sees are its group's. The channel does the measuring, ejecting and retrying. A
// channel to one fixed address asks no balancer. docs/reference/extending.md has an example.
class LoadBalancer {
 public:
  struct Candidate {
    Endpoint address;
    uint64_t address_hash = 0;  // The same in every process.
    // A failure never looks like speed. In both figures, a call that fails lasts at least as long
    // as those that succeed on this channel.
    uint32_t calls_in_flight = 0;
    // A moving average. 0 until a call has ended.
    std::chrono::nanoseconds latency{0};
    uint64_t last_turn = 0;  // When it was last picked.
  };

  struct Choice {
    // Never empty, and not in the naming's order. It leaves out the servers that are ejected, or
    // that this call has tried, while there are others. The pointers last until Pick returns.
    std::span<const Candidate* const> candidates;
    // One more for each choice, from a random start. Returning it takes the candidates in turn.
    uint64_t turn = 0;
    // A hash of what RpcClientController::SetBalancingKey was given.
    std::optional<uint64_t> key;
  };

  virtual ~LoadBalancer() = default;

  // Returns an index into the candidates, which is taken modulo their number. It runs under the
  // group's lock: never twice at once, and it must be quick and neither wait nor throw.
  virtual size_t Pick(const Choice& choice) = 0;
};

// Several threads may call it at once.
using LoadBalancerFactory = std::function<std::unique_ptr<LoadBalancer>()>;

// Lets the second half of RpcChannel::Options::override_nslb say `name`. False if the name is
// taken, is empty or has a '+'. Thread-safe, and needs no runtime.
bool RegisterLoadBalancer(std::string_view name, LoadBalancerFactory factory);

}  // namespace flare
