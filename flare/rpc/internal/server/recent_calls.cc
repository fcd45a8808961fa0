#include "flare/rpc/internal/server/recent_calls.h"

#include <algorithm>
#include <atomic>
#include <deque>
#include <mutex>

#include "flare/base/internal/secret.h"
#include "flare/rpc/status_code.h"

namespace flare::internal {
namespace {

constexpr size_t kKept = 50;
constexpr size_t kMaxTextBytes = 300;
constexpr size_t kMaxMaskedBytes = 1024;
constexpr std::chrono::milliseconds kSpacing{10};

struct Log {
  std::atomic<SteadyTime> next_at{};
  std::mutex mutex;
  std::deque<RecentCall> calls;
};

Log& LogOf(bool failed) {
  static auto* logs = new Log[2];
  return logs[failed];
}

}  // namespace

void NoteRecentCall(RecentCall call) {
  Log& log = LogOf(call.code != 0);
  if (call.ended < log.next_at.load(std::memory_order_relaxed)) return;
  const std::unique_lock lock(log.mutex, std::try_to_lock);
  if (!lock) return;
  log.next_at = call.ended + kSpacing;
  // A parser's complaint quotes the request. Masking comes first, as it needs the whole of a URL.
  if (call.code == rpc::STATUS_PARSE_REQUEST) call.text = call.text.substr(0, call.text.find(':'));
  call.text = MaskSecrets(call.text.substr(0, kMaxMaskedBytes)).substr(0, kMaxTextBytes);
  if (log.calls.size() == kKept) log.calls.pop_front();
  log.calls.push_back(std::move(call));
}

std::vector<RecentCall> ReadRecentCalls() {
  std::vector<RecentCall> calls;
  for (const bool failed : {false, true}) {
    const std::lock_guard lock(LogOf(failed).mutex);
    calls.insert(calls.end(), LogOf(failed).calls.begin(), LogOf(failed).calls.end());
  }
  std::sort(calls.begin(), calls.end(),
            [](const RecentCall& a, const RecentCall& b) { return a.ended > b.ended; });
  return calls;
}

}  // namespace flare::internal
