// The bytes that wait to be written to one socket, and the right to write them.
//
// Any thread may add bytes. At most one has the right to write, and it never waits: it takes all
// that is there, writes with the lock released, and looks again before it gives the right up. So
// bytes added meanwhile are not stranded, and writers that overlap share system calls.
//
// A write that finds the socket full races with the event that says it has drained. An event that
// comes during a write is therefore remembered, and the writer tries again instead of blocking.
//
// This class makes no system call; it tells its caller what to do.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <string_view>
#include <utility>

#include "flare/base/buffer.h"
#include "flare/base/internal/compact.h"
#include "flare/base/internal/spin_lock.h"

namespace flare::internal {

class Outbox {
 public:
  enum class Duty : uint8_t {
    kNone,     // Somebody else will write.
    kCork,     // Call Uncork soon.
    kWrite,    // The caller has the right to write: call Take.
    kRefused,  // It is closed, and nothing was added.
  };

  // An outbox that starts blocked holds its bytes until OnWritable.
  explicit Outbox(bool blocked) : state_(blocked ? State::kBlocked : State::kIdle) {}

  // Before any other use: as if it had started blocked.
  void Block() { state_ = State::kBlocked; }

  // `bytes` is a string_view, which is copied, or a buffer.
  template <class Bytes>
  Duty Add(Bytes&& bytes) {
    const SpinGuard guard(lock_);
    if (closed_) return Duty::kRefused;
    AppendLocked(std::forward<Bytes>(bytes));
    hint_.store(waiting_.ByteSize() + taken_bytes_, std::memory_order_relaxed);
    if (state_ != State::kIdle) return Duty::kNone;
    if (waiting_.ByteSize() >= kMaxCorkedBytes) return ClaimLocked();
    return std::exchange(corked_, true) ? Duty::kNone : Duty::kCork;
  }

  // These return kWrite or kNone. Uncork is only for whoever was told kCork; Hurry is for anybody.
  Duty Uncork() {
    const SpinGuard guard(lock_);
    corked_ = false;
    return ClaimLocked();
  }
  Duty Hurry() {
    const SpinGuard guard(lock_);
    return ClaimLocked();
  }
  Duty OnWritable() {
    const SpinGuard guard(lock_);
    if (state_ == State::kWriting) state_ = State::kWritingAndWritable;
    if (state_ == State::kBlocked) state_ = State::kIdle;
    return ClaimLocked();
  }

  // For a caller that would write `bytes` from where they lie. If nobody has the right to write, it
  // gets that, and `batch` gets what must go first. It then calls Take.
  bool Seize(size_t bytes, NoncontiguousBuffer* batch) {
    const SpinGuard guard(lock_);
    if (closed_ || state_ != State::kIdle) return false;
    state_ = State::kWriting;
    *batch = std::move(waiting_);
    taken_bytes_ = batch->ByteSize() + bytes;
    return true;
  }

  enum class Next : uint8_t {
    kWrite,    // Write `batch`, and call again.
    kBlocked,  // The right is given up, until OnWritable.
    kDrained,  // The right is given up, and all is written.
    kClosed,   // The right is given up, and the caller must close the socket.
  };

  // For the writer. `batch` holds what its last write left over, and gets what to write next.
  Next Take(NoncontiguousBuffer& batch, bool socket_was_full) {
    const SpinGuard guard(lock_);
    const bool blocked = socket_was_full && state_ != State::kWritingAndWritable;
    state_ = State::kIdle;
    written_bytes_ += std::exchange(taken_bytes_, 0) - batch.ByteSize();
    if (closed_) return Next::kClosed;
    batch.Append(std::move(waiting_));
    hint_.store(batch.ByteSize(), std::memory_order_relaxed);
    if (batch.Empty()) return Next::kDrained;
    if (blocked) {
      waiting_ = std::move(batch);
      state_ = State::kBlocked;
      return Next::kBlocked;
    }
    taken_bytes_ = batch.ByteSize();
    state_ = State::kWriting;
    return Next::kWrite;
  }

  // Drops what waits. Returns whether the caller may close the socket; if not, the writer will.
  bool Close() {
    NoncontiguousBuffer dropped;
    const SpinGuard guard(lock_);
    closed_ = true;
    dropped = std::move(waiting_);
    hint_.store(0, std::memory_order_relaxed);
    return state_ == State::kIdle || state_ == State::kBlocked;
  }

  // Bytes that the kernel has not yet taken.
  size_t backlog() {
    const SpinGuard guard(lock_);
    return waiting_.ByteSize() + taken_bytes_;
  }
  // The same without the lock, so it may be out of date.
  size_t backlog_hint() const { return hint_.load(std::memory_order_relaxed); }
  // Bytes that the kernel has taken, ever.
  uint64_t written_bytes() {
    const SpinGuard guard(lock_);
    return written_bytes_;
  }

 private:
  // Beyond this, a larger write saves nothing.
  static constexpr size_t kMaxCorkedBytes = size_t{64} * 1024;

  enum class State : uint8_t { kIdle, kWriting, kWritingAndWritable, kBlocked };

  void AppendLocked(std::string_view bytes) { waiting_.Append(bytes); }
  void AppendLocked(NoncontiguousBuffer bytes) {
    // A small buffer is copied if it may have long to wait.
    if (state_ != State::kBlocked || IsWorthSharing(bytes.ByteSize(), BufferBlock::kLargeBytes)) {
      return waiting_.Append(std::move(bytes));
    }
    for (const std::string_view slice : bytes) waiting_.Append(slice);
  }

  Duty ClaimLocked() {
    if (state_ != State::kIdle || waiting_.Empty()) return Duty::kNone;
    state_ = State::kWriting;
    return Duty::kWrite;
  }

  SpinLock lock_;
  State state_;
  bool corked_ = false;  // Whether a call of Uncork is due.
  bool closed_ = false;
  size_t taken_bytes_ = 0;
  uint64_t written_bytes_ = 0;
  std::atomic<size_t> hint_{0};
  NoncontiguousBuffer waiting_;
};

}  // namespace flare::internal
