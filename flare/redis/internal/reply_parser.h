#pragma once

#include <span>

#include "flare/base/buffer.h"
#include "flare/base/status.h"
#include "flare/redis/reply.h"

namespace flare::internal::resp {

// Fills `replies`, which are as new, with hiredis's reader. `group` must come from a ReplyFramer
// that expected so many, as that is what bounds the memory. Never waits.
Status ParseReplies(const NoncontiguousBuffer& group, std::span<redis::Reply> replies);

}  // namespace flare::internal::resp
