// HTTP/1 by hand, over a RawPeer. It shares no code with the product's parser.
#pragma once

#include <gtest/gtest.h>

#include <cctype>
#include <map>
#include <string>
#include <string_view>
#include <utility>

#include "tests/support/raw_peer.h"

namespace flare::test {

inline bool Has(std::string_view text, std::string_view part) {
  return text.find(part) != std::string_view::npos;
}

inline std::string InLowerCase(std::string text) {
  for (char& c : text) c = static_cast<char>(tolower(c));
  return text;
}

struct RawHttpMessage {
  int status() const { return start_line.size() < 12 ? 0 : std::stoi(start_line.substr(9, 3)); }
  std::string header(const std::string& name) const {
    return headers.contains(name) ? headers.at(name) : "(absent)";
  }

  std::string start_line;                      // Empty if the stream ended instead.
  std::map<std::string, std::string> headers;  // Names are in lower case.
  std::string body;
  std::map<std::string, std::string> trailers;
};

class HttpPeer {
 public:
  explicit HttpPeer(RawPeer peer) : peer_(std::move(peer)) {}

  HttpPeer& Send(std::string_view bytes) {
    peer_.Send(bytes);
    return *this;
  }
  void CloseForWriting() { peer_.CloseForWriting(); }
  bool Ends() { return peer_.Ends(); }

  // Reads a head, and as much body as its Content-Length says.
  RawHttpMessage Read(bool has_body = true) {
    RawHttpMessage message;
    message.start_line = ReadLine();
    if (message.start_line.empty()) return message;
    ReadFields(&message.headers);
    if (has_body && message.headers.contains("content-length")) {
      message.body = peer_.Read(std::stoul(message.header("content-length")));
    }
    return message;
  }

  // Adds one chunk to the body. At the end of that, reads the trailers and returns false.
  bool ReadChunk(RawHttpMessage* message) {
    const size_t size = std::stoul(ReadLine(), nullptr, 16);
    message->body += peer_.Read(size);
    ReadFields(&message->trailers);  // After any other chunk, there is only a line's end.
    return size != 0;
  }

 private:
  void ReadFields(std::map<std::string, std::string>* fields) {
    for (std::string line = ReadLine(); !line.empty(); line = ReadLine()) {
      const std::string name = InLowerCase(line.substr(0, line.find(": ")));
      EXPECT_TRUE(fields->emplace(name, line.substr(name.size() + 2)).second) << line;
    }
  }

  std::string ReadLine() {
    std::string line;
    while (!line.ends_with("\r\n")) {
      const std::string byte = peer_.Read(1);
      if (byte.empty()) return "";
      line += byte;
    }
    return line.substr(0, line.size() - 2);
  }

  RawPeer peer_;
};

}  // namespace flare::test
