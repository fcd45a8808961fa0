#include "flare/fiber/internal/diagnosis/symbols.h"

#include <dwarf.h>
#include <elfutils/libdw.h>
#include <elfutils/libdwelf.h>
#include <fcntl.h>
#include <fmt/core.h>
#include <gelf.h>
#include <link.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <memory>
#include <string_view>
#include <utility>

#include "flare/base/internal/unique_fd.h"
#include "flare/fiber/internal/diagnosis/function_name.h"

namespace flare::internal {
namespace {

// What a file says of one address. It points into the file's ElfFile.
struct Place {
  const char* symbol = nullptr;
  std::vector<Dwarf_Die> inlined;  // Outermost first.
  const char* source = nullptr;    // Of the innermost function.
  int line = 0;
};

// By address, as the file has it.
using Places = std::map<uintptr_t, Place>;

template <class F>
void ForEachIn(Places& places, uintptr_t begin, uintptr_t end, F visit) {
  if (begin == 0) return;  // Code that the linker has dropped.
  for (auto at = places.lower_bound(begin); at != places.end() && at->first < end; ++at) {
    visit(at->first, at->second);
  }
}

template <class F>
void ForEachIn(Places& places, Dwarf_Die& die, F visit) {
  Dwarf_Addr base = 0;
  Dwarf_Addr begin = 0;
  Dwarf_Addr end = 0;
  for (ptrdiff_t next = 0; (next = dwarf_ranges(&die, next, &base, &begin, &end)) > 0;) {
    ForEachIn(places, begin, end, visit);
  }
}

std::string Hex(std::span<const unsigned char> bytes) {
  std::string text;
  for (const unsigned char byte : bytes) text += fmt::format("{:02x}", byte);
  return text;
}

struct LoadedFile {
  bool is_program() const { return path.empty(); }
  bool is_system_library() const {
    return path.starts_with("/lib") || path.starts_with("/usr/lib");
  }

  std::string path;
  std::string build_id;  // May be empty.
  uintptr_t bias = 0;
  Places places;
};

std::string BuildIdOf(const dl_phdr_info& file) {
  for (const auto& segment : std::span(file.dlpi_phdr, file.dlpi_phnum)) {
    if (segment.p_type != PT_NOTE) continue;
    const size_t unit = std::max<size_t>(segment.p_align, 4);
    const auto padded = [&](size_t bytes) { return (bytes + unit - 1) / unit * unit; };
    const auto* notes = reinterpret_cast<const unsigned char*>(file.dlpi_addr + segment.p_vaddr);
    for (size_t at = 0; at + sizeof(ElfW(Nhdr)) <= segment.p_memsz;) {
      const auto* note = reinterpret_cast<const ElfW(Nhdr)*>(notes + at);
      const size_t body = padded(at + sizeof *note + note->n_namesz);
      at = padded(body + note->n_descsz);
      if (note->n_type == NT_GNU_BUILD_ID && note->n_namesz == sizeof ELF_NOTE_GNU &&
          at <= segment.p_memsz) {
        return Hex({notes + body, note->n_descsz});
      }
    }
  }
  return {};
}

// Those that hold any of `addresses`.
std::vector<LoadedFile> FindFiles(std::span<const uintptr_t> addresses) {
  struct Search {
    Places wanted;
    std::vector<LoadedFile> files;
  } search;
  for (const uintptr_t address : addresses) search.wanted[address];
  const auto visit = [](dl_phdr_info* info, size_t, void* data) {
    auto& search = *static_cast<Search*>(data);
    Places places;
    for (const auto& segment : std::span(info->dlpi_phdr, info->dlpi_phnum)) {
      if (segment.p_type != PT_LOAD) continue;
      const uintptr_t begin = info->dlpi_addr + segment.p_vaddr;
      ForEachIn(search.wanted, begin, begin + segment.p_memsz,
                [&](uintptr_t address, Place&) { places[address - info->dlpi_addr]; });
    }
    if (places.empty()) return 0;
    search.files.push_back({info->dlpi_name, BuildIdOf(*info), info->dlpi_addr, std::move(places)});
    return 0;
  };
  dl_iterate_phdr(visit, &search);
  return std::move(search.files);
}

class ElfFile {
 public:
  // Its separate debug file if that is installed, and else the file itself. If an upgrade has
  // replaced that, it says nothing.
  explicit ElfFile(const LoadedFile& file) {
    [[maybe_unused]] static const unsigned version = elf_version(EV_CURRENT);
    const std::string& id = file.build_id;
    const auto debug_file = [&] {
      return fmt::format("/usr/lib/debug/.build-id/{}/{}.debug", id.substr(0, 2), id.substr(2));
    };
    if (id.empty() || !Open(debug_file(), id)) {
      Open(file.is_program() ? "/proc/self/exe" : file.path, id);
    }
  }

  void ReadSymbols(Places& places) const {
    for (Elf_Scn* section = nullptr; (section = elf_nextscn(elf_.get(), section));) {
      GElf_Shdr header;
      if (!gelf_getshdr(section, &header)) continue;
      if (header.sh_type != SHT_SYMTAB && header.sh_type != SHT_DYNSYM) continue;
      Elf_Data* table = elf_getdata(section, nullptr);
      GElf_Sym symbol;
      for (int i = 0; gelf_getsym(table, i, &symbol); ++i) {
        if (GELF_ST_TYPE(symbol.st_info) != STT_FUNC) continue;
        ForEachIn(places, symbol.st_value, symbol.st_value + symbol.st_size, [&](auto, Place& at) {
          const char* name = elf_strptr(elf_.get(), header.sh_link, symbol.st_name);
          // Of aliases such as __GI___poll and poll, the shortest is the one that people know.
          if (name && (!at.symbol || strcspn(name, "@") < strcspn(at.symbol, "@")))
            at.symbol = name;
        });
      }
    }
  }

  void ReadDebugInformation(Places& places) {
    if (elf_) dwarf_.reset(dwarf_begin_elf(elf_.get(), DWARF_C_READ, nullptr));
    Dwarf_CU* unit = nullptr;
    Dwarf_Die root;
    while (dwarf_get_units(dwarf_.get(), unit, &unit, nullptr, nullptr, &root, nullptr) == 0) {
      // Every unit that uses an inline function may claim the one copy that the linker has kept.
      Places mine;
      ForEachIn(places, root, [&](uintptr_t address, const Place& place) {
        Dwarf_Line* line = place.source ? nullptr : dwarf_getsrc_die(&root, address);
        if (!line) return;
        Place& found = mine[address] = place;
        found.source = dwarf_linesrc(line, nullptr, nullptr);
        dwarf_lineno(line, &found.line);
      });
      if (mine.empty()) continue;
      FindInlined(root, /*in_function=*/false, mine);
      for (auto& [address, place] : mine) places[address] = std::move(place);
    }
  }

 private:
  bool Open(const std::string& path, std::string_view build_id) {
    elf_.reset();
    fd_ = UniqueFd(open(path.c_str(), O_RDONLY | O_CLOEXEC));
    if (fd_) elf_.reset(elf_begin(fd_.get(), ELF_C_READ_MMAP, nullptr));
    const void* id = nullptr;
    const size_t bytes = elf_ ? std::max<ssize_t>(dwelf_elf_gnu_build_id(elf_.get(), &id), 0) : 0;
    if (Hex({static_cast<const unsigned char*>(id), bytes}) != build_id) elf_.reset();
    return elf_ != nullptr;
  }

  // Most of a unit describes classes, and only a local one, such as a lambda's, can hold code.
  static void FindInlined(Dwarf_Die& parent, bool in_function, Places& places) {
    Dwarf_Die die;
    for (int end = dwarf_child(&parent, &die); end == 0; end = dwarf_siblingof(&die, &die)) {
      const int tag = dwarf_tag(&die);
      if (tag == DW_TAG_inlined_subroutine) {
        ForEachIn(places, die, [&](auto, Place& place) { place.inlined.push_back(die); });
      }
      const bool function = in_function || tag == DW_TAG_subprogram;
      if (function || tag == DW_TAG_namespace) FindInlined(die, function, places);
    }
  }

  UniqueFd fd_;
  std::unique_ptr<Elf, int (*)(Elf*)> elf_{nullptr, elf_end};
  std::unique_ptr<Dwarf, int (*)(Dwarf*)> dwarf_{nullptr, dwarf_end};
};

const char* SymbolOf(Dwarf_Die inlined) {
  Dwarf_Attribute attribute;
  const char* name =
      dwarf_formstring(dwarf_attr_integrate(&inlined, DW_AT_linkage_name, &attribute));
  return name ? name : dwarf_diename(&inlined);
}

// The source and the line of the call that was inlined.
std::pair<const char*, int> CallSiteOf(Dwarf_Die inlined) {
  const auto number = [&](unsigned name) {
    Dwarf_Attribute attribute;
    Dwarf_Word value = 0;
    dwarf_formudata(dwarf_attr(&inlined, name, &attribute), &value);
    return value;
  };
  Dwarf_Die unit;
  Dwarf_Files* files = nullptr;
  dwarf_getsrcfiles(dwarf_diecu(&inlined, &unit, nullptr, nullptr), &files, nullptr);
  return {dwarf_filesrc(files, number(DW_AT_call_file), nullptr, nullptr),
          static_cast<int>(number(DW_AT_call_line))};
}

std::vector<Frame> FramesAt(const LoadedFile& file, uintptr_t address, const Place& place) {
  std::pair site(place.source, place.line);
  const auto frame_of = [&](const char* symbol) {
    Frame frame{symbol ? FunctionNameOf(symbol) : "", site.first ? site.first : "", site.second};
    frame.own = !frame.function.empty() && !file.is_system_library() &&
                !IsLibraryFunction(frame.function, frame.file);
    return frame;
  };
  std::vector<Frame> frames;
  for (auto inlined = place.inlined.rbegin(); inlined != place.inlined.rend(); ++inlined) {
    if (Frame frame = frame_of(SymbolOf(*inlined)); frame.own) frames.push_back(std::move(frame));
    site = CallSiteOf(*inlined);
  }
  Frame& outermost = frames.emplace_back(frame_of(place.symbol));
  if (outermost.function.empty()) {
    const std::string path = file.is_program() ? program_invocation_name : file.path;
    outermost.function = fmt::format("{}+{:#x}", path.substr(path.rfind('/') + 1), address);
  }
  return frames;
}

}  // namespace

Symbols::Symbols(std::span<const uintptr_t> addresses) {
  for (LoadedFile& file : FindFiles(addresses)) {
    ElfFile elf(file);
    elf.ReadSymbols(file.places);
    if (!file.is_system_library()) elf.ReadDebugInformation(file.places);
    for (const auto& [address, place] : file.places) {
      frames_[address + file.bias] = FramesAt(file, address, place);
    }
  }
}

std::vector<Frame> Symbols::FramesOf(std::span<const uintptr_t> stack) const {
  std::vector<Frame> frames;
  for (const uintptr_t address : stack) {
    if (const auto found = frames_.find(address); found != frames_.end()) {
      frames.insert(frames.end(), found->second.begin(), found->second.end());
    } else {
      frames.push_back({fmt::format("{:#x}", address)});
    }
  }
  return frames;
}

std::string DescribeFrames(std::span<const Frame> frames) {
  std::string text;
  for (const Frame& frame : frames) text += (text.empty() ? "" : " <- ") + frame.function;
  return text;
}

}  // namespace flare::internal
