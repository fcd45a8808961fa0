#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>

#include "flare/base/status.h"
#include "flare/http/headers.h"

namespace flare::internal {

// The Content-Length among `headers`, if they have one that is a number.
std::optional<uint64_t> StatedLength(const HttpHeaders& headers);

// Holds a body that is written in pieces to the Content-Length that its head states, if any. With
// more or fewer bytes, the peer would mistake where the next message begins.
class BodyMeter {
 public:
  BodyMeter() = default;
  // `code` is that of its failures.
  BodyMeter(const HttpHeaders& headers, int code) : stated_(StatedLength(headers)), code_(code) {}

  // Before so many bytes are sent.
  Status Add(size_t bytes);
  // Before the body is ended.
  Status End() const;

 private:
  Status Mismatch() const;

  std::optional<uint64_t> stated_;
  uint64_t written_ = 0;
  int code_ = 0;
};

}  // namespace flare::internal
