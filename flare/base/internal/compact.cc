#include "flare/base/internal/compact.h"

#include <string_view>

namespace flare::internal {

void MoveCompactly(NoncontiguousBuffer& from, size_t bytes, NoncontiguousBuffer* to) {
  while (bytes != 0) {
    const std::string_view part = from.FirstContiguous().substr(0, bytes);
    if (IsWorthSharing(part.size(), from.begin()->block->capacity())) {
      to->Append(from.Cut(part.size()));
    } else {
      to->Append(part);
      from.Skip(part.size());
    }
    bytes -= part.size();
  }
}

}  // namespace flare::internal
