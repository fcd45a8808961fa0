#pragma once

#include <vector>

#include "flare/base/internal/function.h"
#include "flare/base/status.h"
#include "flare/postgres/internal/values.h"
#include "flare/postgres/sql.h"

namespace flare::internal::postgres {

// What to run, and where its rows go, without their C++ types.
struct Statement {
  flare::postgres::Sql sql;
  std::vector<Parameter> parameters = {};
  // A failure abandons the statement. Without it, rows are dropped.
  Function<Status(Fields)> take_row = nullptr;
  // Whether `take_row` keeps none. Then their size has no limit, and the timeout is for each.
  bool streams = false;
};

// The failures of QueryOne.
Status NoRow();
Status SeveralRows();

// What a callback of ForEach means by its result.
Status Verdict(bool go_on);
inline Status Verdict(Status status) { return status; }

}  // namespace flare::internal::postgres
