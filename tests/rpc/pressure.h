// What the tests of overload, limits, shutdown and faults share.
#pragma once

#include <google/protobuf/unknown_field_set.h>

#include <atomic>
#include <cstring>
#include <string>
#include <string_view>

#include "flare/fiber/latch.h"
#include "tests/rpc/fixture.h"
#include "tests/rpc/http_peer.h"
#include "tests/support/eventually.h"

namespace flare::test {

inline constexpr std::string_view kFirstMethod = "flare.test.Probe.First";
inline constexpr std::string_view kSecondMethod = "flare.test.Probe.Second";

// Keeps handlers waiting, on their fibers, until it is opened.
class WaitingRoom {
 public:
  ProbeService::Handler Handler() {
    return [this](auto&&...) { Wait(); };
  }
  void Wait() {
    ++arrivals_;
    opened_.wait();
  }
  void Open() { opened_.count_down(); }
  [[nodiscard]] bool AwaitArrivals(int count) const {
    return Eventually([&] { return arrivals_ >= count; });
  }
  int arrivals() const { return arrivals_; }

 private:
  fiber::Latch opened_{1};
  std::atomic<int> arrivals_{0};
};

// A frame with `fields`, in protobuf's encoding, added to its meta.
inline std::string WithMeta(std::string frame, std::string_view fields) {
  uint32_t size = 0;
  frame.copy(reinterpret_cast<char*>(&size), sizeof size, 4);
  frame.insert(16 + size, fields);
  size += fields.size();
  memcpy(frame.data() + 4, &size, sizeof size);
  return frame;
}

inline std::string AnnouncingGoAway(std::string frame) {
  return WithMeta(std::move(frame), FromHex("c03e01"));
}

// A frame's meta, as protobuf reads it.
struct SeenMeta {
  uint64_t id = 0;
  int status = -1;
  std::string description;
  bool never_started = false;
  bool go_away = false;
  uint64_t extensions = 0;
};

inline SeenMeta ReadMeta(RawPeer& peer) {
  const std::string frame = ReadFrame(peer);
  SeenMeta seen;
  if (frame.empty()) return seen;
  uint32_t size = 0;
  memcpy(&size, frame.data() + 4, sizeof size);
  google::protobuf::UnknownFieldSet meta;
  google::protobuf::UnknownFieldSet response;
  EXPECT_TRUE(meta.ParseFromString(frame.substr(16, size)));
  for (int i = 0; i < meta.field_count(); ++i) {
    const auto& field = meta.field(i);
    if (field.number() == 1) seen.id = field.varint();
    if (field.number() == 6) (void)response.ParseFromString(std::string(field.length_delimited()));
    if (field.number() == 1000) seen.extensions = field.varint();
    if (field.number() == 1001) seen.go_away = field.varint() != 0;
  }
  for (int i = 0; i < response.field_count(); ++i) {
    const auto& field = response.field(i);
    if (field.number() == 1) seen.status = static_cast<int>(field.varint());
    if (field.number() == 2) seen.description = field.length_delimited();
    if (field.number() == 1000) seen.never_started = field.varint() != 0;
  }
  return seen;
}

inline ::testing::AssertionResult IsRefusal(const SeenMeta& reply, int status,
                                            std::string_view why) {
  if (reply.status == status && reply.never_started && Has(reply.description, why)) {
    return ::testing::AssertionSuccess();
  }
  return ::testing::AssertionFailure() << "status " << reply.status << ", never started "
                                       << reply.never_started << ": " << reply.description;
}

inline std::string HttpGet(std::string_view path) {
  return "GET " + std::string(path) + " HTTP/1.1\r\nHost: x\r\n\r\n";
}

inline std::string HttpPost(std::string_view method) {
  return "POST /rpc/" + std::string(method) +
         " HTTP/1.1\r\nHost: x\r\nContent-Type: application/json\r\nContent-Length: 2\r\n\r\n{}";
}

inline RawHttpMessage Fetch(const Endpoint& address, std::string_view request) {
  return HttpPeer(RawPeer::ConnectTo(address)).Send(request).Read();
}

}  // namespace flare::test
