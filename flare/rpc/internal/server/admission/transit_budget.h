// The memory of bytes on their way in or out. Such bytes exist by the time that they are counted,
// so counting never fails. The count tells connections when to slow down whatever makes more.
//
// Requests that have half arrived free nothing until they are whole, so to stop them all would be a
// deadlock. They form a line instead: as memory runs short only the oldest few are read, and then
// only the oldest, which always may be. That one ends, or stalls and leaves the line.
//
// No wake is lost: a connection joins the line and then reads the counts, under the lock. Whoever
// lowers a count then looks whether there is a line, and if so takes the lock.
#pragma once

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <list>
#include <optional>
#include <vector>

#include "flare/base/internal/spin_lock.h"

namespace flare::internal {

class Connection;

// Thread-safe, but each Account is for one thread at a time.
class TransitBudget {
 public:
  enum Kind : uint8_t {
    kArriving,  // Parts of requests.
    kUnread,    // Messages in the inboxes of streams.
    kUnsent,    // Replies.
    kKinds,
  };
  using Bytes = std::array<size_t, kKinds>;

  // How much is held, in halves of the limit.
  enum Level : uint8_t { kTight = 1, kFull = 2, kOverdrawn = 8, kExhausted = 12 };

 private:
  struct Place {
    Connection* connection;
    bool waits = false;
  };

 public:
  // One connection's part. It must be set to nothing, and step aside, before the connection goes.
  class Account {
   public:
    Account(Connection& connection, size_t group) : connection_(connection), group_(group) {}

    const Bytes& bytes() const { return bytes_; }

   private:
    friend class TransitBudget;

    Connection& connection_;
    const size_t group_;
    Bytes bytes_{};
    size_t stalled_bytes_ = 0;
    std::optional<std::list<Place>::iterator> place_;
  };

  TransitBudget(size_t limit, size_t groups) : limit_(limit), groups_(groups) {}

  void Set(Account& account, const Bytes& bytes);
  void Set(Account& account, Kind kind, size_t bytes);
  // For unsent bytes that their account does not have yet.
  void Advance(size_t group, size_t bytes) { groups_[group].held[kUnsent] += bytes; }
  void Repay(size_t group, size_t bytes);

  // Whether all kinds together are at `level`, and `kind` has at least a quarter of that. So no
  // kind can stop another.
  bool Reaches(Kind kind, Level level) const { return Reaches(Held(), kind, level); }

  // kSome if the arriving bytes alone exceed the limit by more than `one_request`. kGreat if they
  // reach kOverdrawn.
  enum class Excess : uint8_t { kNone, kSome, kGreat };
  Excess ArrivingExcess(size_t one_request) const;

  // Whether to read more of a large request. After a false, the connection is poked when to ask
  // again.
  bool MayReceive(Account& account);
  // Leaves the line: when a request is over, or the connection is not read for some other reason.
  void StepAside(Account& account);

  // Says how many of the account's bytes wait for a peer that makes no progress. Returns whether to
  // close its connection: memory is full, such peers hold half of it, and this is a large one.
  bool NoteStalled(Account& account, size_t bytes);

  size_t limit() const { return limit_; }

 private:
  struct alignas(kCacheLineBytes) Group {
    std::array<std::atomic<size_t>, kKinds> held{};
  };

  Bytes Held() const;
  bool Reaches(const Bytes& held, Kind kind, Level level) const;
  size_t CountReceivers() const;
  void WakeLine();

  const size_t limit_;
  std::vector<Group> groups_;
  std::atomic<bool> has_line_{false};

  alignas(kCacheLineBytes) SpinLock lock_;
  std::list<Place> line_;  // The oldest is first.
  size_t stalled_bytes_ = 0;
  size_t stalled_accounts_ = 0;
};

}  // namespace flare::internal
