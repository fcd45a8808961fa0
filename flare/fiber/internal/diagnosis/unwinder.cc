#include "flare/fiber/internal/diagnosis/unwinder.h"

#include <libunwind.h>
#include <link.h>

#include <cstring>
#include <optional>
#include <utility>

#include "flare/fiber/internal/context/stack_directory.h"
#include "flare/fiber/internal/diagnosis/stack_sample.h"

namespace flare::internal {
namespace {

constexpr size_t kMaxFrames = 128;
constexpr size_t kMaxCachedBytes = size_t{16} << 20;
constexpr uintptr_t kMaxStackBytes = uintptr_t{8} << 20;
constexpr uintptr_t kRedZoneBytes = 128;  // Below the stack pointer, and still in use.
constexpr int kMaxGuesses = 256;
constexpr uintptr_t kLinkBytes = 16;  // At a frame pointer: the caller's, and the return address.

#if defined(__x86_64__)
constexpr unw_regnum_t kFramePointer = UNW_X86_64_RBP;
#else
constexpr unw_regnum_t kFramePointer = -1;  // Nothing takes samples there.
#endif

// The machine that libunwind sees: the sample's registers and stack, and the rest as it is now.
struct Target {
  std::optional<uintptr_t> Word(uintptr_t address) const {
    uintptr_t word = 0;
    const size_t offset = address - sample.sp;
    if (address < sample.sp || offset + sizeof word > sample.bytes.size()) {
      return (address + kRedZoneBytes - sample.sp < kMaxStackBytes ? stack : tables).Word(address);
    }
    std::memcpy(&word, sample.bytes.data() + offset, sizeof word);
    return word;
  }

  const StackSample& sample;
  MemorySnapshot& stack;   // For this sample alone.
  MemorySnapshot& tables;  // These do not change, so all samples share them.
  uintptr_t frame_pointer;
};

int ReadMemory(unw_addr_space_t, unw_word_t address, unw_word_t* value, int write, void* target) {
  const std::optional<uintptr_t> word = static_cast<Target*>(target)->Word(address);
  if (write || !word) return -UNW_EINVAL;
  *value = *word;
  return 0;
}

int ReadRegister(unw_addr_space_t, unw_regnum_t number, unw_word_t* value, int write, void* data) {
  const auto& target = *static_cast<Target*>(data);
  if (write) return -UNW_EREADONLYREG;
  *value = 0;
  if (number == UNW_REG_IP) *value = target.sample.pc;
  if (number == UNW_REG_SP) *value = target.sample.sp;
  if (number == kFramePointer) *value = target.frame_pointer;
  return 0;
}

// The code is this process's own, so libunwind's way of finding its tables serves.
unw_accessors_t MakeAccessors() {
  unw_accessors_t accessors = *unw_get_accessors(unw_local_addr_space);
  accessors.access_mem = ReadMemory;
  accessors.access_reg = ReadRegister;
  accessors.get_dyn_info_list_addr = [](unw_addr_space_t, unw_word_t*, void*) -> int {
    return -UNW_ENOINFO;
  };
  return accessors;
}

struct Walk {
  std::vector<uintptr_t> frames;
  uintptr_t sp = 0;       // Of the last frame.
  bool complete = false;  // It came to the fiber's outer frame, exactly.
};

// Empty if no unwind table covers `address`.
std::optional<uintptr_t> FunctionAt(unw_addr_space_t space, Target& target, uintptr_t address) {
  unw_proc_info_t info;
  if (unw_get_proc_info_by_ip(space, address, &info, &target) != 0) return std::nullopt;
  return info.start_ip;
}

// A direct call ends with the distance from its return address to the function.
bool FollowsCallOf(uintptr_t function, uintptr_t return_address, const Target& target) {
  const uintptr_t code = target.Word(return_address - sizeof(int32_t)).value_or(0);
  return return_address + static_cast<int32_t>(code) == function;
}

Walk WalkUp(unw_addr_space_t space, Target target, uintptr_t outer_frame) {
  Walk walk{.frames = {target.sample.pc}, .sp = target.sample.sp};
  unw_cursor_t cursor;
  if (unw_init_remote(&cursor, space, &target) != 0) return walk;
  while (walk.frames.size() < kMaxFrames && unw_step(&cursor) > 0) {
    unw_word_t pc = 0;
    unw_word_t sp = 0;
    unw_get_reg(&cursor, UNW_REG_IP, &pc);
    unw_get_reg(&cursor, UNW_REG_SP, &sp);
    walk.complete = sp == outer_frame + kLinkBytes;
    if (sp <= walk.sp || sp > outer_frame) break;
    walk.frames.push_back(pc - 1);
    walk.sp = sp;
  }
  return walk;
}

// /proc does not give a sleeping thread's frame pointer, so the walk stops at the first function
// that depends on it. It points at a link, further up, among others that earlier calls have left
// behind. The right one follows a call of that function. If it was called indirectly, this takes
// the first link from which the walk succeeds, which may add a frame that has ended.
Walk GuessFramePointer(unw_addr_space_t space, Target target, uintptr_t outer_frame, Walk partial) {
  const uintptr_t function = FunctionAt(space, target, partial.frames.back()).value_or(0);
  std::optional<Walk> fallback;
  int guesses = 0;
  for (uintptr_t link = partial.sp; link <= outer_frame && guesses < kMaxGuesses;
       link += kLinkBytes) {
    const uintptr_t caller = target.Word(link + sizeof link).value_or(0);
    if (caller == 0 || !FunctionAt(space, target, caller - 1)) continue;
    ++guesses;
    const bool certain = FollowsCallOf(function, caller, target);
    if (fallback && !certain) continue;
    target.frame_pointer = link;
    Walk walk = WalkUp(space, target, outer_frame);
    if (!walk.complete && walk.frames.size() < kMaxFrames) continue;
    if (certain) return walk;
    fallback = std::move(walk);
  }
  return std::move(fallback).value_or(std::move(partial));
}

}  // namespace

struct Unwinder::Parts {
  unw_addr_space_t space = nullptr;
  MemorySnapshot tables;
};

Unwinder::Unwinder() : parts_(std::make_unique<Parts>()) {
  // libunwind sets itself up on first use. Doing that here, once, orders it before all other uses.
  static unw_accessors_t accessors = MakeAccessors();
  parts_->space = unw_create_addr_space(&accessors, 0);
  if (!parts_->space) return;
  unw_set_caching_policy(parts_->space, UNW_CACHE_GLOBAL);
#ifdef unw_set_iterate_phdr_function
  // Since libunwind 1.8, its way of finding tables calls this, and a new space has none.
  unw_set_iterate_phdr_function(parts_->space, dl_iterate_phdr);
#endif
}

Unwinder::~Unwinder() {
  if (!parts_->space) return;
  unw_flush_cache(parts_->space, 0, 0);
  unw_destroy_addr_space(parts_->space);
}

std::vector<uintptr_t> Unwinder::Unwind(const StackSample& sample) {
  if (!parts_->space) return {};
  if (parts_->tables.size_bytes() > kMaxCachedBytes) parts_->tables = {};
  MemorySnapshot stack;
  const Target target{sample, stack, parts_->tables, sample.frame_pointer.value_or(0)};
  const auto label = CopyObject<StackLabel>(StackListing::LabelOfStackAt(sample.sp));
  const auto outer_frame = label ? reinterpret_cast<uintptr_t>(label->outer_frame) : 0;
  if (outer_frame == 0) return WalkUp(parts_->space, target, sample.sp + kMaxStackBytes).frames;

  Walk walk = WalkUp(parts_->space, target, outer_frame);
  if (!walk.complete && !sample.frame_pointer && walk.frames.size() < kMaxFrames) {
    walk = GuessFramePointer(parts_->space, target, outer_frame, std::move(walk));
  }
  if (walk.complete) walk.frames.pop_back();  // The same for every fiber.
  return walk.frames;
}

}  // namespace flare::internal
