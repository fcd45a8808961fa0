// The SQLSTATE ends the message, so it goes wherever the Status does.
#include "flare/postgres/internal/failure.h"

#include <fmt/core.h>

#include <utility>

#include "flare/base/internal/text.h"
#include "flare/postgres/error.h"
#include "flare/rpc/status_code.h"

namespace flare {
namespace {

constexpr std::string_view kStateMark = " (SQLSTATE ";
constexpr size_t kStateBytes = 5;
constexpr std::string_view kUnknownOutcome = "08007";  // transaction_resolution_unknown
constexpr size_t kMaxTextBytes = 1024;                 // The server may quote a whole parameter.

// By the start of the SQLSTATE. The first that fits counts.
constexpr std::pair<std::string_view, int> kCodes[] = {
    {"22", rpc::STATUS_INVALID_ARGUMENT},     // data_exception
    {"23505", rpc::STATUS_ALREADY_EXISTS},    // unique_violation
    {"23", rpc::STATUS_FAILED_PRECONDITION},  // integrity_constraint_violation
    {internal::postgres::kReadOnlyState, rpc::STATUS_OUT_OF_SERVICE},
    {"25P02", rpc::STATUS_ABORTED},          // in_failed_sql_transaction
    {"40", rpc::STATUS_ABORTED},             // transaction_rollback
    {"53", rpc::STATUS_RESOURCE_EXHAUSTED},  // insufficient_resources
    {"55P03", rpc::STATUS_ABORTED},          // lock_not_available
    {"57014", rpc::STATUS_TIMEOUT},          // query_canceled, as by statement_timeout
};

int CodeOf(std::string_view state) {
  for (const auto& [start, code] : kCodes) {
    if (state.starts_with(start)) return code;
  }
  return rpc::STATUS_INTERNAL;
}

std::string_view FieldOf(const PGresult* result, int field) {
  const char* text = PQresultErrorField(result, field);
  return text ? text : "";
}

}  // namespace

namespace internal::postgres {

Status Failure(int code, std::string_view text) {
  return Status(code, fmt::format("postgres: {}", ToPrintable(Truncate(text, kMaxTextBytes))));
}

std::string OneLine(std::string_view text) {
  std::string line;
  while (!text.empty()) {
    const std::string_view piece = Trim(TakeUntil(&text, '\n'));
    if (!piece.empty() && !line.empty()) line += ' ';
    line += piece;
  }
  return line;
}

bool IsRefusal(const PGresult* result) {
  return FieldOf(result, PG_DIAG_SEVERITY_NONLOCALIZED) == "ERROR";
}

Status RefusalOf(const PGresult* result) {
  const std::string_view state = FieldOf(result, PG_DIAG_SQLSTATE);
  const Status plain = Failure(CodeOf(state), FieldOf(result, PG_DIAG_MESSAGE_PRIMARY));
  return Status(plain.code(),
                fmt::format("{}{}{})", plain.message(), kStateMark, ToPrintable(state)));
}

Status WithUnknownOutcome(const Status& failure) {
  return Status(failure.code(), fmt::format("{}; it may or may not have taken effect{}{})",
                                            failure.message(), kStateMark, kUnknownOutcome));
}

}  // namespace internal::postgres

namespace postgres {

std::string_view SqlState(const Status& status) {
  std::string_view text = status.message();
  if (text.size() <= kStateBytes || !text.ends_with(')')) return {};
  const std::string_view state = text.substr(text.size() - kStateBytes - 1, kStateBytes);
  text.remove_suffix(kStateBytes + 1);
  return text.ends_with(kStateMark) ? state : std::string_view();
}

bool IsOutcomeUnknown(const Status& status) { return SqlState(status) == kUnknownOutcome; }

}  // namespace postgres
}  // namespace flare
