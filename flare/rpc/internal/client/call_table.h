#pragma once

#include <cstddef>
#include <cstdint>
#include <utility>
#include <vector>

#include "flare/rpc/internal/client/attempt.h"

namespace flare::internal {

// The calls that await a reply on one connection. Ids count up from 1. The low bits of an id are
// its slot and the rest is its generation, so a late reply finds nothing. Not thread-safe.
class CallTable {
 public:
  // Gives the attempt its id.
  void Add(Attempt* attempt) {
    if (2 * ++size_ > slots_.size()) Grow();
    while (SlotOf(++last_id_).attempt) {
    }
    attempt->id = last_id_;
    SlotOf(last_id_) = {last_id_, attempt};
  }

  // Null if that call is not here.
  Attempt* Remove(uint64_t id) {
    if (size_ == 0 || SlotOf(id).id != id || !SlotOf(id).attempt) return nullptr;
    --size_;
    return std::exchange(SlotOf(id).attempt, nullptr);
  }

  std::vector<Attempt*> RemoveAll() {
    std::vector<Attempt*> calls;
    for (const Slot& slot : std::exchange(slots_, {})) {
      if (slot.attempt) calls.push_back(slot.attempt);
    }
    size_ = 0;
    return calls;
  }

  // For a stream, which is not listed here.
  uint64_t NewId() { return ++last_id_; }

  size_t size() const { return size_; }
  uint64_t last_id() const { return last_id_; }

 private:
  struct Slot {
    uint64_t id = 0;
    Attempt* attempt = nullptr;
  };

  Slot& SlotOf(uint64_t id) { return slots_[id & (slots_.size() - 1)]; }

  // Ids that differ in their low bits still do with one bit more, so nothing collides.
  void Grow() {
    const std::vector<Slot> old = std::exchange(slots_, {});
    slots_.resize(old.empty() ? 4 : 2 * old.size());
    for (const Slot& slot : old) {
      if (slot.attempt) SlotOf(slot.id) = slot;
    }
  }

  std::vector<Slot> slots_;
  size_t size_ = 0;
  uint64_t last_id_ = 0;
};

}  // namespace flare::internal
