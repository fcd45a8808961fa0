// PostgreSQL for fibers. Link flare::postgres.
//
//   auto db = postgres::Database::Open("postgresql://shop@db.internal/shop");
//   auto name = db->QueryOne<std::string>("SELECT name FROM users WHERE id = $1", id);
//
// A statement holds no thread while it waits. It ends at the deadline of the call that the fiber
// works for, or when that is cancelled, and is then cancelled on the server too. None is ever sent
// twice. error.h describes the failures.
//
// A parameter or a column is a bool, an integer, a float or double, a string, a
// std::chrono::system_clock::time_point, or a std::optional of those, for NULL. Any other type of
// PostgreSQL's goes as a string. A bytea is sent as Bytes, and read as a std::string. A parameter
// may also be a vector or other range of any of these, which is sent as an array.
#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <tuple>
#include <type_traits>
#include <utility>
#include <vector>

#include "flare/base/expected.h"
#include "flare/postgres/error.h"  // IWYU pragma: export
#include "flare/postgres/internal/statement.h"
#include "flare/postgres/sql.h"  // IWYU pragma: export

namespace flare::postgres {

// A tuple of the columns, or the only one by itself.
template <class First, class... More>
using Row = std::conditional_t<sizeof...(More) == 0, First, std::tuple<First, More...>>;

// What a Database and a Transaction both do.
class Executor {
 public:
  // Returns the number of rows that the statement changed or found.
  template <class... Parameters>
  Expected<int64_t> Execute(Sql sql, const Parameters&... parameters) const {
    return Run({sql, {internal::postgres::Encode(parameters)...}});
  }

  // Returns all rows. Name the type of each column.
  template <class First, class... More, class... Parameters>
  Expected<std::vector<Row<First, More...>>> Query(Sql sql, const Parameters&... parameters) const;

  // The same for one row. It fails with STATUS_NOT_FOUND if there is none, and with
  // STATUS_INTERNAL if there are more.
  template <class First, class... More, class... Parameters>
  Expected<Row<First, More...>> QueryOne(Sql sql, const Parameters&... parameters) const;

  // For a result of any size. The last argument, after the parameters, is called with the columns
  // of each row as it arrives. It may wait, and the server then waits for it. It returns a Status,
  // or whether to go on. If it ends the statement, ForEach returns that Status as it is, or
  // STATUS_CANCELLED. Rows may have been delivered before any failure.
  template <class... Columns, class... Arguments>
  [[nodiscard]] Status ForEach(Sql sql, Arguments&&... parameters_and_callback) const;

 protected:
  ~Executor() = default;

 private:
  virtual Expected<int64_t> Run(const internal::postgres::Statement& statement) const = 0;
};

enum class Isolation { kDefault, kRepeatableRead, kSerializable };

// Statements on one connection, which are rolled back unless Commit succeeds. That happens when it
// is destroyed, which does not wait. One fiber at a time may use it, for one statement at a time.
//
// Once a statement has failed, it cannot be committed. There are two exceptions: a QueryOne that
// found no row, and an error from the server that ROLLBACK TO SAVEPOINT has undone.
class Transaction final : public Executor {
 public:
  Transaction(Transaction&& other) noexcept;
  Transaction& operator=(Transaction&& other) noexcept;
  ~Transaction();

  // Ends the transaction, whether it succeeds or not.
  [[nodiscard]] Status Commit();

 private:
  friend class Database;
  struct State;

  explicit Transaction(std::unique_ptr<State> state);
  Expected<int64_t> Run(const internal::postgres::Statement& statement) const override;

  std::unique_ptr<State> state_;
};

// A pool of connections. Each of its own statements commits by itself. Thread-safe, for fibers and
// plain threads. Copies share the pool, and the last to go waits for rollbacks and cancellations
// that are under way.
class Database final : public Executor {
 public:
  struct Options {
    size_t max_connections = 16;
    // For a statement, with its wait for a connection. The call's deadline may come sooner.
    std::chrono::milliseconds timeout = std::chrono::seconds(30);
    size_t max_result_bytes = size_t{64} << 20;  // For Query. ForEach has no limit.
    std::string dns_servers = {};                // As for an RpcChannel.
  };

  // `uri` is one of libpq's connection strings, and libpq's PG* variables fill in what it leaves
  // out. Open fails only for a mistake in the arguments. It connects when a statement needs that,
  // so a service can start before its database.
  static Expected<Database> Open(std::string_view uri) { return Open(uri, Options()); }
  static Expected<Database> Open(std::string_view uri, const Options& options);

  Expected<Transaction> Begin(Isolation isolation = Isolation::kDefault) const;

  // A copy whose statements and transactions have another timeout.
  Database WithTimeout(std::chrono::milliseconds timeout) const { return {shared_, timeout}; }

 private:
  friend class Transaction;
  class Shared;

  Database(std::shared_ptr<Shared> shared, std::chrono::milliseconds timeout)
      : shared_(std::move(shared)), timeout_(timeout) {}
  Expected<int64_t> Run(const internal::postgres::Statement& statement) const override;

  std::shared_ptr<Shared> shared_;
  std::chrono::milliseconds timeout_;
};

// The rest of this file is implementation.

template <class First, class... More, class... Parameters>
Expected<std::vector<Row<First, More...>>> Executor::Query(Sql sql,
                                                           const Parameters&... parameters) const {
  std::vector<Row<First, More...>> rows;
  const auto keep = [&rows](internal::postgres::Fields fields) -> Status {
    auto row = internal::postgres::DecodeRow<First, More...>(fields);
    if (!row) return std::move(row).error();
    rows.push_back(std::make_from_tuple<Row<First, More...>>(*std::move(row)));
    return {};
  };
  Expected<int64_t> done = Run({sql, {internal::postgres::Encode(parameters)...}, keep});
  if (!done) return std::move(done).error();
  return rows;
}

template <class First, class... More, class... Parameters>
Expected<Row<First, More...>> Executor::QueryOne(Sql sql, const Parameters&... parameters) const {
  std::optional<std::tuple<First, More...>> only;
  const auto keep = [&only](internal::postgres::Fields fields) -> Status {
    if (only) return internal::postgres::SeveralRows();
    auto row = internal::postgres::DecodeRow<First, More...>(fields);
    if (!row) return std::move(row).error();
    only = *std::move(row);
    return {};
  };
  Expected<int64_t> done = Run({sql, {internal::postgres::Encode(parameters)...}, keep});
  if (!done) return std::move(done).error();
  if (!only) return internal::postgres::NoRow();
  return std::make_from_tuple<Row<First, More...>>(*std::move(only));
}

template <class... Columns, class... Arguments>
Status Executor::ForEach(Sql sql, Arguments&&... parameters_and_callback) const {
  constexpr size_t kParameters = sizeof...(Arguments) - 1;
  const auto arguments = std::tie(parameters_and_callback...);
  const auto encode = [&]<size_t... kPlaces>(std::index_sequence<kPlaces...>) {
    return std::vector<internal::postgres::Parameter>{
        internal::postgres::Encode(std::get<kPlaces>(arguments))...};
  };
  Status stop;
  const auto pass_on = [&](internal::postgres::Fields fields) -> Status {
    auto row = internal::postgres::DecodeRow<Columns...>(fields);
    if (!row) return std::move(row).error();
    return stop = internal::postgres::Verdict(
               std::apply(std::get<kParameters>(arguments), *std::move(row)));
  };
  Expected<int64_t> done =
      Run({sql, encode(std::make_index_sequence<kParameters>()), pass_on, /*streams=*/true});
  return done || !stop.ok() ? stop : std::move(done).error();
}

}  // namespace flare::postgres
