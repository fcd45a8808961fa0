// Where the process's fiber stacks are, and what is on each, in a form that can be read from
// outside: by tools/gdb/flare.py, which has no types to go by, and while the fibers run. That
// script knows the layout of these structs. Change it, and its version, along with them.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

namespace flare::internal {

class TaskProfile;

// The last bytes of a stack. All zero if the stack holds no fiber. Only its fiber writes it.
struct StackLabel {
  static StackLabel* Below(char* top) { return reinterpret_cast<StackLabel*>(top) - 1; }

  const TaskProfile* owner;  // Of the task that it has begun. The script reads only what follows.
  const char* name;          // Of that task. Null while it is idle.
  void* outer_frame;         // The frame pointer of the function that runs its tasks.
  void* paused_frame;  // The frame pointer of the function that suspended it. Null while it runs.
};

// Lists `count` adjacent stacks in the directory, for as long as it lives.
class StackListing {
 public:
  StackListing(char* base, size_t stride, size_t count);
  ~StackListing();
  StackListing(const StackListing&) = delete;
  StackListing& operator=(const StackListing&) = delete;

  char* base() const { return base_; }

  // Where the labels are: of every stack, and of the one that holds `address`, or zero. A stack may
  // be unmapped at any moment, so read them through a MemorySnapshot.
  static std::vector<uintptr_t> AllLabels();
  static uintptr_t LabelOfStackAt(uintptr_t address);

  // For fibers that will never run again: has a leak checker count what their frames point to as
  // reachable. No fiber may be running.
  static void ShowToLeakChecker();

 private:
  uintptr_t label(size_t index) const;

  StackListing* next_;
  char* const base_;
  const size_t stride_;
  const size_t count_;
};

}  // namespace flare::internal
