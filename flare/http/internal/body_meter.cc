#include "flare/http/internal/body_meter.h"

#include <fmt/core.h>

#include <charconv>
#include <string_view>

namespace flare::internal {

std::optional<uint64_t> StatedLength(const HttpHeaders& headers) {
  const std::string_view text = headers.TryGet("Content-Length").value_or("");
  uint64_t length = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), length);
  if (error != std::errc() || end != text.data() + text.size()) return std::nullopt;
  return length;
}

Status BodyMeter::Add(size_t bytes) {
  written_ += bytes;
  return stated_ && written_ > *stated_ ? Mismatch() : Status();
}

Status BodyMeter::End() const { return stated_ && written_ != *stated_ ? Mismatch() : Status(); }

Status BodyMeter::Mismatch() const {
  return Status(code_, fmt::format("{} bytes were written to a body whose Content-Length is {}",
                                   written_, stated_.value_or(0)));
}

}  // namespace flare::internal
