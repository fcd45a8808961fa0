// Just enough of protobuf, flare:// and HTTP for the floor and the driver. They do not use the
// library's codecs, so that a change to those cannot move the mark that it is measured against.
#pragma once

#include <strings.h>

#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <optional>
#include <string>
#include <string_view>

#include "tools/bench/programs/loopback.h"

namespace flare::bench {

inline constexpr uint32_t kFlareMagic = 'F' << 24 | 'R' << 16 | 'P' << 8 | 'C';

struct FlareHeader {
  uint32_t magic, meta_size, message_size, attachment_size;
  size_t FrameSize() const {
    return sizeof(*this) + size_t{meta_size} + message_size + attachment_size;
  }
};

inline void PutVarint(std::string& out, uint64_t value) {
  for (; value > 127; value >>= 7) out += static_cast<char>(value | 128);
  out += static_cast<char>(value);
}

inline void PutNumber(std::string& out, int field, uint64_t value) {
  PutVarint(out, field << 3);
  PutVarint(out, value);
}

inline void PutBytes(std::string& out, int field, std::string_view bytes) {
  PutVarint(out, field << 3 | 2);
  PutVarint(out, bytes.size());
  out += bytes;
}

inline uint64_t TakeVarint(std::string_view& in) {
  uint64_t value = 0;
  for (int shift = 0; !in.empty() && shift < 64; shift += 7) {
    const uint8_t byte = in.front();
    in.remove_prefix(1);
    value |= uint64_t{byte & 127u} << shift;
    if (byte < 128) return value;
  }
  Die("bad varint");
}

struct Field {
  uint64_t number = 0;
  std::string_view bytes;
};

// An absent field reads as zero and empty, as in protobuf.
inline Field FindField(std::string_view message, uint64_t wanted) {
  while (!message.empty()) {
    const uint64_t tag = TakeVarint(message);
    Field field{TakeVarint(message), {}};
    if ((tag & 7) == 2) {
      field.bytes = message.substr(0, field.number);
      message.remove_prefix(field.bytes.size());
    }
    if (tag >> 3 == wanted) return field;
  }
  return {};
}

// `name` ends with its colon.
inline std::optional<uint64_t> NumericHeader(std::string_view head, std::string_view name) {
  for (size_t at = head.find('\n'); at != head.npos; at = head.find('\n', at + 1)) {
    const char* line = head.data() + at + 1;
    if (head.size() - at > name.size() && strncasecmp(line, name.data(), name.size()) == 0) {
      return strtoull(line + name.size(), nullptr, 10);
    }
  }
  return std::nullopt;
}

}  // namespace flare::bench
