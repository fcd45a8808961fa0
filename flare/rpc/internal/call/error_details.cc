#include "flare/rpc/internal/call/error_details.h"

#include <fmt/core.h>

#include <vector>

namespace flare::internal {
namespace {

constexpr size_t kDetailOverheadBytes = 9;  // Three tags and three sizes.

}  // namespace

Status BoundDetails(const Status& failure) {
  std::vector<const Status::Detail*> kept;
  size_t room = kMaxDetailBytes;
  for (const Status::Detail& detail : failure.details()) {
    const size_t bytes = detail.type_url.size() + detail.bytes.size() + kDetailOverheadBytes;
    if (bytes > room) continue;
    room -= bytes;
    kept.push_back(&detail);
  }
  const size_t all = failure.details().size();
  if (kept.size() == all) return failure;
  Status bounded(failure.code(),
                 fmt::format("{} ({} of {} error details left out: the limit is {} bytes)",
                             failure.message(), all - kept.size(), all, kMaxDetailBytes));
  for (const Status::Detail* detail : kept) bounded.AddDetail(*detail);
  return bounded;
}

}  // namespace flare::internal
