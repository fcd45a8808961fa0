// What the fuzzers share. An input is the bytes that a peer would send, with nothing in front, so a
// capture can serve as a seed and a finding can be sent to a server.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <random>
#include <string>
#include <string_view>
#include <vector>

#include "flare/base/buffer.h"

namespace flare::test {

// Each fuzzer defines it. It reports a finding by ending the process.
void Fuzz(std::string_view input);

using Pieces = std::vector<NoncontiguousBuffer>;

inline Pieces Whole(std::string_view input) { return {CreateBufferSlow(input)}; }

// Cuts `input` at places that look random, but depend on nothing else. In memory a stray byte
// follows each piece, so a parser that reads past the end of a slice gets another result.
inline Pieces Split(std::string_view input) {
  std::minstd_rand random(std::hash<std::string_view>()(input));
  const size_t longest = size_t{1} << random() % 8;
  std::string spaced;
  std::vector<size_t> sizes;
  for (; !input.empty(); input.remove_prefix(sizes.back())) {
    sizes.push_back(std::min(1 + random() % longest, input.size()));
    spaced.append(input.substr(0, sizes.back())).push_back('?');
  }
  NoncontiguousBuffer rest = CreateBufferSlow(spaced);
  Pieces pieces;
  pieces.reserve(sizes.size());
  for (const size_t size : sizes) {
    pieces.push_back(rest.Cut(size));
    rest.Skip(1);
  }
  return pieces;
}

}  // namespace flare::test

// NOLINTNEXTLINE(misc-definitions-in-headers): a fuzzer is one source file.
extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  flare::test::Fuzz({reinterpret_cast<const char*>(data), size});
  return 0;
}
