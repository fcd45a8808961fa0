// Plain blocking sockets on 127.0.0.1, without Nagle's delay. A benchmark has no use for half a
// result, so a failure ends the process.
#pragma once

#include <cstdint>
#include <string_view>

#include "flare/base/internal/unique_fd.h"

namespace flare::bench {

using internal::UniqueFd;

// Prints `why` and exits with 1.
[[noreturn]] void Die(std::string_view why);

UniqueFd Listen(uint16_t port);
UniqueFd Accept(const UniqueFd& listener);
UniqueFd Connect(uint16_t port);

// Adds `fd` to an epoll set, level-triggered. Its events carry `key`.
void WatchInput(const UniqueFd& epoll, int fd, uint64_t key);

// Returns false if the peer has gone.
bool SendAll(int fd, std::string_view bytes);

}  // namespace flare::bench
