// Where transparent huge pages are set to `always`, the first touch of an aligned 2 MiB takes all
// of it. Memory of which each thread uses a few pages must then be marked, or it costs megabytes.

#pragma once

namespace flare::internal {

// As the setting was when this was first called.
bool HugePagesAreAlwaysOn();

// Before Linux 6.7, a thread whose stack ends on such a boundary is born with a huge page. This
// gives back what the calling thread does not use of it. The thread must come from pthread_create,
// and its stack must have a guard. It does not allocate.
void KeepStackOnSmallPages();

}  // namespace flare::internal
