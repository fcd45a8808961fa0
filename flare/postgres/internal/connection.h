#pragma once

#include <libpq-fe.h>

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string_view>
#include <vector>

#include "flare/base/expected.h"
#include "flare/fiber/internal/context/wait_limit.h"
#include "flare/postgres/internal/statement.h"
#include "flare/postgres/internal/target.h"

namespace flare::internal::postgres {

// One session with the server. One fiber at a time uses it.
class Connection {
 public:
  enum class State {
    kIdle,
    kInTransaction,
    kInFailedTransaction,
    kBusy,  // With a statement that was abandoned.
    kBroken,
  };

  struct Limits {
    WaitLimit wait;
    Duration row_timeout = {};  // Replaces `wait` after each row, if the statement streams.
    size_t result_bytes = SIZE_MAX;
  };

  struct Outcome {
    Status status;
    int64_t rows = 0;
    bool abandoned = false;  // It was sent, and the server has not said how it ended.
  };

  explicit Connection(Session session);
  Connection(const Connection&) = delete;
  Connection& operator=(const Connection&) = delete;

  State state() const;

  // Reads what the server has sent unasked, such as its farewell, and returns whether the session
  // is still there. Never waits.
  bool IsAlive();

  // Sends `statement`, once, and reads its rows one by one. It must be neither busy nor broken.
  Outcome Run(const Statement& statement, Limits limits);

  // Cancels what it is busy with, and rolls back. Returns whether it is idle, within a few seconds.
  bool Recover();

 private:
  using Result = std::unique_ptr<PGresult, decltype(&PQclear)>;

  static void OnNotice(void* connection, const PGresult* notice);

  Status Queue(const Statement& statement);
  Status Flush(const WaitLimit& limit);
  Outcome ReadResults(const Statement& statement, Limits limits);
  void DropResults(Duration patience);
  Status DeliverRow(const PGresult* row, const Statement& statement, size_t* room);
  // Null after the last.
  Expected<Result> NextResult(const WaitLimit& limit);
  // Waits for the socket to have one of `events`, and takes in what it has.
  Status Exchange(int16_t events, const WaitLimit& limit);
  Status Break(std::string_view cause);

  bool broken_ = false;  // Beyond what libpq knows.
  // It has refused a write. After a failover a new session would reach the primary, so this one
  // counts as broken once its transaction is over.
  bool read_only_ = false;
  std::vector<Field> fields_;
  const Session session_;
};

}  // namespace flare::internal::postgres
