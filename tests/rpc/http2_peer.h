// HTTP/2 by hand, over a RawPeer.
#pragma once

#include <gtest/gtest.h>

#include <cstdint>
#include <string>
#include <string_view>
#include <utility>

#include "tests/support/raw_peer.h"

namespace flare::test::h2 {

enum Type : uint8_t { kData, kHeaders, kReset = 3, kSettings, kPing = 6, kGoAway, kWindow };
inline constexpr Type kNoFrame{255};
enum Flag : uint8_t { kEndStream = 1, kAck = 1, kEndHeaders = 4 };
enum Setting : uint8_t { kMaxStreams = 3, kInitialWindow = 4, kMaxFrame = 5 };
inline constexpr uint32_t kRefusedStream = 7;
inline constexpr std::string_view kPreface = "PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n";

inline std::string BigEndian(uint64_t number, int bytes) {
  std::string text;
  while (bytes-- != 0) text += static_cast<char>(number >> (8 * bytes));
  return text;
}

inline std::string Frame(Type type, uint8_t flags, uint32_t stream, const std::string& body = "") {
  return BigEndian(body.size(), 3) + BigEndian(type, 1) + BigEndian(flags, 1) +
         BigEndian(stream, 4) + body;
}

inline std::string Settings(Setting name, uint32_t value) {
  return Frame(kSettings, 0, 0, BigEndian(name, 2) + BigEndian(value, 4));
}

// An HPACK literal, for names and values of under 127 bytes.
inline std::string Field(const std::string& name, const std::string& value) {
  return BigEndian(name.size(), 2) + name + BigEndian(value.size(), 1) + value;
}

class Http2Peer : public RawPeer {
 public:
  struct Received {
    Type type = kNoFrame;
    uint8_t flags = 0;
    uint8_t stream = 0;  // Its low byte.
    std::string body;
  };

  static Http2Peer Client(const Endpoint& server, uint32_t window_bytes = 65535) {
    Http2Peer peer(ConnectTo(server));
    peer.Send(std::string(kPreface) + Settings(kInitialWindow, window_bytes));
    return peer;
  }

  // Returns once the client has sent a request, and knows the limit.
  static Http2Peer Server(RawListener& listener, uint32_t max_streams) {
    Http2Peer peer(listener.Accept());
    EXPECT_EQ(peer.Read(kPreface.size()), kPreface);
    EXPECT_EQ(peer.Await(kHeaders).type, kHeaders);
    peer.Send(Settings(kMaxStreams, max_streams)).Send(Frame(kSettings, kAck, 0));
    EXPECT_TRUE(peer.Ping());
    return peer;
  }

  // kNoFrame at the end of the connection.
  Received Next() {
    const std::string header = Read(9);
    if (header.size() != 9) return {};
    const auto byte = [&](size_t at) { return static_cast<uint8_t>(header[at]); };
    return {Type{byte(3)}, byte(4), byte(8), Read(byte(0) << 16 | byte(1) << 8 | byte(2))};
  }

  // Skips to the next frame of that type that has those flags, or to the end of the connection.
  Received Await(Type type, uint8_t flags = 0) {
    for (Received frame; (frame = Next()).type != kNoFrame;) {
      if (frame.type == type && (frame.flags & flags) == flags) return frame;
    }
    return {};
  }

  // True once the other side has read all that was sent before.
  bool Ping() {
    Send(Frame(kPing, 0, 0, "12345678"));
    return Await(kPing, kAck).type == kPing;
  }

 private:
  explicit Http2Peer(RawPeer peer) : RawPeer(std::move(peer)) {}
};

}  // namespace flare::test::h2
