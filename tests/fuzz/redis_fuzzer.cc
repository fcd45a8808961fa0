// The input is what Redis would answer a command, a pipeline and a transaction with, over and over.
// However it is cut into pieces, the same replies must come of it.

#include <fmt/core.h>

#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "flare/base/logging.h"
#include "flare/redis/internal/reply_framer.h"
#include "flare/redis/internal/request.h"
#include "tests/fuzz/fuzzer.h"

namespace flare::test {
namespace {

using internal::resp::ReplyFramer;
using internal::resp::Request;
using internal::resp::Shape;
using redis::Reply;

constexpr size_t kMaxReplyBytes = 2048;

// Also adds up the memory that it takes.
std::string Describe(const Reply& reply, size_t* bytes) {
  *bytes += sizeof(Reply) + reply.text.size();
  std::string text =
      fmt::format("({} {} {} {} {}", static_cast<int>(reply.type), reply.integer, reply.text,
                  reply.As<double>().has_value(),
                  reply.As<std::map<std::string, std::optional<int64_t>>>().has_value());
  for (const Reply& element : reply.elements) text += Describe(element, bytes);
  return text + ")";
}

std::string Read(const Request& request, size_t commands, const NoncontiguousBuffer& group) {
  std::vector<Reply> replies(commands);
  const Status status = request.Read(group, replies);
  if (!status.ok()) return status.ToString();
  std::string text;
  size_t bytes = 0;
  for (const Reply& reply : replies) text += Describe(reply, &bytes);
  FLARE_CHECK(bytes <= kMaxReplyBytes);
  return text;
}

std::vector<std::string> Outcomes(Shape shape, Pieces pieces) {
  const std::vector<redis::Command> commands(shape == Shape::kCommand ? 1 : 2, {"GET", "key"});
  const Request request(shape, commands, {}, {});
  ReplyFramer framer;
  std::vector<std::string> outcomes;
  for (NoncontiguousBuffer& input : pieces) {
    while (!input.Empty()) {
      if (framer.idle()) framer.Expect(request.reply_count(), kMaxReplyBytes);
      NoncontiguousBuffer group;
      const ReplyFramer::Result result = framer.Cut(input, &group);
      if (result == ReplyFramer::Result::kMalformed) return outcomes;
      if (result == ReplyFramer::Result::kNeedMore) continue;
      const bool whole = result == ReplyFramer::Result::kWhole;
      outcomes.push_back(whole ? Read(request, commands.size(), group) : "too large");
    }
  }
  return outcomes;
}

}  // namespace

void Fuzz(std::string_view input) {
  for (const Shape shape : {Shape::kCommand, Shape::kPipeline, Shape::kTransaction}) {
    FLARE_CHECK(Outcomes(shape, Whole(input)) == Outcomes(shape, Split(input)));
  }
}

}  // namespace flare::test
