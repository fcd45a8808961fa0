#include "flare/admin/internal/profiles/heap_profile.h"

#include <dlfcn.h>
#include <fmt/core.h>
#include <sys/auxv.h>
#include <sys/mman.h>

#include <algorithm>
#include <bit>
#include <cerrno>
#include <chrono>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <sstream>
#include <string>
#include <string_view>
#include <system_error>
#include <thread>
#include <utility>
#include <vector>

#include "flare/base/internal/text.h"
#include "flare/base/internal/unique_fd.h"
#include "flare/fiber/internal/placement/mallctl.h"

namespace flare::internal {
namespace {

constexpr std::chrono::milliseconds kTimeToMeasureRate{250};
constexpr std::chrono::seconds kTimeToFree{1};
constexpr uint64_t kSamplesPerSecond = 2000;  // Each unwinds, and takes a lock that all share.
constexpr uint64_t kMinPeriodBytes = uint64_t{16} << 10;
constexpr size_t kMaxDumpMib = 256;

Status CheckAllocator() {
  if (!mallctl) {
    return Status(ENOTSUP,
                  "a heap profile needs jemalloc: link the program with -ljemalloc, or start it "
                  "with LD_PRELOAD=libjemalloc.so.2 MALLOC_CONF=prof:true,prof_active:false");
  }
  if (ReadMallctl<bool>("config.prof") != true) {
    return Status(ENOTSUP, "this jemalloc was built without --enable-prof, which Debian's has");
  }
  if (ReadMallctl<bool>("opt.prof") != true) {
    return Status(ENOTSUP,
                  "jemalloc was started without profiling: start the program with "
                  "MALLOC_CONF=prof:true,prof_active:false");
  }
  return {};
}

// Since the start. Threads report theirs in batches, and without statistics it is zero.
uint64_t BytesEverAllocated() {
  WriteMallctl("epoch", uint64_t{1});
  constexpr int kAllArenas = 4096;
  uint64_t bytes = 0;
  for (const std::string_view kind : {"bin", "lextent"}) {
    for (unsigned i = 0; i < ReadMallctl<unsigned>(fmt::format("arenas.n{}s", kind).c_str()); ++i) {
      const auto size = ReadMallctl<size_t>(fmt::format("arenas.{}.{}.size", kind, i).c_str());
      const auto requests = ReadMallctl<uint64_t>(
          fmt::format("stats.arenas.{}.{}s.{}.nrequests", kAllArenas, kind, i).c_str());
      bytes += size.value_or(0) * requests.value_or(0);
    }
  }
  return bytes;
}

// Fine enough to find a small leak in a quiet server, and coarse enough not to slow a busy one.
uint64_t ChoosePeriod() {
  const uint64_t before = BytesEverAllocated();
  std::this_thread::sleep_for(kTimeToMeasureRate);
  const uint64_t rate = (std::max(BytesEverAllocated(), before) - before) *
                        (std::chrono::seconds(1) / kTimeToMeasureRate);
  return std::max(rate / kSamplesPerSecond, kMinPeriodBytes);
}

const void* FileOf(uintptr_t address) {
  Dl_info info{};
  return dladdr(reinterpret_cast<void*>(address), &info) != 0 ? info.dli_fbase : nullptr;
}

// The innermost frames are the allocator's. They can be told if it is a library of its own.
void DropAllocatorFrames(std::vector<uintptr_t>& stack) {
  const void* allocator = stack.empty() ? nullptr : FileOf(stack.front());
  if (allocator == FileOf(getauxval(AT_ENTRY))) return;
  stack.erase(stack.begin(),
              std::ranges::find_if(stack, [&](uintptr_t at) { return FileOf(at) != allocator; }));
}

// An object is sampled if it covers one of the points that lie at random in the stream of bytes.
Profile::Weight Estimate(double objects, double bytes, double period) {
  const double scale = -1 / std::expm1(-bytes / objects / period);
  return {std::llround(objects * scale), std::llround(bytes * scale)};
}

// "heap_v2/PERIOD", and for each stack "@ 0x... 0x..." and "t*: OBJECTS: BYTES [...]".
Profile ParseDump(std::string_view dump) {
  Profile profile;
  std::istringstream(std::string(TakeUntil(&dump, '\n').substr(sizeof "heap_v2"))) >>
      profile.period;
  while (!dump.empty()) {
    const std::string_view line = TakeUntil(&dump, '\n');
    if (!line.starts_with('@')) continue;
    std::vector<uintptr_t> stack;
    std::istringstream addresses(std::string(line.substr(1)));
    for (uintptr_t address = 0; addresses >> std::hex >> address;) stack.push_back(address - 1);
    DropAllocatorFrames(stack);

    std::istringstream totals{std::string(TakeUntil(&dump, '\n'))};
    std::string threads;
    char colon = 0;
    double objects = 0;
    double bytes = 0;
    if (!(totals >> threads >> objects >> colon >> bytes) || objects == 0 || bytes == 0) continue;
    profile.Add({"", "", std::move(stack)},
                Estimate(objects, bytes, static_cast<double>(profile.period)));
  }
  return profile;
}

// jemalloc writes only to a path, and the server may have no folder that it can write to.
Expected<Profile> Dump() {
  const UniqueFd file(memfd_create("flare-heap", MFD_CLOEXEC));
  const std::string path = fmt::format("/proc/self/fd/{}", file.get());
  if (const int error = file ? WriteMallctl("prof.dump", path.c_str()) : errno) {
    return Status(error, fmt::format("jemalloc cannot write its profile to {}: {}", path,
                                     std::generic_category().message(error)));
  }
  const auto dump = ReadFile(path, kMaxDumpMib);
  if (!dump) return dump.error();
  if (!dump->starts_with("heap_v2/")) return Status(EPROTO, "jemalloc's profile is not heap_v2");
  return ParseDump(*dump);
}

}  // namespace

Expected<Profile> TakeHeapProfile(const ProfileWindow& window) {
  if (Status status = CheckAllocator(); !status.ok()) return status;
  if (ReadMallctl<bool>("prof.active") == true) return Dump();

  const size_t usual_period_log = ReadMallctl<size_t>("prof.lg_sample").value_or(0);
  WriteMallctl("prof.reset", static_cast<size_t>(std::bit_width(ChoosePeriod() - 1)));
  const Duration began = window.elapsed();
  WriteMallctl("prof.active", true);
  window.Pause(Duration::max());
  WriteMallctl("prof.active", false);
  const Duration length = window.elapsed() - began;
  std::this_thread::sleep_for(kTimeToFree);
  Expected<Profile> profile = Dump();
  WriteMallctl("prof.reset", usual_period_log);
  if (profile) profile->length = length;
  return profile;
}

void HideFromHeapProfiles() {
  if (mallctl) WriteMallctl("thread.prof.active", false);
}

}  // namespace flare::internal
