#pragma once

#include <array>
#include <cstdint>

#include "flare/base/buffer.h"

namespace flare::internal {

// Decodes a body of base64 as it arrives. Its sender pads whenever it flushes, so any group of four
// characters may end in padding.
class Base64Body {
 public:
  // Replaces the next piece of text by the bytes that it completes. False if it is not base64.
  bool Decode(NoncontiguousBuffer* piece);

 private:
  std::array<char, 3> held_ = {};  // The beginning of a group.
  uint8_t held_count_ = 0;
};

}  // namespace flare::internal
