#pragma once

#include <memory>

namespace flare::internal {

// Keeps `object` for ever, where a leak checker can see that. Takes no lock.
void Abandon(std::shared_ptr<void> object);

}  // namespace flare::internal
