#pragma once

#include <atomic>
#include <memory>
#include <utility>

namespace flare::internal {

// Keeps `object` for ever, where a leak checker can see that. Takes no lock.
inline void Abandon(std::shared_ptr<void> object) {
  struct Kept {
    std::shared_ptr<void> object;
    Kept* earlier;
  };
  [[gnu::used]] static constinit std::atomic<Kept*> latest{nullptr};
  auto* kept = new Kept{std::move(object), nullptr};
  kept->earlier = latest.exchange(kept);
}

}  // namespace flare::internal
