#include "tools/press/load/books.h"

#include <sched.h>
#include <sys/sysinfo.h>

#include <algorithm>
#include <bit>

namespace flare::press {
namespace {

// A server chooses its codes and texts, so both are bounded.
constexpr size_t kMaxCauses = 32;
constexpr size_t kMaxExampleBytes = 300;

}  // namespace

void Tally::AddFailures(const std::string& cause, const std::string& example, uint64_t count) {
  const bool fits = failures.size() < kMaxCauses || failures.contains(cause);
  Failures& entry = fits ? failures[cause] : failures["other causes"];
  if (entry.count == 0) entry.example = example.substr(0, kMaxExampleBytes);
  entry.count += count;
  failed += count;
}

void Tally::Add(const Tally& other) {
  ok += other.ok;
  held += other.held;
  ended_in_window += other.ended_in_window;
  last_ok = std::max(last_ok, other.last_ok);
  latency.Add(other.latency);
  service.Add(other.service);
  lag.Add(other.lag);
  for (const auto& [cause, entry] : other.failures) AddFailures(cause, entry.example, entry.count);
}

void Tally::Clear() {
  ok = failed = held = ended_in_window = 0;
  last_ok = {};
  latency.Clear();
  service.Clear();
  lag.Clear();
  failures.clear();
}

Books::Books(SteadyTime start, SteadyTime end, bool open_loop)
    : start_(start),
      end_(end),
      open_loop_(open_loop),
      pages_(std::bit_ceil<size_t>(get_nprocs_conf())) {}

bool Books::Enter(Ticket& ticket, SteadyTime left, SteadyTime done,
                  const std::optional<Fault>& fault) {
  Page& page = pages_[static_cast<size_t>(sched_getcpu()) & (pages_.size() - 1)];
  const std::lock_guard lock(page.mutex);
  if (page.closed) return false;
  const SteadyTime due = ticket.due.load(std::memory_order_relaxed);
  ticket.due.store(kNever, std::memory_order_relaxed);

  Tally& tally = page.tallies[page.current];
  if (done >= start_ && done < end()) ++tally.ended_in_window;
  if (due < start_) return true;
  if (fault) {
    tally.AddFailures(fault->cause, fault->detail, 1);
  } else {
    ++tally.ok;
    tally.last_ok = std::max(tally.last_ok, done);
  }
  tally.latency.Record(done - due);
  if (open_loop_) {
    tally.service.Record(done - left);
    tally.lag.Record(left - due);
    if (ticket.held) ++tally.held;
  }
  return true;
}

void Books::Close() {
  for (Page& page : pages_) {
    const std::lock_guard lock(page.mutex);
    page.closed = true;
  }
}

void Books::Collect(Tally& sum) {
  for (Page& page : pages_) {
    Tally& full = page.tallies[page.current];
    {
      const std::lock_guard lock(page.mutex);
      page.current ^= 1;
    }
    sum.Add(full);
    full.Clear();
  }
}

}  // namespace flare::press
