#pragma once

#include <algorithm>
#include <cstddef>
#include <filesystem>
#include <system_error>

namespace flare::test {

// Of this process. Other descriptors may come to stay: a sanitizer opens pipes to its symbolizer to
// see whether a report is suppressed.
inline size_t CountOpenSockets() {
  return std::ranges::count_if(std::filesystem::directory_iterator("/proc/self/fd"),
                               [](const std::filesystem::directory_entry& descriptor) {
                                 std::error_code closed_meanwhile;
                                 return descriptor.is_socket(closed_meanwhile);
                               });
}

}  // namespace flare::test
