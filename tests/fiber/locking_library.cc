// Stands for a third party's shared library, which calls back while it holds a lock of its own.
#include <mutex>

extern "C" [[gnu::visibility("default")]] void CallUnderLock(void (*callback)(void*),
                                                             void* argument) {
  static std::mutex mutex;
  const std::lock_guard lock(mutex);
  callback(argument);
}
