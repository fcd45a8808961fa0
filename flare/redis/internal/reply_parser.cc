#include "flare/redis/internal/reply_parser.h"

#include <fmt/core.h>
#include <hiredis/read.h>

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string_view>

#include "flare/base/internal/thread_local.h"
#include "flare/rpc/status_code.h"

namespace flare::internal::resp {
namespace {

using redis::Reply;

// What hiredis 0.14 can read. Later ones have no limit, but a Reply's destructor recurses.
constexpr int kMaxDepth = 8;
// A reader keeps its buffer, so one that has read more than this is not kept.
constexpr size_t kMaxKeptBytes = size_t{64} * 1024;

Reply* Begin(const redisReadTask* task, Reply::Type type) {
  Reply* const reply = task->parent ? &static_cast<Reply*>(task->parent->obj)->elements[task->idx]
                                    : static_cast<Reply*>(task->privdata);
  reply->type = type;
  return reply;
}

int DepthOf(const redisReadTask* task) { return task ? 1 + DepthOf(task->parent) : 0; }

// They build in place, so hiredis has nothing to free. Its releases differ in the type of a length.
redisReplyObjectFunctions MakeBuilders() {
  redisReplyObjectFunctions builders{};
  builders.createNil = [](const redisReadTask* task) -> void* {
    return Begin(task, Reply::Type::kNil);
  };
  builders.createInteger = [](const redisReadTask* task, auto value) -> void* {
    Reply* const reply = Begin(task, Reply::Type::kInteger);
    reply->integer = value;
    return reply;
  };
  builders.createString = [](const redisReadTask* task, auto* bytes, size_t size) -> void* {
    const bool is_error = task->type == REDIS_REPLY_ERROR;
    Reply* const reply = Begin(task, is_error ? Reply::Type::kError : Reply::Type::kString);
    reply->text.assign(bytes, size);
    return reply;
  };
  builders.createArray = [](const redisReadTask* task, auto length) -> void* {
    if (DepthOf(task) > kMaxDepth) return nullptr;
    Reply* const reply = Begin(task, Reply::Type::kArray);
    reply->elements.resize(length);
    return reply;
  };
  return builders;
}

struct FreeReader {
  void operator()(redisReader* reader) const { redisReaderFree(reader); }
};
using ReaderPtr = std::unique_ptr<redisReader, FreeReader>;

// Holds null only if memory is short.
FLARE_INTERNAL_OPAQUE ReaderPtr& ThisThreadsReader() {
  static redisReplyObjectFunctions builders = MakeBuilders();
  thread_local ReaderPtr reader;
  if (!reader) reader.reset(redisReaderCreateWithFunctions(&builders));
  return reader;
}

// True only if nothing is left in `reader` that the next caller could take for its own.
bool Read(redisReader& reader, const NoncontiguousBuffer& group, std::span<Reply> replies) {
  for (const std::string_view slice : group) {
    if (redisReaderFeed(&reader, slice.data(), slice.size()) != REDIS_OK) return false;
    while (!replies.empty()) {
      reader.privdata = replies.data();
      void* whole = nullptr;
      if (redisReaderGetReply(&reader, &whole) != REDIS_OK) return false;
      if (!whole) break;
      replies = replies.subspan(1);
    }
  }
  return replies.empty() && reader.pos == reader.len;
}

}  // namespace

Status ParseReplies(const NoncontiguousBuffer& group, std::span<Reply> replies) {
  ReaderPtr& reader = ThisThreadsReader();
  const bool read = reader && Read(*reader, group, replies);
  if (!read || group.ByteSize() > kMaxKeptBytes) reader.reset();
  if (read) return {};
  return Status(rpc::STATUS_PARSE_RESPONSE,
                fmt::format("the reply has arrays more than {} deep, or is malformed", kMaxDepth));
}

}  // namespace flare::internal::resp
