// A program that has no flare of its own, and loads a library that does.
#include <dlfcn.h>
#include <gtest/gtest.h>

#include <csignal>
#include <cstddef>
#include <cstdlib>
#include <mutex>
#include <string_view>
#include <thread>

namespace {

thread_local int allocations = 0;
volatile sig_atomic_t faults = 0;

class SharedLibrary : public testing::Test {
 protected:
  void SetUp() override { ASSERT_NE(library_, nullptr) << dlerror(); }  // NOLINT(concurrency-*)

  int Call(const char* name) const { return reinterpret_cast<int (*)()>(dlsym(library_, name))(); }

  void* library_ = dlopen(LIBRARY, RTLD_NOW);
};

TEST_F(SharedLibrary, SeesItsOwnLocks) { EXPECT_EQ(Call("CountIntrudersOfAWaitingHolder"), 0); }

TEST_F(SharedLibrary, SeesTheLocksOfItsHostOnlyIfItIsSearchedFirst) {
  const char* const preload = getenv("LD_PRELOAD");  // NOLINT(concurrency-mt-unsafe)
  const int is_first = preload && std::string_view(preload) == LIBRARY;
  EXPECT_EQ(Call("SeesAllLocks"), is_first);
  std::recursive_mutex mutex;
  const std::lock_guard lock(mutex);
  EXPECT_EQ(Call("CountLocksHeld"), is_first);
}

// Its signal handlers and protobuf's descriptors still point into it.
TEST_F(SharedLibrary, StaysLoadedAndStartsAgainAfterItIsClosed) {
  Call("CountIntrudersOfAWaitingHolder");
  ASSERT_EQ(dlclose(library_), 0);
  library_ = dlopen(LIBRARY, RTLD_NOW | RTLD_NOLOAD);
  ASSERT_NE(library_, nullptr);
  EXPECT_EQ(Call("CountIntrudersOfAWaitingHolder"), 0);
}

// The signal may have interrupted malloc. Hosts such as a JVM handle faults as a matter of course.
TEST_F(SharedLibrary, AllocatesNothingInASignalHandlerOnAThreadOfItsHost) {
  std::signal(SIGSEGV, [](int) { faults = faults + 1; });
  Call("CountIntrudersOfAWaitingHolder");
  ASSERT_EQ(faults, 0);
  int during_signal = -1;
  std::thread([&] {
    const int before = allocations;
    std::raise(SIGSEGV);
    during_signal = allocations - before;
  }).join();
  EXPECT_EQ(faults, 1);
  EXPECT_EQ(during_signal, 0);
}

}  // namespace

// NOLINTBEGIN(bugprone-reserved-identifier, readability-*)
extern "C" void* __libc_malloc(size_t bytes);

extern "C" void* malloc(size_t bytes) noexcept {
  ++allocations;
  return __libc_malloc(bytes);
}
// NOLINTEND(bugprone-reserved-identifier, readability-*)
