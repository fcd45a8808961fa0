// HTTP/2's frames (RFC 9113, sections 4 and 6).
#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>

namespace flare::internal {

inline constexpr std::string_view kHttp2Preface = "PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n";

// Those of section 7 that mean something here.
enum class Http2Error : uint32_t {
  kNone = 0,
  kProtocol = 1,
  kInternal = 2,
  kFlowControl = 3,
  kStreamClosed = 5,
  kFrameSize = 6,
  kRefusedStream = 7,
  kCancel = 8,
  kCompression = 9,
  kEnhanceYourCalm = 11,
  kInadequateSecurity = 12,
};

std::string_view NameOf(Http2Error error);

namespace h2 {

enum class Type : uint8_t {
  kData,
  kHeaders,
  kPriority,
  kReset,
  kSettings,
  kPushPromise,
  kPing,
  kGoAway,
  kWindowUpdate,
  kContinuation,
};

enum Flag : uint8_t {
  kEndStream = 1,
  kAck = 1,
  kEndHeaders = 4,
  kPadded = 8,
  kHasPriority = 32,
};

enum class Setting : uint16_t {
  kHeaderTableSize = 1,
  kEnablePush,
  kMaxConcurrentStreams,
  kInitialWindowSize,
  kMaxFrameSize,
  kMaxHeaderListSize,
  kNoRfc7540Priorities = 9,
};

inline constexpr uint32_t kMax31Bits = INT32_MAX;  // Of a window, and of a stream's id.
inline constexpr uint32_t kDefaultWindowBytes = 65535;
inline constexpr uint32_t kDefaultFrameBytes = 16384;
inline constexpr size_t kSettingBytes = 6;
inline constexpr size_t kPriorityBytes = 5;
inline constexpr size_t kPingBytes = 8;

template <size_t kBytes = 4>
uint32_t ReadNumber(const char* bytes) {
  uint32_t number = 0;
#pragma GCC unroll 4
  for (size_t i = 0; i != kBytes; ++i) number = number << 8 | static_cast<uint8_t>(bytes[i]);
  return number;
}

template <size_t kBytes = 4>
char* WriteNumber(uint32_t number, char* out) {
#pragma GCC unroll 4
  for (size_t i = kBytes; i != 0; --i) *out++ = static_cast<char>(number >> (8 * (i - 1)));
  return out;
}

// What each frame begins with.
struct Header {
  static constexpr size_t kBytes = 9;

  static Header Read(const char* bytes) {
    return {.length = ReadNumber<3>(bytes),
            .type = static_cast<Type>(bytes[3]),
            .flags = static_cast<uint8_t>(bytes[4]),
            .stream = ReadNumber(bytes + 5) & kMax31Bits};
  }

  char* Write(char* out) const {
    out = WriteNumber<3>(length, out);
    *out++ = static_cast<char>(type);
    *out++ = static_cast<char>(flags);
    return WriteNumber(stream, out);
  }

  uint32_t length;
  Type type;
  uint8_t flags;
  uint32_t stream;
};

}  // namespace h2
}  // namespace flare::internal
