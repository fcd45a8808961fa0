#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <string>
#include <type_traits>

namespace flare {

// A flag that can also be changed while the program runs, at /settings on the admin port. It is one
// of gflags', but a FlagSaver does not restore what Get returns. Define it at namespace scope:
//
//   flare::LiveFlag<int32_t> max_items("max_items", 100, "The most items in a cart.",
//                                      [](int32_t items) { return items > 0; });
//   ...
//   if (cart.size() > max_items.Get()) ...
//
// T is bool, int32_t, uint32_t, int64_t, uint64_t, double or std::string.
template <class T>
class LiveFlag {
  static constexpr bool kIsText = std::is_same_v<T, std::string>;

 public:
  // A value that `accepts` returns false for is refused. That runs under gflags' lock, so it must
  // not wait, or call gflags. The strings must last for ever.
  LiveFlag(const char* name, const T& default_value, const char* help,
           std::function<bool(const T&)> accepts = {}, const char* file = __builtin_FILE());
  LiveFlag(const LiveFlag&) = delete;
  LiveFlag& operator=(const LiveFlag&) = delete;

  // Any thread may call it at any time. It takes no lock and writes nothing. A string stays valid,
  // and as it is, for ever; so once a flag's strings add up to 16 MiB, it refuses new ones.
  std::conditional_t<kIsText, const T&, T> Get() const {
    if constexpr (kIsText) {
      return *current_.load(std::memory_order_acquire);
    } else {
      return current_.load(std::memory_order_acquire);
    }
  }

 private:
  class State;

  const std::atomic<std::conditional_t<kIsText, const T*, T>>& current_;
};

extern template class LiveFlag<bool>;
extern template class LiveFlag<int32_t>;
extern template class LiveFlag<uint32_t>;
extern template class LiveFlag<int64_t>;
extern template class LiveFlag<uint64_t>;
extern template class LiveFlag<double>;
extern template class LiveFlag<std::string>;

}  // namespace flare
