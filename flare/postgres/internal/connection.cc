#include "flare/postgres/internal/connection.h"

#include <fmt/core.h>
#include <openssl/ssl.h>
#include <poll.h>

#include <charconv>
#include <chrono>
#include <string>
#include <utility>

#include "flare/base/logging.h"
#include "flare/fiber/descriptor.h"
#include "flare/postgres/error.h"
#include "flare/postgres/internal/cancel.h"
#include "flare/postgres/internal/failure.h"
#include "flare/rpc/status_code.h"

namespace flare::internal::postgres {
namespace {

constexpr Oid kByteaType = 17;
constexpr size_t kMaxParameterBytes = size_t{1} << 30;  // What one message may have.
constexpr size_t kBytesPerField = sizeof(std::string);  // What one costs to keep, beyond its text.
constexpr std::chrono::seconds kRecoveryTimeout{5};
// The server ignores a cancellation that comes before it has begun the statement.
constexpr std::chrono::milliseconds kCancelPeriod{100};
constexpr int kMaxUnaskedReads = 64;  // A session that listens to a busy channel is never quiet.

Status Invalid(std::string_view text) { return Failure(rpc::STATUS_INVALID_ARGUMENT, text); }

// libpq would take a zero byte for the end.
Status Check(const Statement& statement) {
  if (statement.sql.text().find('\0') != std::string_view::npos) {
    return Invalid("the statement has a zero byte");
  }
  size_t bytes = 0;
  int place = 0;
  for (const Parameter& parameter : statement.parameters) {
    ++place;
    if (!parameter.data) continue;
    bytes += parameter.data->size();
    if (!parameter.is_bytes && parameter.data->find('\0') != std::string::npos) {
      return Invalid(fmt::format("the text for ${} has a zero byte", place));
    }
  }
  return bytes < kMaxParameterBytes ? Status() : Invalid("the parameters exceed 1 GiB");
}

int64_t RowCountOf(PGresult* result) {
  const std::string_view text = PQcmdTuples(result);
  int64_t rows = 0;
  std::from_chars(text.data(), text.data() + text.size(), rows);
  return rows;
}

// libpq may read only a part of a TLS record. The socket shows nothing of the rest.
bool HasDecryptedInput(PGconn* session) {
  const auto* tls = static_cast<const SSL*>(PQsslStruct(session, "OpenSSL"));
  return tls && SSL_pending(tls) > 0;
}

}  // namespace

Connection::Connection(Session session) : session_(std::move(session)) {
  PQsetNoticeReceiver(session_.get(), OnNotice, this);
}

// An error that comes between statements, as when the server stops, arrives as a notice.
void Connection::OnNotice(void* connection, const PGresult* notice) {
  const char* const field = PQresultErrorField(notice, PG_DIAG_SEVERITY_NONLOCALIZED);
  const std::string_view severity = field ? field : "";
  if (severity == "FATAL" || severity == "PANIC") {
    static_cast<Connection*>(connection)->broken_ = true;
  } else if (severity == "WARNING") {
    FLARE_LOG_WARNING_EVERY_SECOND("postgres: {}", OneLine(PQresultErrorMessage(notice)));
  }
}

Connection::State Connection::state() const {
  if (broken_) return State::kBroken;
  switch (PQtransactionStatus(session_.get())) {
    case PQTRANS_IDLE:
      return read_only_ ? State::kBroken : State::kIdle;
    case PQTRANS_INTRANS:
      return State::kInTransaction;
    case PQTRANS_INERROR:
      return State::kInFailedTransaction;
    case PQTRANS_ACTIVE:
      return State::kBusy;
    default:
      return State::kBroken;
  }
}

bool Connection::IsAlive() {
  for (int reads = 0; reads != kMaxUnaskedReads && state() != State::kBroken; ++reads) {
    while (PGnotify* notification = PQnotifies(session_.get())) PQfreemem(notification);
    pollfd socket{.fd = PQsocket(session_.get()), .events = POLLIN, .revents = 0};
    if (poll(&socket, 1, 0) <= 0) break;
    if (!PQconsumeInput(session_.get())) broken_ = true;
  }
  return state() != State::kBroken;
}

Connection::Outcome Connection::Run(const Statement& statement, Limits limits) {
  if (limits.wait.reached()) return {limits.wait.GiveUp("postgres")};
  if (Status fault = Check(statement); !fault.ok()) return {std::move(fault)};
  Status sent = Queue(statement);
  if (sent.ok()) sent = Flush(limits.wait);
  if (sent.ok()) return ReadResults(statement, limits);
  broken_ = true;  // Half of a message cannot be taken back.
  return {.status = std::move(sent), .abandoned = true};
}

Status Connection::Queue(const Statement& statement) {
  std::vector<Oid> types;
  std::vector<const char*> values;
  std::vector<int> sizes;
  std::vector<int> binary;
  for (const Parameter& parameter : statement.parameters) {
    types.push_back(parameter.is_bytes ? kByteaType : InvalidOid);  // The server infers the others.
    values.push_back(parameter.data ? parameter.data->c_str() : nullptr);
    sizes.push_back(parameter.data ? static_cast<int>(parameter.data->size()) : 0);
    binary.push_back(parameter.is_bytes);
  }
  const bool queued =
      PQsendQueryParams(session_.get(), std::string(statement.sql.text()).c_str(),
                        static_cast<int>(values.size()), types.data(), values.data(), sizes.data(),
                        binary.data(), /*resultFormat=*/0) &&
      PQsetSingleRowMode(session_.get());
  return queued ? Status() : Break(PQerrorMessage(session_.get()));
}

// It reads too, or a server that cannot write might not read.
Status Connection::Flush(const WaitLimit& limit) {
  while (const int unsent = PQflush(session_.get())) {
    if (unsent < 0) return Break(PQerrorMessage(session_.get()));
    if (Status status = Exchange(POLLIN | POLLOUT, limit); !status.ok()) return status;
  }
  return {};
}

// A statement that commits by itself does so after its last result. So it has succeeded only once
// the server is ready for the next.
Connection::Outcome Connection::ReadResults(const Statement& statement, Limits limits) {
  Outcome outcome;
  const auto abandon = [&outcome](Status why) {
    return outcome.status.ok() ? Outcome{.status = std::move(why), .abandoned = true} : outcome;
  };
  size_t room = statement.streams ? SIZE_MAX : limits.result_bytes;
  while (true) {
    const Expected<Result> next = NextResult(limits.wait);
    if (!next) return abandon(next.error());
    PGresult* const result = next->get();
    if (!result) return outcome;
    switch (PQresultStatus(result)) {
      case PGRES_SINGLE_TUPLE:
        if (Status taken = DeliverRow(result, statement, &room); !taken.ok()) return abandon(taken);
        if (statement.streams) limits.wait = WaitLimit::OfCall(TimeAfter(limits.row_timeout));
        break;
      case PGRES_TUPLES_OK:
      case PGRES_COMMAND_OK:
      case PGRES_EMPTY_QUERY:
        outcome.rows = RowCountOf(result);
        break;
      case PGRES_FATAL_ERROR:
        if (!IsRefusal(result)) return abandon(Break(PQresultErrorMessage(result)));
        outcome.status = RefusalOf(result);
        read_only_ |= flare::postgres::SqlState(outcome.status) == kReadOnlyState;
        break;
      default:
        broken_ = true;
        return abandon(Failure(rpc::STATUS_NOT_SUPPORTED, "COPY is not supported"));
    }
  }
}

Status Connection::DeliverRow(const PGresult* row, const Statement& statement, size_t* room) {
  if (!statement.take_row) return {};
  fields_.clear();
  size_t bytes = 0;
  for (int i = 0; i != PQnfields(row); ++i) {
    const std::string_view text(PQgetvalue(row, 0, i), PQgetlength(row, 0, i));
    fields_.push_back({PQfname(row, i), text, PQftype(row, i) == kByteaType});
    if (PQgetisnull(row, 0, i)) fields_.back().text.reset();
    bytes += kBytesPerField + text.size();
  }
  if (bytes > *room) {
    return Failure(rpc::STATUS_RESOURCE_EXHAUSTED,
                   "the result exceeds Database::Options::max_result_bytes, so use ForEach");
  }
  *room -= bytes;
  return statement.take_row(fields_);
}

// It reads only when libpq has no whole row, so the socket holds back a server that is ahead.
Expected<Connection::Result> Connection::NextResult(const WaitLimit& limit) {
  while (PQisBusy(session_.get())) {
    if (Status status = Exchange(POLLIN, limit); !status.ok()) return status;
  }
  return Result(PQgetResult(session_.get()), PQclear);
}

Status Connection::Exchange(int16_t events, const WaitLimit& limit) {
  if (limit.reached()) return limit.GiveUp("postgres");
  if (!HasDecryptedInput(session_.get())) {
    pollfd socket{.fd = PQsocket(session_.get()), .events = events, .revents = 0};
    if (socket.fd < 0) return Break(PQerrorMessage(session_.get()));
    if (Status ready = PollWithin({&socket, 1}, limit); !ready.ok()) {
      return limit.reached() ? limit.GiveUp("postgres") : ready;
    }
  }
  return PQconsumeInput(session_.get()) ? Status() : Break(PQerrorMessage(session_.get()));
}

Status Connection::Break(std::string_view cause) {
  broken_ = true;
  return Failure(rpc::STATUS_IO_ERROR, "the connection broke: " + OneLine(cause));
}

void Connection::DropResults(Duration patience) {
  ReadResults({""}, {WaitLimit(TimeAfter(patience))});
}

bool Connection::Recover() {
  const WaitLimit limit(TimeAfter(kRecoveryTimeout));
  // A cancellation costs the server a process, and the statement's end may be here already.
  if (state() == State::kBusy) DropResults(Duration::zero());
  while (state() == State::kBusy) {
    if (const Status asked = RequestCancel(session_.get(), limit); !asked.ok()) {
      FLARE_LOG_WARNING_EVERY_SECOND("postgres: cannot cancel a statement, so it may run on: {}",
                                     asked.message());
      return false;
    }
    DropResults(kCancelPeriod);
    if (limit.reached()) return false;
  }
  if (state() != State::kIdle && state() != State::kBroken) Run({"ROLLBACK"}, {limit});
  return state() == State::kIdle;
}

}  // namespace flare::internal::postgres
