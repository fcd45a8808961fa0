#pragma once

#include <cstddef>
#include <cstdint>
#include <utility>
#include <vector>

#include "flare/rpc/internal/client/client_call.h"

namespace flare::internal {

// The calls that await a reply on one connection. Ids count up from 1. The low bits of an id are
// its slot and the rest is its generation, so a late reply finds nothing. Not thread-safe.
class CallTable {
 public:
  // Gives the call its id.
  void Add(ClientCall* call) {
    if (2 * ++size_ > slots_.size()) Grow();
    while (SlotOf(++last_id_).call) {
    }
    call->id = last_id_;
    SlotOf(last_id_) = {last_id_, call};
  }

  // Null if that call is not here.
  ClientCall* Remove(uint64_t id) {
    if (size_ == 0 || SlotOf(id).id != id || !SlotOf(id).call) return nullptr;
    --size_;
    return std::exchange(SlotOf(id).call, nullptr);
  }

  std::vector<ClientCall*> RemoveAll() {
    std::vector<ClientCall*> calls;
    for (const Slot& slot : std::exchange(slots_, {})) {
      if (slot.call) calls.push_back(slot.call);
    }
    size_ = 0;
    return calls;
  }

  size_t size() const { return size_; }
  uint64_t last_id() const { return last_id_; }

 private:
  struct Slot {
    uint64_t id = 0;
    ClientCall* call = nullptr;
  };

  Slot& SlotOf(uint64_t id) { return slots_[id & (slots_.size() - 1)]; }

  // Ids that differ in their low bits still do with one bit more, so nothing collides.
  void Grow() {
    const std::vector<Slot> old = std::exchange(slots_, {});
    slots_.resize(old.empty() ? 4 : 2 * old.size());
    for (const Slot& slot : old) {
      if (slot.call) SlotOf(slot.id) = slot;
    }
  }

  std::vector<Slot> slots_;
  size_t size_ = 0;
  uint64_t last_id_ = 0;
};

}  // namespace flare::internal
