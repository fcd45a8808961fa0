// Logging in a forked child. It goes round glog and localtime, as a thread that the child lacks may
// hold their locks.
#pragma once

#include <string_view>

#include "flare/base/internal/log/log_queue.h"
#include "flare/base/internal/log/logging.h"

namespace flare::internal {

// In the parent, before any fork: notes the time zone.
void PrepareChildLog();

// Likewise: has a child's lines given to `sink`, instead of written to stderr.
void SetChildLogSink(void (*sink)(LogLine line));

// In glog's format.
void LogInChild(Severity severity, LogSite site, std::string_view message);

}  // namespace flare::internal
