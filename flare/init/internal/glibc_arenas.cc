#include "flare/init/internal/glibc_arenas.h"

#include <malloc.h>
#include <sys/sysinfo.h>

#include <algorithm>
#include <cstddef>
#include <cstdlib>
#include <cstring>
#include <optional>

#include "flare/fiber/internal/placement/address_space.h"

namespace flare::internal {

// NOLINTBEGIN(concurrency-mt-unsafe): before threads.
void FitArenasIntoAddressSpace() {
  constexpr size_t kArenaBytes = size_t{64} << 20;
  constexpr size_t kUsualArenasPerCpu = 8;
  const std::optional<AddressSpace> space = ReadAddressSpace();
  const char* const tunables = getenv("GLIBC_TUNABLES");
  if (!space || getenv("MALLOC_ARENA_MAX") || (tunables && strstr(tunables, "arena_max"))) return;
  const size_t arenas = std::max<size_t>(space->bytes_left / 8 / kArenaBytes, 1);
  if (arenas < kUsualArenasPerCpu * get_nprocs()) mallopt(M_ARENA_MAX, static_cast<int>(arenas));
}
// NOLINTEND(concurrency-mt-unsafe)

}  // namespace flare::internal
