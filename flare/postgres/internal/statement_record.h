#pragma once

#include <string>

#include "flare/base/chrono.h"
#include "flare/base/status.h"
#include "flare/postgres/internal/target.h"
#include "flare/postgres/sql.h"
#include "flare/rpc/trace.h"

namespace flare::internal::postgres {

// The span of one statement, and its entry in the metrics of client calls. Neither has parameters.
class StatementRecord {
 public:
  StatementRecord(flare::postgres::Sql sql, const Target& target);

  // The wait for a connection is over. The metrics leave it out, or one slow statement would make
  // all look slow.
  void NoteConnection();

  // Returns `status`.
  Status End(Status status);

 private:
  const std::string method_;
  ScopedSpan span_;
  SteadyTime began_ = ReadSteadyClock();
};

}  // namespace flare::internal::postgres
