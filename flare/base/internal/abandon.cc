#include "flare/base/internal/abandon.h"

#include <atomic>
#include <utility>

namespace flare::internal {

void Abandon(std::shared_ptr<void> object) {
  struct Kept {
    std::shared_ptr<void> object;
    Kept* earlier;
  };
  [[gnu::used]] static constinit std::atomic<Kept*> latest{nullptr};
  auto* kept = new Kept{std::move(object), nullptr};
  kept->earlier = latest.exchange(kept);
}

}  // namespace flare::internal
