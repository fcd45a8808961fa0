// Clients of different releases must send a key to the same server, so these may never change.
#pragma once

#include <cstdint>
#include <string_view>

namespace flare::internal {

// SplitMix64's output function: a bijection in which each bit of input flips half of the output.
constexpr uint64_t MixBits(uint64_t bits) {
  bits = (bits ^ (bits >> 30)) * 0xbf58476d1ce4e5b9;
  bits = (bits ^ (bits >> 27)) * 0x94d049bb133111eb;
  return bits ^ (bits >> 31);
}

// FNV-1a, mixed.
constexpr uint64_t HashBytes(std::string_view bytes) {
  uint64_t hash = 0xcbf29ce484222325;
  for (const char byte : bytes) hash = (hash ^ static_cast<uint8_t>(byte)) * 0x100000001b3;
  return MixBits(hash);
}

}  // namespace flare::internal
