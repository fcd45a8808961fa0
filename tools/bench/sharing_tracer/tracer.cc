// Templates are used here only with this file's own types. The linker keeps one copy of each, and
// one without instrumentation must not replace flare's.
#include "tools/bench/sharing_tracer/tracer.h"

#include <pthread.h>
#include <sys/mman.h>

#include <algorithm>
#include <atomic>
#include <bit>
#include <cinttypes>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <ctime>
#include <new>
#include <span>
#include <vector>

namespace flare::bench {
namespace {

constexpr uintptr_t kLineBytes = 64;
constexpr int kNoGroup = -1;

[[noreturn]] void GiveUp(const char* why) {
  fprintf(stderr, "the tracer %s\n", why);
  _Exit(1);
}

uintptr_t Number(const volatile void* address) { return reinterpret_cast<uintptr_t>(address); }

size_t Hash(uintptr_t key, int bits) { return key * 0x9e3779b97f4a7c15 >> (64 - bits); }

// Returns the slot of `key` in a table that only grows, which any thread may ask for.
template <class Slot, size_t kSize>
Slot& SlotOf(uintptr_t key, Slot (&table)[kSize]) {
  const size_t first = Hash(key, std::countr_zero(kSize));
  for (size_t i = 0; i < kSize; ++i) {
    Slot& slot = table[(first + i) % kSize];
    const std::atomic_ref slot_key(slot.key);
    uintptr_t there = slot_key;
    if ((there == 0 && slot_key.compare_exchange_strong(there, key)) || there == key) return slot;
  }
  GiveUp("has a full table");
}

enum Scope { kWithin, kAcross, kClock, kScopes };
constexpr const char* kScopeNames[] = {"within", "across", "clock"};

Scope ScopeOf(int one_group, int other_group) {
  if (one_group == kNoGroup || other_group == kNoGroup) return kClock;
  return one_group == other_group ? kWithin : kAcross;
}

struct alignas(8) Visit {
  bool operator==(const Visit&) const = default;

  uint32_t number;  // Among its thread's.
  uint16_t thread;  // From 1.
  int16_t group;
};

struct Line {
  uintptr_t key;  // Its address, in lines.
  Visit written_by;
};

Line lines_touched[size_t{1} << 20];

// One thread's dealings with one line.
struct Use {
  uintptr_t line;
  uint32_t next;        // In its bucket.
  uint32_t touched_in;  // The last visit that did.
  uint32_t written_in;
  uint32_t touches;
  uint32_t writes;
  uint32_t fetches[kScopes];
  Line* common;
  Visit version;  // The last write that this thread knows of.
  int group;
  int64_t first_ns;
  int64_t last_ns;
  uintptr_t written;  // An address in the line.
  uintptr_t writer;
  uintptr_t reader;
};

thread_local bool in_periodic_work = false;

// What one thread has touched. It lies in fresh pages, which hold zeros, and outlives its thread.
// A thread's periodic work has one of its own.
class ThreadTrace {
 public:
  static ThreadTrace& OfThisThread() {
    thread_local ThreadTrace* traces[2] = {};
    ThreadTrace*& own = traces[in_periodic_work];
    if (!own) [[unlikely]]
      own = Make();
    return *own;
  }

  static std::vector<Use> CopyAll() {
    std::vector<Use> all;
    for (const ThreadTrace* trace = newest_; trace; trace = trace->older_) {
      all.insert(all.end(), trace->uses_ + 1, trace->uses_ + 1 + trace->count_);
    }
    return all;
  }

  void BeginVisit() {
    ++visit_.number;
    timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    now_ns_ = now.tv_sec * 1'000'000'000 + now.tv_nsec;
  }

  void Touch(uintptr_t address, bool write, uintptr_t caller) {
    const bool on_fiber = Number(__builtin_frame_address(0)) - stack_ >= stack_bytes_;
    if (on_fiber && !on_fiber_) BeginVisit();
    on_fiber_ = on_fiber;

    Use& use = UseOf(address / kLineBytes);
    if (use.touched_in != visit_.number) {
      Fetch(use);
      if (!write) use.reader = caller;
    }
    if (write && use.written_in != visit_.number) {
      use.written_in = visit_.number;
      ++use.writes;
      use.written = address;
      use.writer = caller;
      std::atomic_ref(use.common->written_by)
          .store(use.version = visit_, std::memory_order_relaxed);
    }
  }

 private:
  static constexpr int kBucketBits = 14;
  static constexpr uint32_t kMaxLines = std::size(lines_touched);

  [[gnu::noinline]] static ThreadTrace* Make() {
    void* pages = mmap(nullptr, sizeof(ThreadTrace), PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (pages == MAP_FAILED) GiveUp("is out of memory");
    auto* trace = new (pages) ThreadTrace;
    trace->FindStack();
    trace->visit_.thread = ++threads_;
    trace->BeginVisit();
    trace->older_ = newest_;
    while (!newest_.compare_exchange_weak(trace->older_, trace)) {
    }
    return trace;
  }

  void FindStack() {
    pthread_attr_t attributes;
    void* lowest = nullptr;
    if (pthread_getattr_np(pthread_self(), &attributes) != 0) GiveUp("cannot find a stack");
    pthread_attr_getstack(&attributes, &lowest, &stack_bytes_);
    pthread_attr_destroy(&attributes);
    stack_ = Number(lowest);
  }

  void Fetch(Use& use) const {
    use.touched_in = visit_.number;
    use.last_ns = now_ns_;
    ++use.touches;
    const Visit latest = std::atomic_ref(use.common->written_by).load(std::memory_order_relaxed);
    if (latest == use.version) return;
    use.version = latest;
    ++use.fetches[ScopeOf(use.group, latest.group)];
  }

  Use& UseOf(uintptr_t line) {
    uint32_t& first = buckets_[Hash(line, kBucketBits)];
    for (uint32_t i = first; i != 0; i = uses_[i].next) {
      if (uses_[i].line == line) return uses_[i];
    }
    return AddUse(line, &first);
  }

  [[gnu::noinline]] Use& AddUse(uintptr_t line, uint32_t* first) {
    const uint32_t index = count_ + 1;
    if (index == kMaxLines) GiveUp("has no room for more lines");
    if (visit_.group == kNoGroup && !in_periodic_work) ReadGroup();
    Use& use = uses_[index];
    use.line = line;
    use.next = *first;
    use.common = &SlotOf(line, lines_touched);
    use.group = visit_.group;
    use.first_ns = now_ns_;
    count_ = *first = index;
    return use;
  }

  // A worker is named like flare-3.12. A new one does a little before it takes its name.
  void ReadGroup() {
    char name[16] = {};
    pthread_getname_np(pthread_self(), name, sizeof name);
    int group = 0;
    int worker = 0;
    // NOLINTNEXTLINE(bugprone-unchecked-string-to-number-conversion)
    if (sscanf(name, "flare-%d.%d", &group, &worker) == 2) visit_.group = group;
  }

  static inline std::atomic<ThreadTrace*> newest_{nullptr};
  static inline std::atomic<uint16_t> threads_{0};

  ThreadTrace* older_ = nullptr;
  uintptr_t stack_ = 0;
  size_t stack_bytes_ = 0;
  bool on_fiber_ = false;
  Visit visit_{.number = 0, .thread = 0, .group = kNoGroup};
  int64_t now_ns_ = 0;  // When that began.
  std::atomic<uint32_t> count_{0};
  uint32_t buckets_[1 << kBucketBits];
  Use uses_[kMaxLines];  // From 1.
};

// The latest object at an address. The allocator reuses addresses, so the table does not fill up.
struct Allocation {
  uintptr_t key;  // Its address.
  size_t size;
  uintptr_t site;
  uint64_t serial;
};

Allocation allocations[size_t{1} << 19];
constinit std::atomic<uint64_t> allocation_count{0};

alignas(kLineBytes) constinit std::atomic<bool> tracing{false};

// The bound in the header, for one of a line's `uses`.
uint64_t MostFetches(const Use& own, std::span<const Use> uses, Scope scope) {
  uint64_t touches = 0;
  uint64_t writes = 0;
  for (const Use& other : uses) {
    const bool same_time = other.first_ns <= own.last_ns && own.first_ns <= other.last_ns;
    if (&other == &own || !same_time || ScopeOf(own.group, other.group) != scope) continue;
    touches += other.touches;
    writes += other.writes;
  }
  const uint64_t most = writes + std::min<uint64_t>(own.writes, touches);
  return std::clamp<uint64_t>(most, own.fetches[scope], own.touches);
}

struct SharedLine {
  Scope scope;
  std::span<const Use> uses;
  uintptr_t address;
  uint64_t seen = 0;
  uint64_t most = 0;
  const Allocation* object = nullptr;
};

// `all` are in the order of their lines.
std::vector<SharedLine> FindSharedLines(std::span<const Use> all) {
  std::vector<SharedLine> shared;
  for (auto first = all.begin(); first != all.end();) {
    const std::span uses(first, std::ranges::upper_bound(all, first->line, {}, &Use::line));
    first = uses.end();
    const uintptr_t address = std::ranges::max_element(uses, {}, &Use::writes)->written;
    if (address == 0) continue;
    for (const Scope scope : {kWithin, kAcross, kClock}) {
      SharedLine line{scope, uses, address};
      for (const Use& use : uses) {
        line.seen += use.fetches[scope];
        line.most += MostFetches(use, uses, scope);
      }
      if (line.most != 0) shared.push_back(line);
    }
  }
  return shared;
}

void FindObjects(std::span<SharedLine> lines) {
  for (const Allocation& object : allocations) {
    const uintptr_t start = object.key;
    auto line = std::ranges::lower_bound(lines, start, {}, &SharedLine::address);
    for (; line != lines.end() && line->address < start + object.size; ++line) {
      if (!line->object || line->object->serial < object.serial) line->object = &object;
    }
  }
}

void PrintCallers(FILE* file, const char* key, std::span<const Use> uses, uintptr_t Use::*caller) {
  fprintf(file, R"(, "%s": [)", key);
  const char* separator = "";
  for (auto use = uses.begin(); use != uses.end(); ++use) {
    const uintptr_t own = *use.*caller;
    if (own == 0 || std::ranges::find(uses.begin(), use, own, caller) != use) continue;
    fprintf(file, "%s%" PRIuPTR, separator, own);
    separator = ", ";
  }
  fputs("]", file);
}

void Print(FILE* file, const SharedLine& line) {
  const Allocation* object = line.object;
  fprintf(file, R"({"scope": "%s", "seen": %)" PRIu64 R"(, "most": %)" PRIu64,
          kScopeNames[line.scope], line.seen, line.most);
  fprintf(file, R"(, "address": %)" PRIuPTR, line.address);
  fprintf(file, R"(, "site": %)" PRIuPTR R"(, "offset": %)" PRIuPTR, object ? object->site : 0,
          object ? line.address - object->key : 0);
  PrintCallers(file, "writers", line.uses, &Use::writer);
  PrintCallers(file, "readers", line.uses, &Use::reader);
  fputs("}", file);
}

}  // namespace

void BeginTrace() { tracing = true; }

// A thread that is inside a hook may still add one touch.
void EndTrace() { tracing = false; }

bool WriteTrace(const char* path) {
  std::vector<Use> uses = ThreadTrace::CopyAll();
  std::ranges::sort(uses, {}, &Use::line);
  std::vector<SharedLine> lines = FindSharedLines(uses);
  FindObjects(lines);

  FILE* file = fopen(path, "w");
  if (!file) return false;
  fputs("[", file);
  for (const SharedLine& line : lines) {
    if (&line != lines.data()) fputs(",\n", file);
    Print(file, line);
  }
  fputs("]\n", file);
  return fclose(file) == 0;
}

PeriodicWork::PeriodicWork() {
  in_periodic_work = true;
  NotePoll();
}

PeriodicWork::~PeriodicWork() { in_periodic_work = false; }

void NoteAccess(const volatile void* address, size_t size, bool write, const void* caller) {
  if (!tracing.load(std::memory_order_relaxed)) return;
  ThreadTrace& trace = ThreadTrace::OfThisThread();
  const uintptr_t end = Number(address) + size;
  for (uintptr_t at = Number(address); at < end; at = (at | (kLineBytes - 1)) + 1) {
    trace.Touch(at, write, Number(caller));
  }
}

void NoteAllocation(void* address, size_t size, const void* caller) {
  Allocation& slot = SlotOf(Number(address), allocations);
  slot.size = size;
  slot.site = Number(caller);
  slot.serial = ++allocation_count;
}

void NotePoll() {
  if (tracing.load(std::memory_order_relaxed)) ThreadTrace::OfThisThread().BeginVisit();
}

}  // namespace flare::bench
