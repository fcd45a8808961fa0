#include "flare/rpc/protocol/internal/binary_frame.h"

#include <fmt/core.h>

#include "flare/rpc/status_code.h"

namespace flare::internal {

Status BrokenFrame(std::string_view protocol, std::string_view fault) {
  return Status(rpc::STATUS_MALFORMED_DATA, fmt::format("a frame of {} {}", protocol, fault));
}

Status OversizedFrame(FrameSizes sizes, size_t max_frame_bytes) {
  const uint64_t size = sizes.meta + sizes.body;
  return Status(
      rpc::STATUS_MALFORMED_DATA,
      size > max_frame_bytes
          ? fmt::format("a frame of {} bytes exceeds the limit of {} (maximum_packet_size)", size,
                        max_frame_bytes)
          : fmt::format("a meta of {} bytes exceeds the limit of {}", sizes.meta, kMaxMetaBytes));
}

Status OversizedReply(FrameSizes sizes, size_t max_frame_bytes) {
  return Status(rpc::STATUS_RESOURCE_EXHAUSTED,
                fmt::format("a reply of {} bytes exceeds the limit of {} (max_reply_bytes)",
                            sizes.meta + sizes.body, max_frame_bytes));
}

}  // namespace flare::internal
