#include "flare/http/internal/body_meter.h"

#include <fmt/core.h>

#include <string_view>

#include "flare/base/internal/text.h"

namespace flare::internal {

std::optional<uint64_t> StatedLength(const HttpHeaders& headers) {
  return ParseDecimal<uint64_t>(headers.TryGet("Content-Length").value_or(""));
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
