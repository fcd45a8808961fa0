// The server of server_fuzzer.cc, with inputs that stay HTTP/2. Blind changes mostly break the
// preface or a frame's length, and then reach no further than nghttp2's first check. These change,
// repeat, drop, cut and swap whole frames. The health and reflection services supply the streams.

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <random>
#include <string>
#include <string_view>
#include <vector>

#include "flare/http/internal/h2/session.h"

extern "C" size_t LLVMFuzzerMutate(uint8_t* data, size_t size, size_t max_size);

namespace flare::test {
namespace {

using internal::kHttp2Preface;

constexpr size_t kHeaderBytes = 9;  // Length (3), type, flags, stream (4).
constexpr size_t kMaxGrowthBytes = 64;

struct Frame {
  std::string header = std::string(kHeaderBytes, '\0');
  std::string body;
};

std::vector<Frame> Parse(std::string_view input) {
  std::vector<Frame> frames;
  input.remove_prefix(std::min(input.size(), kHttp2Preface.size()));
  while (input.size() >= kHeaderBytes) {
    size_t length = 0;
    for (const char byte : input.substr(0, 3)) length = length << 8 | static_cast<uint8_t>(byte);
    frames.push_back({std::string(input.substr(0, kHeaderBytes)),
                      std::string(input.substr(kHeaderBytes, length))});
    input.remove_prefix(kHeaderBytes + frames.back().body.size());
  }
  return frames;
}

std::string Print(const std::vector<Frame>& frames) {
  std::string bytes(kHttp2Preface);
  for (const auto& [header, body] : frames) {
    for (int i = 0; i != 3; ++i) bytes += static_cast<char>(body.size() >> (16 - 8 * i));
    bytes.append(header, 3).append(body);
  }
  return bytes;
}

void MutateBytes(std::string* bytes) {
  const size_t size = std::max<size_t>(bytes->size(), 1);
  bytes->resize(size + kMaxGrowthBytes);
  bytes->resize(LLVMFuzzerMutate(reinterpret_cast<uint8_t*>(bytes->data()), size, bytes->size()));
}

void Mutate(std::vector<Frame>& frames, std::minstd_rand& random) {
  if (frames.empty()) frames.emplace_back();
  const auto any = [&] {
    return frames.begin() + static_cast<ptrdiff_t>(random() % frames.size());
  };
  const auto frame = any();
  switch (random() % 10) {
    case 0:  // Its type,
      frame->header[3] = static_cast<char>(random() % 10);
      break;
    case 1:  // one of its flags,
      frame->header[4] = static_cast<char>(frame->header[4] ^ (1 << random() % 6));
      break;
    case 2:  // or its stream.
      frame->header[8] = static_cast<char>(random() % 12);
      break;
    case 3:
      frames.insert(any(), Frame(*frame));
      break;
    case 4:
      frames.erase(frame);
      break;
    case 5:
      std::iter_swap(frame, any());
      break;
    case 6: {
      Frame front{frame->header, frame->body.substr(0, random() % (frame->body.size() + 1))};
      front.header[4] = 0;
      frame->body.erase(0, front.body.size());
      frames.insert(frame, front);
      break;
    }
    default:
      MutateBytes(&frame->body);
  }
}

}  // namespace
}  // namespace flare::test

extern "C" size_t LLVMFuzzerCustomMutator(uint8_t* data, size_t size, size_t max_size,
                                          unsigned seed) {
  std::minstd_rand random(seed);
  auto frames = flare::test::Parse({reinterpret_cast<const char*>(data), size});
  flare::test::Mutate(frames, random);
  return flare::test::Print(frames).copy(reinterpret_cast<char*>(data), max_size);
}
