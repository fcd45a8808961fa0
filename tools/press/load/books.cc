#include "tools/press/load/books.h"

#include <sched.h>
#include <sys/sysinfo.h>

#include <algorithm>
#include <bit>
#include <utility>

#include "tools/press/report/result.h"

namespace flare::press {
namespace {

Tally& PartOf(std::vector<Tally>& parts, size_t index) {
  if (index >= parts.size()) parts.resize(index + 1);
  return parts[index];
}

}  // namespace

Books::Books(SteadyTime start, const Settings& settings, size_t methods)
    : start_(start),
      end_(settings.duration_s() > 0 ? start + FromSeconds(settings.duration_s()) : kNever),
      open_loop_(settings.rate() > 0),
      by_method_(methods > 1),
      pages_(std::bit_ceil<size_t>(get_nprocs_conf())) {
  double end_s = 0;
  for (const Stage& stage : settings.stages()) {
    stage_ends_.push_back(start + FromSeconds(end_s += stage.duration_s()));
  }
}

SteadyTime Books::EndOfStage(SteadyTime time) const {
  const auto next = std::ranges::upper_bound(stage_ends_, time);
  return next == stage_ends_.end() ? end() : std::min(*next, end());
}

Books::Page& Books::LocalPage() {
  return pages_[static_cast<size_t>(sched_getcpu()) & (pages_.size() - 1)];
}

void Books::AddToParts(Tally& tally, size_t method, SteadyTime time, auto add) const {
  add(tally);
  if (by_method_ && method != kNoMethod) add(PartOf(tally.methods, method));
  if (stage_ends_.empty()) return;
  const auto stage = std::upper_bound(stage_ends_.begin(), stage_ends_.end() - 1, time);
  add(PartOf(tally.stages, stage - stage_ends_.begin()));
}

void Books::AddToSlice(Tally& tally, SteadyTime due, Nanoseconds latency, uint64_t count,
                       bool ok) const {
  if (stage_ends_.empty()) return;
  Slice& slice = tally.slices[(due - start_) / Slice::kLength];
  const auto calls = static_cast<double>(count);
  slice.calls += calls;
  slice.errors += ok ? 0 : calls;
  slice.sum_ns += calls * static_cast<double>(latency.count());
}

bool Books::Enter(Ticket& ticket, SteadyTime left, SteadyTime done,
                  const std::optional<Fault>& fault) {
  Page& page = LocalPage();
  const std::lock_guard lock(page.mutex);
  if (page.closed) return false;
  const SteadyTime due = ticket.due.load(std::memory_order_relaxed);
  const size_t method = ticket.method.load(std::memory_order_relaxed);
  ticket.due.store(kNever, std::memory_order_relaxed);
  ticket.heard.reset();

  Tally& tally = page.tallies[page.current];
  if (InWindow(done)) AddToParts(tally, method, done, [](Tally& part) { ++part.ended_in_window; });
  if (due < start_) {
    if (done >= end()) ++tally.hung;
    return true;
  }
  AddToParts(tally, method, due, [&](Tally& part) {
    ++(fault ? part.failed : part.ok);
    if (!fault) part.last_ok = std::max(part.last_ok, done);
    part.latency.Record(done - due);
  });
  AddToSlice(tally, due, done - due, 1, !fault);
  if (fault) tally.AddFailures(fault->cause, fault->detail, 1);
  if (open_loop_) {
    tally.service.Record(done - left);
    tally.lag.Record(left - due);
    if (ticket.held) ++tally.held;
  }
  return true;
}

void Books::EnterSent(const Ticket& ticket, SteadyTime now) {
  Page& page = LocalPage();
  const std::lock_guard lock(page.mutex);
  if (page.closed || !InWindow(now)) return;
  AddToParts(page.tallies[page.current], ticket.method.load(std::memory_order_relaxed), now,
             [](Tally& part) { ++part.messages_sent; });
}

void Books::EnterReceived(Ticket& ticket, SteadyTime now) {
  const std::optional<SteadyTime> previous = std::exchange(ticket.heard, now);
  const SteadyTime due = ticket.due.load(std::memory_order_relaxed);
  const size_t method = ticket.method.load(std::memory_order_relaxed);
  Page& page = LocalPage();
  const std::lock_guard lock(page.mutex);
  if (page.closed) return;
  Tally& tally = page.tallies[page.current];
  if (InWindow(now)) AddToParts(tally, method, now, [](Tally& part) { ++part.messages_received; });
  // A wait counts if any of it lies in the window, so that the longest are not the ones left out.
  if (now < start_ || previous.value_or(due) >= end()) return;
  AddToParts(tally, method, previous.value_or(due), [&](Tally& part) {
    (previous ? part.gaps : part.first_message).Record(now - previous.value_or(due));
  });
}

void Books::AddUnfinished(SteadyTime due, size_t method, uint64_t count, SteadyTime now,
                          Tally& sum) const {
  if (due < start_) sum.hung += count;
  if (!InWindow(due)) return;
  AddToParts(sum, method, due, [&](Tally& part) {
    part.unfinished += count;
    part.latency.Record(now - due, count);
  });
  AddToSlice(sum, due, now - due, count, false);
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
