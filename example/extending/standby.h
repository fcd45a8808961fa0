#pragma once

#include <cstddef>
#include <utility>

#include "flare/rpc/balancing/load_balancer.h"

namespace example {

// Sends every call to one server while that is in service, and otherwise to the rest in turn.
class Standby final : public flare::LoadBalancer {
 public:
  explicit Standby(flare::Endpoint primary) : primary_(std::move(primary)) {}

  size_t Pick(const Choice& choice) override {
    for (size_t i = 0; i != choice.candidates.size(); ++i) {
      if (choice.candidates[i]->address == primary_) return i;
    }
    return choice.turn;  // It is taken modulo the number of candidates.
  }

 private:
  const flare::Endpoint primary_;
};

}  // namespace example
