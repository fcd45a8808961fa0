#include "flare/rpc/internal/server/recent_calls.h"

#include <algorithm>
#include <atomic>
#include <deque>
#include <mutex>

#include "flare/base/internal/secret.h"
#include "flare/base/internal/text.h"
#include "flare/rpc/status_code.h"

namespace flare::internal {
namespace {

constexpr size_t kKept = 50;
constexpr size_t kMaxTextBytes = 300;
constexpr size_t kMaxMaskedBytes = 1024;
constexpr std::chrono::milliseconds kSpacing{10};

struct Ring {
  std::atomic<SteadyTime> next_at{};
  std::mutex mutex;
  std::deque<RecentCall> calls;
};

Ring& RingOf(bool failed) {
  static auto* rings = new Ring[2];
  return rings[failed];
}

}  // namespace

// A parser's complaint quotes the request. Masking comes first, as it needs the whole of a URL.
std::string ErrorTextToShow(int code, std::string_view text) {
  if (code == rpc::STATUS_PARSE_REQUEST) text = text.substr(0, text.find(':'));
  return std::string(Truncate(MaskSecrets(text.substr(0, kMaxMaskedBytes)), kMaxTextBytes));
}

void NoteRecentCall(RecentCall call) {
  Ring& ring = RingOf(call.code != 0);
  if (call.ended < ring.next_at.load(std::memory_order_relaxed)) return;
  const std::unique_lock lock(ring.mutex, std::try_to_lock);
  if (!lock) return;
  ring.next_at = call.ended + kSpacing;
  call.text = ErrorTextToShow(call.code, call.text);
  if (ring.calls.size() == kKept) ring.calls.pop_front();
  ring.calls.push_back(std::move(call));
}

std::vector<RecentCall> ReadRecentCalls() {
  std::vector<RecentCall> calls;
  for (const bool failed : {false, true}) {
    const std::lock_guard lock(RingOf(failed).mutex);
    calls.insert(calls.end(), RingOf(failed).calls.begin(), RingOf(failed).calls.end());
  }
  std::sort(calls.begin(), calls.end(),
            [](const RecentCall& a, const RecentCall& b) { return a.ended > b.ended; });
  return calls;
}

}  // namespace flare::internal
