#include "flare/fiber/internal/diagnosis/memory_snapshot.h"

#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

#include <cstring>

namespace flare::internal {

size_t CopyMemory(uintptr_t address, std::span<std::byte> to) {
  const iovec local{to.data(), to.size()};
  // NOLINTNEXTLINE(performance-no-int-to-ptr): only the kernel follows it.
  const iovec remote{reinterpret_cast<void*>(address), to.size()};
  const long copied = syscall(SYS_process_vm_readv, getpid(), &local, 1UL, &remote, 1UL, 0UL);
  return copied < 0 ? 0 : copied;
}

std::optional<uintptr_t> MemorySnapshot::Word(uintptr_t address) {
  const size_t offset = address % kPageBytes;
  const auto [entry, added] = pages_.try_emplace(address - offset);
  std::vector<std::byte>& page = entry->second;
  uintptr_t word = 0;
  if (added) {
    page.resize(kPageBytes + sizeof word);  // For a word that straddles two pages.
    page.resize(CopyMemory(entry->first, page));
  }
  if (offset + sizeof word > page.size()) return std::nullopt;
  std::memcpy(&word, page.data() + offset, sizeof word);
  return word;
}

}  // namespace flare::internal
