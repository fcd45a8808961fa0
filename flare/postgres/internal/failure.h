// Making the failures that error.h describes.
#pragma once

#include <libpq-fe.h>

#include <string>
#include <string_view>

#include "flare/base/status.h"

namespace flare::internal::postgres {

inline constexpr std::string_view kReadOnlyState = "25006";  // read_only_sql_transaction

Status Failure(int code, std::string_view text);

// One of libpq's messages, which may have several lines, as one.
std::string OneLine(std::string_view text);

// Whether `result`, an error, says that the statement has failed and the session goes on.
bool IsRefusal(const PGresult* result);
Status RefusalOf(const PGresult* result);

Status WithUnknownOutcome(const Status& failure);

}  // namespace flare::internal::postgres
