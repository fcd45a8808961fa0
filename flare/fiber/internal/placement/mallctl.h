// jemalloc's settings, for a library that is built without its header.
#pragma once

#include <cstddef>
#include <optional>

// NOLINTNEXTLINE(readability-identifier-naming): jemalloc's, and null without it.
extern "C" [[gnu::weak]] int mallctl(const char*, void*, size_t*, void*, size_t);

namespace flare::internal {

// Returns an errno.
template <class T>
int WriteMallctl(const char* name, T value) {
  return mallctl(name, nullptr, nullptr, static_cast<void*>(&value), sizeof(T));
}

template <class T>
std::optional<T> ReadMallctl(const char* name) {
  T value{};
  size_t bytes = sizeof(T);
  if (mallctl(name, static_cast<void*>(&value), &bytes, nullptr, 0) != 0) return std::nullopt;
  return value;
}

}  // namespace flare::internal
