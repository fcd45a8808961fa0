// How much memory a message will take, told from its bytes before any of it is allocated. Two bytes
// on the wire can be an object of hundreds.
#pragma once

#include <cstddef>

#include "flare/base/buffer.h"
#include "flare/base/status.h"
#include "flare/rpc/internal/call/message_encoding.h"

namespace flare::internal {

// A smaller message is seldom worth a second pass.
inline constexpr size_t kMinWeighedBytes = size_t{8} * 1024;

// For a message of the same type as `type`. It is mostly within a factor of two. It stops once it
// is over `limit`, and means nothing beyond the place where a parser would fail.
size_t EstimateParsedSize(const NoncontiguousBuffer& bytes, Encoding encoding,
                          const google::protobuf::Message& type, size_t limit);

// For a client: fails with STATUS_RESOURCE_EXHAUSTED if a reply would take over 16 times
// `max_reply_bytes`.
Status CheckParsedReply(const NoncontiguousBuffer& bytes, Encoding encoding,
                        const google::protobuf::Message& type, size_t max_reply_bytes);

}  // namespace flare::internal
