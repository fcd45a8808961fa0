// The process's latest slow and failed calls, for the status page.
#pragma once

#include <chrono>
#include <string>
#include <string_view>
#include <vector>

#include "flare/base/chrono.h"
#include "flare/base/endpoint.h"

namespace flare::internal {

inline constexpr std::chrono::milliseconds kSlowCall{100};

struct RecentCall {
  SteadyTime ended;
  std::string_view method;  // Must last for ever, as a Method's name does.
  Endpoint peer;
  Duration queue_wait{};
  Duration handler{};
  int code = 0;
  std::string text;
  std::string trace_id = {};  // Empty if it was in no trace.
};

// The text of a failure for others than its caller: short, and without what looks like a secret.
std::string ErrorTextToShow(int code, std::string_view text);

// For a call that failed or was slow. Keeps the last 50 of each kind, and at most one in 10 ms, so
// that a storm of them writes nothing that is shared. Never waits. What looks like a secret in its
// text is not kept.
void NoteRecentCall(RecentCall call);

// Both kinds, the latest first.
std::vector<RecentCall> ReadRecentCalls();

}  // namespace flare::internal
