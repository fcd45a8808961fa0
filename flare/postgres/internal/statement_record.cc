#include "flare/postgres/internal/statement_record.h"

#include <chrono>
#include <string_view>

#include "flare/base/internal/text.h"
#include "flare/postgres/error.h"
#include "flare/rpc/internal/call/call_metrics.h"

namespace flare::internal::postgres {
namespace {

constexpr std::string_view kPrefix = "postgres: ";
constexpr size_t kMaxMethodBytes = 200;

// The start of the statement, on one line. A program has only so many constants.
std::string MethodOf(flare::postgres::Sql sql) {
  std::string method(kPrefix);
  if (!sql.constant()) return method + "Sql::Trusted";
  for (const char c : Truncate(Trim(sql.text()), kMaxMethodBytes)) {
    const bool is_space = c == ' ' || c == '\t' || c == '\r' || c == '\n';
    if (!is_space || method.back() != ' ') method += is_space ? ' ' : c;
  }
  return method;
}

// Like "SELECT".
std::string_view OperationOf(flare::postgres::Sql sql, std::string_view method) {
  method.remove_prefix(kPrefix.size());
  return sql.constant() ? TakeUntil(&method, ' ') : "postgresql";
}

}  // namespace

StatementRecord::StatementRecord(flare::postgres::Sql sql, const Target& target)
    : method_(MethodOf(sql)), span_(OperationOf(sql, method_), Span::Kind::kClient) {
  if (!span_.recording()) return;
  span_.SetAttribute("db.system.name", "postgresql");
  span_.SetAttribute("db.namespace", target.database());
  span_.SetAttribute("server.address", target.first_host().name);
  span_.SetAttribute("server.port", target.first_host().port);
  if (!sql.constant()) return;
  span_.SetAttribute("db.operation.name", OperationOf(sql, method_));
  span_.SetAttribute("db.query.text", sql.text());
}

void StatementRecord::NoteConnection() {
  const SteadyTime now = ReadSteadyClock();
  span_.SetAttribute("flare.pool.wait_seconds",
                     std::chrono::duration<double>(now - began_).count());
  began_ = now;
}

Status StatementRecord::End(Status status) {
  CallMetrics::Of(CallMetrics::Side::kClient, method_)
      .Record(status.code(), ReadSteadyClock() - began_);
  const std::string_view state = flare::postgres::SqlState(status);
  if (!state.empty()) {
    span_.SetAttribute("db.response.status_code", state);
    span_.SetAttribute("error.type", state);
  }
  // The server's message may quote a parameter.
  span_.SetStatus(state.empty() ? status : Status(status.code(), "SQLSTATE " + std::string(state)));
  return status;
}

}  // namespace flare::internal::postgres
