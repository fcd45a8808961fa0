#include "flare/rpc/internal/call/error_details.h"

#include <fmt/core.h>
#include <google/protobuf/io/coded_stream.h>
#include <google/protobuf/wire_format_lite.h>

#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

namespace flare::internal {
namespace {

constexpr size_t kDetailOverheadBytes = 9;  // Three tags and three sizes.

// The size of the longest prefix that fits `room`, and lacks only repeats of the field that it ends
// with. It is a valid message too.
std::optional<size_t> SizeWithFewerItems(std::string_view message, size_t room) {
  google::protobuf::io::CodedInputStream input(reinterpret_cast<const uint8_t*>(message.data()),
                                               static_cast<int>(message.size()));
  std::optional<size_t> size;
  for (uint32_t tag = 0, previous = 0; (tag = input.ReadTag()) != 0; previous = tag) {
    if (!google::protobuf::internal::WireFormatLite::SkipField(&input, tag)) return std::nullopt;
    if (tag != previous) size.reset();
    if (const auto end = static_cast<size_t>(input.CurrentPosition()); end <= room) size = end;
  }
  return size;
}

}  // namespace

Status BoundDetails(const Status& failure, size_t limit) {
  const auto details = failure.details();
  std::vector<std::optional<size_t>> kept(details.size());  // So many of each one's bytes.
  size_t room = limit;
  size_t whole = 0;
  for (const bool may_cut : {false, true}) {
    for (size_t i = 0; i != details.size(); ++i) {
      const auto& [type_url, bytes] = details[i];
      const size_t fixed = type_url.size() + kDetailOverheadBytes;
      if (kept[i] || fixed > room) continue;
      if (may_cut) {
        kept[i] = SizeWithFewerItems(bytes, room - fixed);
      } else if (bytes.size() <= room - fixed) {
        kept[i] = bytes.size();
        ++whole;
      }
      if (const std::optional<size_t> size = kept[i]) room -= fixed + *size;
    }
  }
  if (whole == details.size()) return failure;
  Status bounded(failure.code(),
                 fmt::format("{} ({} of {} error details cut or left out: the limit is {} bytes)",
                             failure.message(), details.size() - whole, details.size(), limit));
  for (size_t i = 0; i != details.size(); ++i) {
    if (const std::optional<size_t> size = kept[i]) {
      bounded.AddDetail(Status::Detail{details[i].type_url, details[i].bytes.substr(0, *size)});
    }
  }
  return bounded;
}

}  // namespace flare::internal
