// A file with a line of JSON for each call that a server has answered. docs/reference/tracing.md
// has the fields.
#pragma once

#include <cstddef>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "flare/base/chrono.h"
#include "flare/base/endpoint.h"
#include "flare/base/expected.h"
#include "flare/base/internal/log/spool.h"
#include "flare/rpc/internal/server/server_call.h"

namespace flare::internal {

// Thread-safe.
class AccessLog {
 public:
  struct Entry {
    const Endpoint& peer;
    std::string_view protocol;
    std::string_view method;
    int code;
    Duration latency;
    Duration queue_wait;
    std::optional<size_t> reply_bytes;
    std::optional<HttpSummary> http;
    std::string_view principal;
    std::string_view trace_id;
  };

  // Appends to the file at `path`, and to a new one there whenever that has been moved away.
  static Expected<std::unique_ptr<AccessLog>> Open(const std::string& path);
  explicit AccessLog(Spool::Deliver write);

  // Never waits. The line is dropped, and counted, if the file is too far behind.
  void Add(const Entry& entry);

  // Writes what waits, unless the file takes over two seconds for that. Later lines are lost.
  void Close();

 private:
  Spool spool_;
};

}  // namespace flare::internal
