// Moves bytes into a buffer that may keep them for long.
//
// A slice keeps its whole block alive, so a peer that sends small pieces could pin far more memory
// than it is charged for. These functions copy such pieces, and share the rest.
#pragma once

#include <cstddef>
#include <utility>

#include "flare/base/buffer.h"

namespace flare::internal {

// Below 2 KiB, a copy also costs less than one more entry in a write.
constexpr bool IsWorthSharing(size_t bytes, size_t block_bytes) {
  return bytes >= 2048 && bytes >= block_bytes / 16;
}

// Takes the first `bytes` of `from`, which must have that many.
void MoveCompactly(NoncontiguousBuffer& from, size_t bytes, NoncontiguousBuffer* to);

// Takes all of `piece`. The first piece of a buffer is never copied, as it is often the only one.
inline void AppendCompactly(NoncontiguousBuffer piece, NoncontiguousBuffer* to) {
  to->Empty() ? void(*to = std::move(piece)) : MoveCompactly(piece, piece.ByteSize(), to);
}

}  // namespace flare::internal
