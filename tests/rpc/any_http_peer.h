// A client that takes requests as HTTP/1.1 text, and sends them in either version of HTTP, so that
// one test can run on both. Responses are read in the order of their requests.
#pragma once

#include <gtest/gtest.h>

#include <algorithm>
#include <cstdint>
#include <deque>
#include <map>
#include <string>
#include <string_view>
#include <utility>
#include <variant>

#include "flare/http/response.h"
#include "tests/rpc/http2_peer.h"
#include "tests/rpc/http_peer.h"

namespace flare::test {

// Has the functions of HttpPeer. Each Send has whole heads and chunks; there are up to 127
// requests.
class Http2Translator {
 public:
  explicit Http2Translator(const Endpoint& server) : peer_(h2::Http2Peer::Client(server)) {
    while (!has_settings_ && ReadFrame()) {
    }
  }

  void Send(std::string_view text) {
    while (!text.empty()) {
      if (chunked_) {
        const size_t size = std::stoul(TakeLine(&text), nullptr, 16);
        chunked_ = size != 0;
        SendData(&text, size, /*last=*/!chunked_);
        while (!TakeLine(&text).empty()) {  // Trailers are left out.
        }
      } else if (unsent_ != 0) {
        const size_t size = std::min(unsent_, text.size());
        SendData(&text, size, /*last=*/(unsent_ -= size) == 0);
      } else {
        SendHead(&text);
      }
    }
  }

  RawHttpMessage Read(bool /*has_body*/) {
    RawHttpMessage message;
    reading_ = unanswered_.front();
    Part head = NextPart();
    if (!head.fields.contains(":status")) return message;
    const int status = std::stoi(head.fields.extract(":status").mapped());
    if (status >= 200) unanswered_.pop_front();
    message.start_line = "HTTP/1.1 " + std::to_string(status) + " ";
    message.start_line += ToStringView(static_cast<HttpStatus>(status));
    message.headers = std::move(head.fields);
    ended_ = head.last;
    while (message.headers.contains("content-length") && ReadChunk(&message)) {
    }
    return message;
  }

  bool ReadChunk(RawHttpMessage* message) {
    if (ended_) return false;
    Part part = NextPart();
    ended_ = part.last;
    message->body += part.data;
    message->trailers = std::move(part.fields);
    return !part.data.empty();
  }

 private:
  struct Part {
    std::map<std::string, std::string> fields;
    std::string data;
    bool last = true;
  };

  static constexpr size_t kFrameBytes = 16384;
  static constexpr size_t kServerWindowBytes = 1 << 20;

  static std::string TakeLine(std::string_view* text) {
    std::string line(text->substr(0, text->find("\r\n")));
    text->remove_prefix(std::min(line.size() + 2, text->size()));
    return line;
  }

  void SendHead(std::string_view* text) {
    const std::string start = TakeLine(text);
    const size_t space = start.find(' ');
    std::string block = h2::Field(":method", start.substr(0, space)) +
                        h2::Field(":scheme", "http") +
                        h2::Field(":path", start.substr(space + 1, start.rfind(' ') - space - 1)) +
                        h2::Field(":authority", "h");
    for (std::string line; !(line = TakeLine(text)).empty();) {
      const std::string name = InLowerCase(line.substr(0, line.find(": ")));
      const std::string value = line.substr(name.size() + 2);
      if (name == "content-length") unsent_ = std::stoul(value);
      chunked_ |= name == "transfer-encoding";
      if (name != "host" && name != "transfer-encoding") block += h2::Field(name, value);
    }
    sending_ = sending_ == 0 ? 1 : sending_ + 2;
    window_ = kServerWindowBytes;
    unanswered_.push_back(sending_);
    const uint8_t end = chunked_ || unsent_ != 0 ? 0 : h2::kEndStream;
    peer_.Send(h2::Frame(h2::kHeaders, h2::kEndHeaders | end, sending_, block));
  }

  void SendData(std::string_view* text, size_t size, bool last) {
    do {
      const size_t bytes = std::min(size, kFrameBytes);
      while (window_ < bytes && ReadFrame()) {
      }
      window_ -= bytes;
      size -= bytes;
      peer_.Send(h2::Frame(h2::kData, last && size == 0 ? h2::kEndStream : 0, sending_,
                           std::string(text->substr(0, bytes))));
      text->remove_prefix(bytes);
    } while (size != 0);
  }

  Part NextPart() {
    std::deque<Part>& parts = parts_[reading_];
    while (parts.empty()) {
      if (!ReadFrame()) return {};
    }
    Part part = std::move(parts.front());
    parts.pop_front();
    return part;
  }

  bool ReadFrame() {
    const h2::Http2Peer::Received frame = peer_.Next();
    const bool last = frame.flags & h2::kEndStream;
    if (frame.type == h2::kHeaders) parts_[frame.stream].push_back({frame.fields, "", last});
    if (frame.type == h2::kData) {
      parts_[frame.stream].push_back({{}, frame.body, last});
      const std::string bytes = h2::BigEndian(frame.body.size(), 4);
      if (!frame.body.empty()) peer_.Send(h2::Frame(h2::kWindow, 0, 0, bytes));
      if (!last) peer_.Send(h2::Frame(h2::kWindow, 0, frame.stream, bytes));
    }
    if (frame.type == h2::kSettings && !(frame.flags & h2::kAck)) {
      peer_.Send(h2::Frame(h2::kSettings, h2::kAck, 0));
      has_settings_ = true;
    }
    if (frame.type == h2::kWindow && frame.stream == sending_) {
      size_t more = 0;
      for (const char byte : frame.body) more = more << 8 | static_cast<uint8_t>(byte);
      window_ += more;
    }
    return frame.type != h2::kNoFrame;
  }

  h2::Http2Peer peer_;

  uint8_t sending_ = 0;  // A stream's id, as the next two are.
  uint8_t reading_ = 0;
  std::deque<uint8_t> unanswered_;
  size_t unsent_ = 0;  // Of a sized body.
  size_t window_ = 0;
  bool has_settings_ = false;
  bool chunked_ = false;
  bool ended_ = false;
  std::map<uint8_t, std::deque<Part>> parts_;
};

class AnyHttpPeer {
 public:
  AnyHttpPeer(const Endpoint& server, HttpVersion version)
      : peer_(version == HttpVersion::V_2 ? Peer(Http2Translator(server))
                                          : Peer(HttpPeer(RawPeer::ConnectTo(server)))) {}

  AnyHttpPeer& Send(std::string_view text) {
    std::visit([&](auto& peer) { peer.Send(text); }, peer_);
    return *this;
  }
  RawHttpMessage Read(bool has_body = true) {
    return std::visit([&](auto& peer) { return peer.Read(has_body); }, peer_);
  }
  bool ReadChunk(RawHttpMessage* message) {
    return std::visit([&](auto& peer) { return peer.ReadChunk(message); }, peer_);
  }

 private:
  using Peer = std::variant<HttpPeer, Http2Translator>;

  Peer peer_;
};

}  // namespace flare::test
