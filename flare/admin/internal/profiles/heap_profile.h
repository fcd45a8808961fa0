#pragma once

#include "flare/base/expected.h"
#include "flare/fiber/internal/diagnosis/profile.h"

namespace flare::internal {

// Has jemalloc sample allocations while `window` is open, and returns those that are still not
// freed a second later: what calls leak or cache, without what they merely use. If the program
// samples all the time, it returns all live memory at once, in a profile of no length.
//
// Blocks a plain thread. One at a time. Where the allocator cannot do it, the status says what
// would.
Expected<Profile> TakeHeapProfile(const ProfileWindow& window);

// Keeps the calling thread's allocations out of heap profiles, for the rest of its life.
void HideFromHeapProfiles();

}  // namespace flare::internal
