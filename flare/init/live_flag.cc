// gflags keeps a flag in a plain variable, and that one is hidden here. Whoever sets the flag, by
// the command line or through gflags' functions, runs its validator under gflags' lock just before
// the value is stored. So the validator is where an atomic copy is published.
#include "flare/init/live_flag.h"

#include <gflags/gflags.h>

#include <map>
#include <mutex>
#include <set>
#include <string_view>
#include <utility>

#include "flare/init/internal/settings.h"

namespace flare {
namespace {

constexpr size_t kMaxKeptBytes = size_t{16} << 20;

struct Registry {
  std::mutex mutex;
  std::map<std::string_view, void*> states;  // Each is a LiveFlag<T>::State.
};

Registry& TheRegistry() {
  static auto& registry = *new Registry;
  return registry;
}

}  // namespace

// It is never destroyed, as gflags points into it.
template <class T>
class LiveFlag<T>::State {
 public:
  State(const char* name, const T& default_value, const char* help,
        std::function<bool(const T&)> accepts, const char* file)
      : accepts_(std::move(accepts)), default_(default_value), stored_(default_value) {
    Publish(default_value);
    {
      const std::lock_guard lock(TheRegistry().mutex);
      TheRegistry().states[name] = this;
    }
    [[maybe_unused]] const gflags::FlagRegisterer registered(name, help, file, &stored_, &default_);
    gflags::RegisterFlagValidator(&stored_, Validate);
  }

  std::atomic<std::conditional_t<kIsText, const T*, T>> current;

 private:
  static bool Validate(const char* name, std::conditional_t<kIsText, const T&, T> value) {
    std::unique_lock lock(TheRegistry().mutex);
    State& state = *static_cast<State*>(TheRegistry().states.at(name));
    lock.unlock();
    return (!state.accepts_ || state.accepts_(value)) && state.Publish(value);
  }

  bool Publish(const T& value) {
    if constexpr (kIsText) {
      if (!kept_.contains(value)) {
        if (kept_bytes_ + sizeof value + value.size() > kMaxKeptBytes) return false;
        kept_bytes_ += sizeof value + value.size();
      }
      current.store(&*kept_.insert(value).first, std::memory_order_release);
    } else {
      current.store(value, std::memory_order_release);
    }
    return true;
  }

  const std::function<bool(const T&)> accepts_;
  T default_;
  T stored_;
  std::set<T> kept_;  // Every string that it has been, as a reader may still have it.
  size_t kept_bytes_ = 0;
};

template <class T>
LiveFlag<T>::LiveFlag(const char* name, const T& default_value, const char* help,
                      std::function<bool(const T&)> accepts, const char* file)
    : current_((new State(name, default_value, help, std::move(accepts), file))->current) {}

template class LiveFlag<bool>;
template class LiveFlag<int32_t>;
template class LiveFlag<uint32_t>;
template class LiveFlag<int64_t>;
template class LiveFlag<uint64_t>;
template class LiveFlag<double>;
template class LiveFlag<std::string>;

std::vector<std::string> internal::NamesOfLiveFlags() {
  const std::lock_guard lock(TheRegistry().mutex);
  std::vector<std::string> names;
  names.reserve(TheRegistry().states.size());
  for (const auto& [name, state] : TheRegistry().states) names.emplace_back(name);
  return names;
}

}  // namespace flare
