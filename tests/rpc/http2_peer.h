// HTTP/2 by hand, over a RawPeer.
#pragma once

#include <gtest/gtest.h>
#include <nghttp2/nghttp2.h>

#include <algorithm>
#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <utility>

#include "tests/rpc/stream_fixture.h"
#include "tests/support/raw_peer.h"

namespace flare::test::h2 {

enum Type : uint8_t {
  kData,
  kHeaders,
  kPriority,
  kReset,
  kSettings,
  kPush,
  kPing,
  kGoAway,
  kWindow,
  kContinuation
};
inline constexpr Type kNoFrame{255};
enum Flag : uint8_t { kEndStream = 1, kAck = 1, kEndHeaders = 4, kPadded = 8, kHasPriority = 32 };
enum Setting : uint8_t {
  kTableBytes = 1,
  kEnablePush,
  kMaxStreams,
  kInitialWindow = 4,
  kMaxFrame = 5
};
enum Error : uint32_t {
  kNoError,
  kProtocolError,
  kInternalError,
  kFlowControlError,
  kStreamClosed = 5,
  kFrameSizeError,
  kRefusedStream,
  kCancel,
  kCompressionError,
  kEnhanceYourCalm = 11
};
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

inline std::string GoAway(uint32_t last_stream, Error error, const std::string& text = "") {
  return Frame(kGoAway, 0, 0, BigEndian(last_stream, 4) + BigEndian(error, 4) + text);
}

// An HPACK literal, for a name of under 127 bytes.
inline std::string Field(const std::string& name, const std::string& value) {
  std::string size = BigEndian(std::min<size_t>(value.size(), 127), 1);
  if (value.size() >= 127) {
    size_t rest = value.size() - 127;
    for (; rest >= 128; rest /= 128) size += BigEndian(rest % 128 + 128, 1);
    size += BigEndian(rest, 1);
  }
  return BigEndian(name.size(), 2) + name + size + value;
}

inline std::string Post(const std::string& path) {
  return Field(":method", "POST") + Field(":scheme", "http") + Field(":path", path) +
         Field(":authority", "test");
}

// The head of a gRPC call of StreamService.
inline std::string Call(uint32_t stream, const std::string& method, const std::string& more = "") {
  return Frame(kHeaders, kEndHeaders, stream,
               Post("/flare.testing.EchoService/" + method) +
                   Field("content-type", "application/grpc") + more);
}

template <class Message = Request>
inline std::string Record(const std::string& body) {
  const std::string message = Saying<Message>(body).SerializeAsString();
  return BigEndian(message.size(), 5) + message;
}

// A whole response, with one message.
inline std::string Reply(uint32_t stream, const std::string& body) {
  return Frame(kHeaders, kEndHeaders, stream,
               Field(":status", "200") + Field("content-type", "application/grpc")) +
         Frame(kData, 0, stream, Record<Response>(body)) +
         Frame(kHeaders, kEndHeaders | kEndStream, stream, Field("grpc-status", "0"));
}

class Http2Peer : public RawPeer {
 public:
  struct Received {
    Type type = kNoFrame;
    uint8_t flags = 0;
    uint32_t stream = 0;
    std::string body;
    std::map<std::string, std::string> fields = {};  // Of HEADERS.
  };

  static Http2Peer Client(const Endpoint& server, uint32_t window_bytes = 65535) {
    Http2Peer peer(ConnectTo(server));
    peer.Send(std::string(kPreface) + Settings(kInitialWindow, window_bytes));
    return peer;
  }

  // One that has said nothing yet.
  static Http2Peer Accept(RawListener& listener) {
    Http2Peer peer(listener.Accept());
    EXPECT_EQ(peer.Read(kPreface.size()), kPreface);
    return peer;
  }

  // Returns once the client has sent a request, and knows the limit.
  static Http2Peer Server(RawListener& listener, uint32_t max_streams) {
    Http2Peer peer = Accept(listener);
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
    const auto number = [&](size_t at) -> uint32_t {
      return byte(at) << 16 | byte(at + 1) << 8 | byte(at + 2);
    };
    Received frame{Type{byte(3)}, byte(4), number(6), Read(number(0))};
    if (frame.type == kHeaders) Inflate(frame);
    return frame;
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
  explicit Http2Peer(RawPeer peer) : RawPeer(std::move(peer)) {
    nghttp2_hd_inflater* made = nullptr;
    EXPECT_EQ(nghttp2_hd_inflate_new(&made), 0);
    inflater_.reset(made, nghttp2_hd_inflate_del);
  }

  void Inflate(Received& frame) {
    const auto text = [](const uint8_t* bytes, size_t size) {
      return std::string(bytes, bytes + size);
    };
    std::string_view rest = frame.body;
    for (int flags = 0; !(flags & NGHTTP2_HD_INFLATE_FINAL);) {
      nghttp2_nv field;
      const ssize_t read = nghttp2_hd_inflate_hd2(inflater_.get(), &field, &flags,
                                                  reinterpret_cast<const uint8_t*>(rest.data()),
                                                  rest.size(), /*in_final=*/1);
      ASSERT_GE(read, 0);
      rest.remove_prefix(read);
      if (!(flags & NGHTTP2_HD_INFLATE_EMIT)) continue;
      const std::string name = text(field.name, field.namelen);
      EXPECT_TRUE(frame.fields.try_emplace(name, text(field.value, field.valuelen)).second) << name;
    }
    nghttp2_hd_inflate_end_headers(inflater_.get());
  }

  std::shared_ptr<nghttp2_hd_inflater> inflater_;
};

}  // namespace flare::test::h2
