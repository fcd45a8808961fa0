#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <functional>
#include <string_view>
#include <unordered_map>

namespace flare::internal {

// Every call looks its method up, so this reads only the middle and the end of a name, where those
// of one program differ. Peers choose no keys, so collisions cost no more than the program's own.
struct MethodNameHash {
  size_t operator()(std::string_view name) const {
    constexpr size_t kWord = sizeof(uint64_t);
    if (name.size() < 2 * kWord) return std::hash<std::string_view>()(name);
    uint64_t hash = name.size();
#pragma GCC unroll 3
    for (const size_t at : {name.size() / 2, name.size() - 2 * kWord, name.size() - kWord}) {
      uint64_t word = 0;
      memcpy(&word, name.data() + at, kWord);
      hash = hash * 0x9E3779B97F4A7C15 + word;
    }
    return hash;
  }
};

template <class T>
using ByMethodName = std::unordered_map<std::string_view, T, MethodNameHash>;

}  // namespace flare::internal
