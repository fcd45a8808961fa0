#pragma once

#include <cstddef>
#include <optional>
#include <string>

namespace flare::internal {

// How much more private, writable memory the process may map, touched or not.
struct AddressSpace {
  size_t bytes_left;
  const char* limit;  // As an operator would name it.
};

// What is left under the tightest of `ulimit -v`, `ulimit -d` and the kernel's commit limit. Empty
// if none is in force. `root` stands before /proc, for tests.
std::optional<AddressSpace> ReadAddressSpace(const std::string& root = "");

}  // namespace flare::internal
