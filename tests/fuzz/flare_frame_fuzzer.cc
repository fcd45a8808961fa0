// Any split of a stream gives the same frames, and a frame that is written again reads the same.

#include <string>
#include <tuple>

#include "flare/base/logging.h"
#include "flare/rpc/protocol/internal/flare_frame.h"
#include "tests/fuzz/fuzzer.h"

namespace flare::test {
namespace {

using internal::FlareMeta;

constexpr size_t kMaxFrameBytes = size_t{1} << 20;

// The fields that a frame of its kind carries.
auto FieldsOf(FlareMeta meta) {
  if (meta.kind != FlareMeta::Kind::kRequest)
    std::tie(meta.method, meta.timeout_ms) = std::pair("", 0);
  if (meta.kind != FlareMeta::Kind::kResponse)
    std::tie(meta.status, meta.description) = std::pair(0, "");
  return std::tuple(meta.kind, meta.id, meta.method_type, meta.flags, meta.compression,
                    meta.extensions, std::string(meta.method), meta.timeout_ms, meta.status,
                    std::string(meta.description));
}

void CheckRoundTrip(const FlareMeta& meta) {
  NoncontiguousBuffer bytes = CreateBufferSlow(internal::FlareHead(meta, 0, 0).bytes());
  internal::FlareFrameReader reader(bytes, kMaxFrameBytes);
  FLARE_CHECK(reader.Next(), "{}", reader.error().message());
  FLARE_CHECK(FieldsOf(reader.meta()) == FieldsOf(meta));
}

// The parts of each frame, and then the error, if any.
std::vector<std::string> Read(const Pieces& pieces) {
  std::vector<std::string> parts;
  NoncontiguousBuffer input;
  for (const NoncontiguousBuffer& piece : pieces) {
    input.Append(piece);
    internal::FlareFrameReader reader(input, kMaxFrameBytes);
    while (reader.Next()) {
      CheckRoundTrip(reader.meta());
      parts.emplace_back(internal::FlareHead(reader.meta(), 0, 0).bytes());
      NoncontiguousBuffer message;
      NoncontiguousBuffer attachment;
      reader.Take(&message, &attachment);
      parts.push_back(FlattenSlow(message));
      parts.push_back(FlattenSlow(attachment));
    }
    if (!reader.error().ok()) {
      parts.emplace_back(reader.error().message());
      break;
    }
  }
  return parts;
}

}  // namespace

void Fuzz(std::string_view input) { FLARE_CHECK(Read(Whole(input)) == Read(Split(input))); }

}  // namespace flare::test
