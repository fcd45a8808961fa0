// The only place that knows the --flare_* flags. They are read once, into option structs.
#pragma once

#include "flare/init.h"
#include "flare/rpc/internal/defaults.h"

namespace flare::internal {

// Before the command line is parsed: sets what FLARE_OVERRIDE_FLAG asked for.
void ApplyFlagOverrides();

// Changes only the options whose flags were set.
void ReadFlags(Runtime::Options* runtime, RpcDefaults* rpc);

}  // namespace flare::internal
