#include "flare/postgres/database.h"

#include <fmt/core.h>

#include "flare/base/logging.h"
#include "flare/fiber/pool.h"
#include "flare/postgres/internal/connection.h"
#include "flare/postgres/internal/failure.h"
#include "flare/postgres/internal/statement_record.h"
#include "flare/postgres/internal/target.h"
#include "flare/rpc/status_code.h"

namespace flare {
namespace internal::postgres {

Status NoRow() { return Failure(rpc::STATUS_NOT_FOUND, "no row was found"); }

Status SeveralRows() { return Failure(rpc::STATUS_INTERNAL, "QueryOne got more than one row"); }

Status Verdict(bool go_on) {
  return go_on ? Status() : Failure(rpc::STATUS_CANCELLED, "ForEach was stopped by its callback");
}

}  // namespace internal::postgres

namespace postgres {
namespace {

using internal::WaitLimit;
using internal::postgres::Connection;
using internal::postgres::Failure;
using internal::postgres::Statement;
using internal::postgres::StatementRecord;
using internal::postgres::Target;
using internal::postgres::WithUnknownOutcome;
using std::chrono::milliseconds;
using Pool = fiber::Pool<Connection>;

// A connection that is out of the pool. However its user leaves it, it goes back idle or not at
// all.
class Borrowed {
 public:
  Borrowed() = default;
  explicit Borrowed(Pool::Lease lease) : lease_(std::move(lease)) {}
  Borrowed(Borrowed&&) noexcept = default;
  Borrowed& operator=(Borrowed other) noexcept {
    std::swap(lease_, other.lease_);
    return *this;
  }
  ~Borrowed() {
    if (!lease_ || lease_->state() == Connection::State::kIdle) return;
    lease_->state() == Connection::State::kBroken ? lease_.Discard()
                                                  : lease_.Mend(&Connection::Recover);
  }

  explicit operator bool() const { return static_cast<bool>(lease_); }
  Connection* operator->() const { return lease_.operator->(); }

  bool in_transaction() const {
    return lease_->state() == Connection::State::kInTransaction ||
           lease_->state() == Connection::State::kInFailedTransaction;
  }

 private:
  Pool::Lease lease_;
};

// Whether a statement's changes last as soon as it has run.
enum class Effect { kLasting, kProvisional };

Sql BeginStatement(Isolation isolation) {
  if (isolation == Isolation::kRepeatableRead) return "BEGIN ISOLATION LEVEL REPEATABLE READ";
  if (isolation == Isolation::kSerializable) return "BEGIN ISOLATION LEVEL SERIALIZABLE";
  return "BEGIN";
}

Status RolledBack(std::string_view why) {
  return Failure(rpc::STATUS_ABORTED, fmt::format("the transaction was rolled back, as {}", why));
}

// Not STATUS_ABORTED, which asks for another try.
Status AlreadyEnded() { return Failure(rpc::STATUS_INTERNAL, "the transaction has ended"); }

}  // namespace

class Database::Shared {
 public:
  Shared(Target target, const Options& options)
      : target_(std::move(target)),
        max_result_bytes_(options.max_result_bytes),
        pool_({.name = fmt::format("postgres {}:{}/{}", target_.first_host().name,
                                   target_.first_host().port, target_.database()),
               .size = options.max_connections,
               .make = [this] { return Connect(); },
               .is_usable = &Connection::IsAlive}) {}

  // Runs `statement` on `connection`, which it borrows if that is empty.
  Expected<int64_t> Run(const Statement& statement, Effect effect, milliseconds timeout,
                        Borrowed& connection) {
    StatementRecord record(statement.sql, target_);
    const internal::Duration span = internal::TimeAfter(timeout, SteadyTime()).time_since_epoch();
    const WaitLimit limit = WaitLimit::OfCall(internal::TimeAfter(span));
    if (!connection) {
      Expected<Pool::Lease> lease = pool_.Acquire(limit.deadline());
      if (!lease) return record.End(std::move(lease).error());
      connection = Borrowed(*std::move(lease));
      record.NoteConnection();
    }
    Connection::Outcome outcome = connection->Run(statement, {limit, span, max_result_bytes_});
    if (outcome.abandoned && effect == Effect::kLasting) {
      outcome.status = WithUnknownOutcome(outcome.status);
    }
    if (Status status = record.End(std::move(outcome.status)); !status.ok()) return status;
    return outcome.rows;
  }

 private:
  Expected<std::unique_ptr<Connection>> Connect() const {
    Expected<internal::postgres::Session> session = target_.Connect();
    if (session) return std::make_unique<Connection>(*std::move(session));
    const bool closing = WaitLimit::OfCall(internal::kNever).cancelled();
    if (!closing) FLARE_LOG_WARNING_EVERY_SECOND("{}", session.error().message());
    return std::move(session).error();
  }

  const Target target_;
  const size_t max_result_bytes_;
  Pool pool_;
};

struct Transaction::State {
  Expected<Borrowed> TakeConnection() {
    if (connection) return std::move(connection);
    if (may_have_committed) return AlreadyEnded();
    refused_statement = true;
    return Failure(rpc::STATUS_ABORTED,
                   "the transaction has failed, or is busy with another statement");
  }

  std::shared_ptr<Database::Shared> shared;
  milliseconds timeout;
  Borrowed connection = {};  // Empty while a statement has it, and once the transaction is over.
  bool refused_statement = false;
  bool may_have_committed = false;
};

Expected<Database> Database::Open(std::string_view uri, const Options& options) {
  if (options.max_connections == 0 || options.timeout <= milliseconds(0)) {
    return Failure(rpc::STATUS_INVALID_CHANNEL, "max_connections and timeout must be above zero");
  }
  Expected<Target> target = Target::Parse(uri, options.dns_servers);
  if (!target) return std::move(target).error();
  return Database(std::make_shared<Shared>(*std::move(target), options), options.timeout);
}

Expected<int64_t> Database::Run(const Statement& statement) const {
  Borrowed connection;
  Expected<int64_t> rows = shared_->Run(statement, Effect::kLasting, timeout_, connection);
  if (rows && connection.in_transaction()) {
    return Failure(rpc::STATUS_INTERNAL, "a transaction must be begun with Database::Begin");
  }
  return rows;
}

Expected<Transaction> Database::Begin(Isolation isolation) const {
  auto state = std::make_unique<Transaction::State>(Transaction::State{shared_, timeout_});
  Expected<int64_t> begun =
      shared_->Run({BeginStatement(isolation)}, Effect::kProvisional, timeout_, state->connection);
  if (!begun) return std::move(begun).error();
  return Transaction(std::move(state));
}

Transaction::Transaction(std::unique_ptr<State> state) : state_(std::move(state)) {}
Transaction::Transaction(Transaction&& other) noexcept = default;
Transaction& Transaction::operator=(Transaction&& other) noexcept = default;
Transaction::~Transaction() = default;

// The server refuses to commit after an error of its own. After any other, the connection is not
// put back, which rolls the transaction back.
Expected<int64_t> Transaction::Run(const Statement& statement) const {
  Expected<Borrowed> taken = state_ ? state_->TakeConnection() : AlreadyEnded();
  if (!taken) return std::move(taken).error();
  Borrowed& connection = *taken;
  Expected<int64_t> rows =
      state_->shared->Run(statement, Effect::kProvisional, state_->timeout, connection);
  if (rows && connection->state() == Connection::State::kIdle) {
    state_->may_have_committed = true;
    return WithUnknownOutcome(
        Failure(rpc::STATUS_INTERNAL, "a transaction must be ended with Commit, or destroyed"));
  }
  const bool goes_on = rows ? connection.in_transaction()
                            : connection->state() == Connection::State::kInFailedTransaction;
  if (goes_on && !state_->refused_statement) state_->connection = std::move(connection);
  return rows;
}

Status Transaction::Commit() {
  Expected<Borrowed> taken = state_ ? state_->TakeConnection() : AlreadyEnded();
  if (!taken) return std::move(taken).error();
  Borrowed& connection = *taken;
  if (!connection->IsAlive()) return RolledBack("its connection broke");
  if (connection->state() != Connection::State::kInTransaction) {
    return RolledBack("one of its statements failed");
  }
  Expected<int64_t> done =
      state_->shared->Run({"COMMIT"}, Effect::kLasting, state_->timeout, connection);
  state_->may_have_committed = done || IsOutcomeUnknown(done.error());
  return done ? Status() : std::move(done).error();
}

}  // namespace postgres
}  // namespace flare
