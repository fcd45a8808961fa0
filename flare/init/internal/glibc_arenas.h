#pragma once

namespace flare::internal {

// Where address space is limited, lets glibc's arenas take only an eighth of it. It reserves 64 MiB
// for each thread that allocates, so a few spare workers would leave nothing for stacks. A number
// that the environment gives is kept. Call it before starting threads.
void FitArenasIntoAddressSpace();

}  // namespace flare::internal
