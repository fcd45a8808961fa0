#include "flare/fiber/internal/diagnosis/unwinder.h"

#include <cxxabi.h>
#include <fmt/core.h>
#include <libunwind.h>
#include <link.h>

#include <cerrno>
#include <cstdlib>
#include <cstring>
#include <optional>
#include <string_view>
#include <unordered_map>

#include "flare/fiber/internal/context/stack_directory.h"
#include "flare/fiber/internal/diagnosis/stack_sample.h"

namespace flare::internal {
namespace {

constexpr size_t kMaxFrames = 64;
constexpr size_t kMaxNameBytes = 160;  // Templates run to kilobytes.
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
      return memory.Word(address);
    }
    std::memcpy(&word, sample.bytes.data() + offset, sizeof word);
    return word;
  }

  const StackSample& sample;
  MemorySnapshot& memory;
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

struct Walk {
  std::vector<uintptr_t> frames;
  uintptr_t sp = 0;       // Of the last frame.
  bool complete = false;  // It came to the fiber's outer frame, exactly.
};

bool HasUnwindTable(unw_addr_space_t space, Target& target, uintptr_t address) {
  unw_proc_info_t info;
  return unw_get_proc_info_by_ip(space, address, &info, &target) == 0;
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
// that depends on it. It points at a link, further up: take the first from which the walk succeeds.
// That may be a link that an earlier call left behind, which adds a frame that has ended.
Walk GuessFramePointer(unw_addr_space_t space, Target target, uintptr_t outer_frame, Walk partial) {
  int guesses = 0;
  for (uintptr_t link = partial.sp; link <= outer_frame && guesses < kMaxGuesses;
       link += kLinkBytes) {
    const uintptr_t caller = target.Word(link + sizeof link).value_or(0);
    if (caller == 0 || !HasUnwindTable(space, target, caller - 1)) continue;
    ++guesses;
    target.frame_pointer = link;
    Walk walk = WalkUp(space, target, outer_frame);
    if (walk.complete || walk.frames.size() == kMaxFrames) return walk;
  }
  return partial;
}

// Drops the parameters, and what says nothing to a reader.
std::string Shorten(std::string name) {
  constexpr std::string_view kAnonymous = "(anonymous namespace)::";
  for (size_t at; (at = name.find(kAnonymous)) != std::string::npos;) {
    name.erase(at, kAnonymous.size());
  }
  if (const size_t close = name.rfind(')'); close != std::string::npos) {
    int depth = 0;
    size_t at = close + 1;
    do {
      --at;
      depth += (name[at] == ')') - (name[at] == '(');
    } while (depth > 0 && at > 0);
    name.resize(at);
  }
  if (name.size() > kMaxNameBytes) name.replace(kMaxNameBytes, std::string::npos, "...");
  return name;
}

std::optional<std::string> SymbolAt(uintptr_t address) {
  char mangled[2048];
  unw_word_t offset = 0;
  unw_proc_info_t function;
  unw_addr_space_t local = unw_local_addr_space;
  // It finds the nearest symbol, which in a stripped file may be that of another function.
  if (unw_get_accessors(local)->get_proc_name(local, address, mangled, sizeof mangled, &offset,
                                              nullptr) != 0 ||
      unw_get_proc_info_by_ip(local, address, &function, nullptr) != 0 ||
      address - offset < function.start_ip) {
    return std::nullopt;
  }
  const std::unique_ptr<char, void (*)(void*)> demangled(
      abi::__cxa_demangle(mangled, nullptr, nullptr, nullptr), free);
  return Shorten(demangled && mangled[0] == '_' ? demangled.get() : mangled);
}

std::string FileAndOffsetOf(uintptr_t address) {
  struct Search {
    uintptr_t address;
    std::string found;
  } search{address, fmt::format("{:#x}", address)};
  const auto visit = [](dl_phdr_info* file, size_t, void* data) {
    auto& search = *static_cast<Search*>(data);
    const uintptr_t offset = search.address - file->dlpi_addr;
    for (const auto& segment : std::span(file->dlpi_phdr, file->dlpi_phnum)) {
      if (segment.p_type != PT_LOAD || offset - segment.p_vaddr >= segment.p_memsz) continue;
      const std::string_view path = *file->dlpi_name ? file->dlpi_name : program_invocation_name;
      search.found = fmt::format("{}+{:#x}", path.substr(path.rfind('/') + 1), offset);
      return 1;
    }
    return 0;
  };
  dl_iterate_phdr(visit, &search);
  return search.found;
}

}  // namespace

struct Unwinder::Parts {
  unw_addr_space_t space = nullptr;
  MemorySnapshot memory;
  std::unordered_map<uintptr_t, std::string> names;
};

Unwinder::Unwinder() : parts_(std::make_unique<Parts>()) {
  // The code is this process's own, so libunwind's way of finding its tables serves.
  unw_accessors_t accessors = *unw_get_accessors(unw_local_addr_space);
  accessors.access_mem = ReadMemory;
  accessors.access_reg = ReadRegister;
  accessors.get_dyn_info_list_addr = [](unw_addr_space_t, unw_word_t*, void*) -> int {
    return -UNW_ENOINFO;
  };
  parts_->space = unw_create_addr_space(&accessors, 0);
  if (parts_->space) unw_set_caching_policy(parts_->space, UNW_CACHE_GLOBAL);
}

Unwinder::~Unwinder() {
  if (!parts_->space) return;
  unw_flush_cache(parts_->space, 0, 0);
  unw_destroy_addr_space(parts_->space);
}

std::vector<uintptr_t> Unwinder::Unwind(const StackSample& sample) {
  const auto label = CopyObject<StackLabel>(StackListing::LabelOfStackAt(sample.sp));
  if (!label || !parts_->space) return {};
  const auto outer_frame = reinterpret_cast<uintptr_t>(label->outer_frame);
  const Target target{sample, parts_->memory, sample.frame_pointer.value_or(0)};
  Walk walk = WalkUp(parts_->space, target, outer_frame);
  if (!walk.complete && !sample.frame_pointer && walk.frames.size() < kMaxFrames) {
    walk = GuessFramePointer(parts_->space, target, outer_frame, std::move(walk));
  }
  if (walk.complete) walk.frames.pop_back();  // The same for every fiber.
  return walk.frames;
}

const std::string& Unwinder::NameOf(uintptr_t address) {
  std::string& name = parts_->names[address];
  if (name.empty()) name = SymbolAt(address).value_or(FileAndOffsetOf(address));
  return name;
}

}  // namespace flare::internal
