#pragma once

#include <string_view>

#include "flare/base/status.h"

namespace flare::internal::resp {

// For an error that Redis has answered with. Its `text` may quote keys, values or a password, and a
// Status ends up in logs, spans and replies. So the message takes nothing from it: it has the known
// phrase that `text` begins with, if there is one.
Status StatusOfError(std::string_view text);

}  // namespace flare::internal::resp
