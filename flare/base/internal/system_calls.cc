#include "flare/base/internal/system_calls.h"

#include <sys/syscall.h>
#include <unistd.h>

#include <system_error>

#include "flare/base/internal/sanitizers.h"

namespace flare::internal {
namespace {

// glibc makes recv and send cancellation points, at two atomic operations each, and these sockets
// never block. The sanitizers need to see its functions called.
constexpr SystemCalls RealCalls() {
  SystemCalls calls;
#if !FLARE_INTERNAL_ASAN && !FLARE_INTERNAL_TSAN
  calls.recv = [](int fd, void* data, size_t size, int flags) -> ssize_t {
    return syscall(SYS_recvfrom, fd, data, size, flags, nullptr, nullptr);
  };
  calls.send = [](int fd, const void* data, size_t size, int flags) -> ssize_t {
    return syscall(SYS_sendto, fd, data, size, flags, nullptr, 0);
  };
#endif
  return calls;
}

constexpr SystemCalls kRealCalls = RealCalls();

}  // namespace

constinit std::atomic<const SystemCalls*> system_calls{&kRealCalls};

std::string ErrnoText(int error) { return std::generic_category().message(error); }

}  // namespace flare::internal
