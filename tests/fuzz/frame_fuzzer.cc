// The frames of flare:// and baidu-std://. Any split of a stream gives the same frames, and a meta
// that is written again reads the same.

#include <memory>
#include <string>
#include <tuple>
#include <utility>

#include "flare/base/logging.h"
#include "flare/rpc/protocol/internal/baidu/frame.h"
#include "flare/rpc/protocol/internal/flare/frame.h"
#include "tests/fuzz/fuzzer.h"

namespace flare::test {
namespace {

using internal::BaiduMeta;
using internal::FlareMeta;

constexpr size_t kMaxFrameBytes = size_t{1} << 20;

// A peer may send both a request's fields and a response's. Only those of its kind are written.
bool IsSame(const FlareMeta& a, const FlareMeta& b) {
  const auto common = [](const FlareMeta& m) {
    return std::tie(m.kind, m.id, m.method_type, m.flags, m.compression, m.extensions, m.go_away,
                    m.cancel);
  };
  const auto request = [](const FlareMeta& m) {
    return std::tie(m.method, m.timeout_ms, m.metadata);
  };
  const auto response = [](const FlareMeta& m) {
    return std::tie(m.status, m.description, m.never_started);
  };
  return common(a) == common(b) &&
         (a.kind != FlareMeta::Kind::kRequest || request(a) == request(b)) &&
         (a.kind != FlareMeta::Kind::kResponse || response(a) == response(b));
}

bool IsSame(const BaiduMeta& a, const BaiduMeta& b) {
  const auto common = [](const BaiduMeta& m) { return std::tie(m.kind, m.id, m.compression); };
  const auto request = [](const BaiduMeta& m) {
    return std::tie(m.service, m.method, m.timeout_ms);
  };
  const auto response = [](const BaiduMeta& m) {
    return std::tie(m.error_code, m.error_text, m.flare_status, m.never_started);
  };
  return common(a) == common(b) &&
         (a.kind != BaiduMeta::Kind::kRequest || request(a) == request(b)) &&
         (a.kind != BaiduMeta::Kind::kResponse || response(a) == response(b));
}

// Returns the head that `meta` makes.
template <class Head, class Reader>
std::string CheckRoundTrip(const auto& meta) {
  std::string head(Head(meta, 0, 0).bytes());
  NoncontiguousBuffer bytes = CreateBufferSlow(head);
  Reader reader(bytes, kMaxFrameBytes);
  FLARE_CHECK(reader.Next(), "{}", reader.error().message());
  FLARE_CHECK(IsSame(reader.meta(), meta));
  return head;
}

// The parts of each frame, and then the error, if any.
template <class Head, class Reader>
std::vector<std::string> Read(const Pieces& pieces) {
  std::vector<std::string> parts;
  NoncontiguousBuffer input;
  for (const NoncontiguousBuffer& piece : pieces) {
    input.Append(piece);
    Reader reader(input, kMaxFrameBytes);
    while (reader.Next()) {
      parts.push_back(CheckRoundTrip<Head, Reader>(reader.meta()));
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

// Requests have the same entries. Null if it is malformed.
std::unique_ptr<internal::ResponseMetadata> ReadMetadata(std::string_view bytes) {
  auto metadata = std::make_unique<internal::ResponseMetadata>();
  Status failure(1);
  const Status read =
      internal::ReadResponseMetadata(internal::kFlareMetadataEntry, bytes, &metadata, &failure);
  FLARE_CHECK(failure.code() == 1);
  return read.ok() ? std::move(metadata) : nullptr;
}

void CheckMetadata(std::string_view input) {
  const auto metadata = ReadMetadata(input);
  if (!metadata) return;
  const std::string written = internal::WriteFlareMetadata(metadata->headers);
  const auto again = ReadMetadata(written);
  FLARE_CHECK(again && internal::WriteFlareMetadata(again->headers) == written);
}

}  // namespace

void Fuzz(std::string_view input) {
  const Pieces pieces = Split(input);
  for (const auto read : {Read<internal::FlareHead, internal::FlareFrameReader>,
                          Read<internal::BaiduHead, internal::BaiduFrameReader>}) {
    FLARE_CHECK(read(Whole(input)) == read(pieces));
  }
  CheckMetadata(input);
}

}  // namespace flare::test
