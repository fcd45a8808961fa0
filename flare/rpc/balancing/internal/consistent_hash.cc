// Rendezvous hashing: a key goes to the server whose hash with it is highest. So a server that
// comes or goes moves only its own keys, to or from all the others evenly, and a retry goes where
// the key would if its server were gone. Unlike a ring it is even without a table to build for each
// group, at the price of two multiplications for each server.
#include "flare/base/internal/hash.h"
#include "flare/rpc/balancing/internal/balancers.h"

namespace flare::internal {
namespace {

class ConsistentHash final : public LoadBalancer {
  size_t Pick(const Choice& choice) override {
    if (!choice.key) return choice.turn;
    size_t best = 0;
    uint64_t best_score = 0;
    for (size_t i = 0; i < choice.candidates.size(); ++i) {
      const uint64_t score = MixBits(*choice.key ^ choice.candidates[i]->address_hash);
      if (score > best_score) {
        best = i;
        best_score = score;
      }
    }
    return best;
  }
};

}  // namespace

std::unique_ptr<LoadBalancer> NewConsistentHash() { return std::make_unique<ConsistentHash>(); }

}  // namespace flare::internal
