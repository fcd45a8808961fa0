// The only place that knows the --flare_* flags. They are read into option structs.
#pragma once

#include <string_view>

#include "flare/init.h"
#include "flare/rpc/internal/client/channel.h"
#include "flare/rpc/server.h"

namespace flare::internal {

// Before the command line is parsed: sets what FLARE_OVERRIDE_FLAG asked for.
void ApplyFlagOverrides();

// For Start. Changes only the options whose flags were set.
void ReadFlags(Runtime::Options* runtime, ClientDefaults* client);

// Whether that has been called. A program that makes its own Runtime has no flags, and there the
// other two do nothing.
bool UnderStart();
void ReadServerFlags(Server::Options* server);
std::string_view MethodLimitsFlag();

}  // namespace flare::internal
