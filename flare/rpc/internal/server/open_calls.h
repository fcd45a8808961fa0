#pragma once

#include <cstddef>
#include <cstdint>
#include <set>
#include <utility>

#include "flare/base/internal/spin_lock.h"
#include "flare/rpc/internal/server/server_call.h"

namespace flare::internal {

// The calls of one connection that have been admitted and have not ended. Thread-safe.
class OpenCalls {
 public:
  // Returns whether it is the only one.
  bool Add(ServerCall* call) {
    const SpinGuard guard(lock_);
    if (newest_) newest_->newer_ = call;
    call->older_ = std::exchange(newest_, call);
    return ++count_ == 1;
  }

  void Grow(ServerCall* call, size_t more_bytes) {
    const SpinGuard guard(lock_);
    call->request_bytes_ += more_bytes;
  }

  // Returns whether it was the last.
  bool Remove(ServerCall* call) {
    const SpinGuard guard(lock_);
    (call->newer_ ? call->newer_->older_ : newest_) = call->older_;
    if (call->older_) call->older_->newer_ = call->newer_;
    if (call->indexed_) index_.erase({call->id_on_wire(), call});
    return --count_ == 0;
  }

  // No call ends while `visit` runs, so it must not wait.
  template <class F>
  void ForEach(F visit) {
    const SpinGuard guard(lock_);
    for (ServerCall* call = newest_; call; call = call->older_) visit(*call);
  }

  // The same for the calls with that id, each at most once in its life. The index is brought up to
  // date here, so calls pay for it only on a connection that uses it.
  template <class F>
  void ForEachWithId(uint64_t id, F visit) {
    const SpinGuard guard(lock_);
    for (ServerCall* call = newest_; call && !call->indexed_; call = call->older_) {
      call->indexed_ = true;
      index_.emplace(call->id_on_wire(), call);
    }
    auto found = index_.lower_bound({id, nullptr});
    for (; found != index_.end() && found->first == id; found = index_.erase(found)) {
      visit(*found->second);
    }
  }

  size_t size() {
    const SpinGuard guard(lock_);
    return count_;
  }
  bool empty() { return size() == 0; }

 private:
  SpinLock lock_;
  ServerCall* newest_ = nullptr;
  size_t count_ = 0;
  std::set<std::pair<uint64_t, ServerCall*>> index_;
};

}  // namespace flare::internal
