// Statements, values and transactions, while the server is well.
#include <fmt/core.h>

#include <chrono>
#include <cmath>
#include <cstdint>
#include <functional>
#include <limits>
#include <map>
#include <optional>
#include <random>
#include <stdexcept>
#include <string>
#include <tuple>
#include <variant>
#include <vector>

#include "flare/fiber/fiber.h"
#include "flare/rpc/status_code.h"
#include "flare/rpc/trace.h"
#include "tests/postgres/cluster.h"
#include "tests/support/dns_server.h"
#include "tests/support/eventually.h"
#include "tests/waiting/metrics.h"

namespace flare::test {
namespace {

using namespace std::chrono_literals;
using postgres::Database;
using postgres::Sql;
using Time = std::chrono::system_clock::time_point;

class Statements : public WithPostgres {
 protected:
  int64_t Balance(int id) const {
    return *admin_.QueryOne<int64_t>("SELECT balance FROM accounts WHERE id = $1", id);
  }
  int Accounts() const { return *admin_.QueryOne<int>("SELECT count(*) FROM accounts"); }
};

Status Transfer(const postgres::Database& db, int64_t from, int64_t to, int64_t amount) {
  auto transaction = db.Begin();
  if (!transaction) return transaction.error();
  for (const auto& [id, change] : {std::pair(to, amount), std::pair(from, -amount)}) {
    const auto balance = transaction->QueryOne<int64_t>(
        "UPDATE accounts SET balance = balance + $2 WHERE id = $1 RETURNING balance", id, change);
    if (!balance) return balance.error();  // Rolls back.
  }
  return transaction->Commit();
}

TEST_F(Statements, RowsComeBackTyped) {
  const std::string uri = cluster_->Uri();
  std::vector<std::string> lines;

  const auto db = postgres::Database::Open(uri);  // Like postgresql://user:password@host/name
  ASSERT_TRUE(db);
  const auto added = db->Execute("INSERT INTO accounts VALUES ($1, $2, $3)", 1, "Ada", 50);
  ASSERT_TRUE(db->Execute("INSERT INTO accounts VALUES ($1, $2, $3)", 2, std::nullopt, 7));
  const auto name = db->QueryOne<std::string>("SELECT name FROM accounts WHERE id = $1", 1);
  const auto rows = db->Query<int64_t, std::optional<std::string>>(
      "SELECT id, name FROM accounts WHERE id = ANY($1) ORDER BY id", std::vector{1, 2, 3});
  for (const auto& [id, owner] : rows.value()) {
    lines.push_back(fmt::format("{} {}", id, owner.value_or("-")));
  }

  EXPECT_EQ(*added, 1);
  EXPECT_EQ(*name, "Ada");
  EXPECT_EQ(lines, (std::vector<std::string>{"1 Ada", "2 -"}));
  EXPECT_EQ(*db->Execute("UPDATE accounts SET balance = 0"), 2);
  EXPECT_TRUE(db->Query<int>("SELECT id FROM accounts WHERE false")->empty());
  EXPECT_EQ(db->QueryOne<int>("SELECT 1 WHERE false").error().code(), rpc::STATUS_NOT_FOUND);
  EXPECT_EQ(db->QueryOne<int>("SELECT id FROM accounts").error().code(), rpc::STATUS_INTERNAL);
}

TEST_F(Statements, NumbersAndTimesSurviveTheRoundTrip) {
  const Database db = Open({}, "options=-cTimeZone%3DAsia/Kolkata");
  for (const int64_t number : {INT64_MIN, int64_t{0}, INT64_MAX}) {
    EXPECT_EQ(*db.QueryOne<int64_t>("SELECT $1::bigint", number), number);
  }
  for (const double number : {0.1, -1e300, 1.0 / 3, std::numeric_limits<double>::infinity()}) {
    EXPECT_EQ(*db.QueryOne<double>("SELECT $1::float8", number), number);
  }
  EXPECT_TRUE(std::isnan(*db.QueryOne<double>("SELECT $1::float8", std::nan(""))));
  EXPECT_FALSE(*db.QueryOne<bool>("SELECT NOT $1", true));
  for (const Time time : {Time(), Time(1'709'211'900s + 250ms), Time(-86'400s - 1us)}) {
    EXPECT_EQ((*db.QueryOne<Time, Time>("SELECT $1::timestamptz, $2::timestamp", time, time)),
              std::tuple(time, time));
  }
  EXPECT_EQ(*db.QueryOne<Time>("SELECT timestamptz '1970-01-01 01:00:01.5+01'"), Time(1500ms));
}

TEST_F(Statements, TextAndBytesStayWhatTheyWere) {
  const Database db = Open();
  const std::vector<std::string> pieces = {"'",    "\"", "\\", ",",  "{", "}",  " ",
                                           "NULL", "$1", ";",  "--", "é", "\n", "\\x41"};
  std::minstd_rand random(1);
  for (int round = 0; round != 50; ++round) {
    std::vector<std::optional<std::string>> texts = {std::nullopt};
    std::string bytes;
    for (int i = 0; i != 5; ++i) {
      std::string& text = texts.emplace_back().emplace();
      while (random() % 4 != 0) text += pieces[random() % pieces.size()];
      bytes += {static_cast<char>(random()), '\0', '\\'};
    }
    EXPECT_EQ(*db.QueryOne<std::string>("SELECT $1::text", texts[1]), texts[1]);
    EXPECT_EQ(*db.Query<std::optional<std::string>>("SELECT unnest($1::text[])", texts), texts);
    EXPECT_EQ(*db.QueryOne<std::string>("SELECT $1", postgres::Bytes{bytes}), bytes);
    EXPECT_EQ(*db.QueryOne<std::string>("SELECT unnest($1::bytea[])",
                                        std::vector{postgres::Bytes{bytes}}),
              bytes);
  }
  for (const std::string& bad : {std::string("a\0b", 3), std::string("\xff")}) {
    EXPECT_EQ(db.Execute("SELECT $1::text", bad).error().code(), rpc::STATUS_INVALID_ARGUMENT);
  }
}

TEST_F(Statements, AValueThatDoesNotFitIsAnErrorThatNamesItsColumn) {
  const Database db = Open({.max_connections = 1});
  EXPECT_TRUE(Mentions(db.QueryOne<int>("SELECT NULL AS age").error(), "\"age\" is NULL"));
  EXPECT_TRUE(Mentions(db.QueryOne<int>("SELECT 1.5 AS age").error(), "\"age\" has a value"));
  EXPECT_TRUE(Mentions(db.QueryOne<int>("SELECT 1, 2").error(), "2 columns, but 1 types"));
  EXPECT_FALSE(db.QueryOne<int16_t>("SELECT 40000"));
  EXPECT_FALSE(db.QueryOne<uint64_t>("SELECT -1"));
  EXPECT_FALSE(db.QueryOne<bool>("SELECT 1"));
  EXPECT_FALSE(db.QueryOne<Time>("SELECT timestamp 'infinity'"));
  EXPECT_FALSE(db.QueryOne<Time>("SELECT timestamp '9999-12-31'"));
  EXPECT_FALSE(db.QueryOne<Time>("SELECT timestamp '2000-01-01 BC'"));
  EXPECT_EQ(*db.QueryOne<int>("SELECT 7"), 7);
}

TEST_F(Statements, TheServersErrorsAreStatusesForAHandler) {
  const Database db = Open({.max_connections = 1});
  ASSERT_TRUE(db.Execute("INSERT INTO accounts VALUES (1, 'Ada')"));
  const Status twice = db.Execute("INSERT INTO accounts VALUES (2, $1)", "Ada").error();
  EXPECT_EQ(twice.code(), rpc::STATUS_ALREADY_EXISTS);
  EXPECT_EQ(postgres::SqlState(twice), "23505");
  EXPECT_TRUE(Mentions(twice, "accounts_name_key"));
  EXPECT_FALSE(Mentions(twice, "Ada"));
  EXPECT_FALSE(postgres::IsOutcomeUnknown(twice));
  EXPECT_EQ(postgres::SqlState(Status()), "");

  const auto code_of = [&](Sql sql) { return db.Execute(sql).error().code(); };
  EXPECT_EQ(code_of("UPDATE accounts SET balance = -1"), rpc::STATUS_FAILED_PRECONDITION);
  EXPECT_EQ(code_of("SELEC 1"), rpc::STATUS_INTERNAL);
  EXPECT_EQ(code_of("SELECT 1; SELECT 2"), rpc::STATUS_INTERNAL);
  EXPECT_EQ(code_of("BEGIN"), rpc::STATUS_INTERNAL);
  EXPECT_EQ(code_of("COPY accounts FROM STDIN"), rpc::STATUS_NOT_SUPPORTED);
  EXPECT_EQ(code_of("COPY accounts TO STDOUT"), rpc::STATUS_NOT_SUPPORTED);
  ASSERT_TRUE(db.Execute("INSERT INTO accounts VALUES (2)"));
  EXPECT_EQ(Accounts(), 2);
}

TEST_F(Statements, AWriteThatFailsAtItsCommitIsNoSuccess) {
  const Database db = Open();
  ASSERT_TRUE(db.Execute("CREATE TABLE late (id int UNIQUE DEFERRABLE INITIALLY DEFERRED)"));
  ASSERT_TRUE(db.Execute("INSERT INTO late VALUES (1)"));
  EXPECT_EQ(db.QueryOne<int>("INSERT INTO late VALUES (1) RETURNING id").error().code(),
            rpc::STATUS_ALREADY_EXISTS);
  auto transaction = *db.Begin();
  ASSERT_TRUE(transaction.Execute("INSERT INTO late VALUES (1)"));
  EXPECT_EQ(transaction.Commit().code(), rpc::STATUS_ALREADY_EXISTS);
}

TEST_F(Statements, ATransactionIsRolledBackUnlessItCommits) {
  const Database db = Open({.max_connections = 1});
  ASSERT_TRUE(db.Execute("INSERT INTO accounts VALUES (1, 'a', 10), (2, 'b', 0)"));
  const int session = *db.QueryOne<int>("SELECT pg_backend_pid()");
  EXPECT_TRUE(Transfer(db, 1, 2, 4).ok());
  EXPECT_EQ(Transfer(db, 1, 2, 7).code(), rpc::STATUS_FAILED_PRECONDITION);
  EXPECT_EQ(Transfer(db, 3, 2, 1).code(), rpc::STATUS_NOT_FOUND);
  try {
    const auto transaction = *db.Begin();
    ASSERT_TRUE(transaction.Execute("DELETE FROM accounts"));
    throw std::runtime_error("a handler's");
  } catch (const std::runtime_error&) {
    EXPECT_EQ(*db.QueryOne<int>("SELECT sum(balance) FROM accounts"), 10);
  }
  EXPECT_EQ(Balance(2), 4);
  EXPECT_EQ(*db.QueryOne<int>("SELECT pg_backend_pid()"), session);
}

TEST_F(Statements, ATransactionWithAFailedStatementCannotCommit) {
  using postgres::Transaction;
  const Database db = Open();
  const std::vector<std::function<bool(Transaction&)>> failures = {
      [](Transaction& t) { return t.Execute("SELECT 1 / 0").has_value(); },
      [](Transaction& t) { return t.Execute("SELECT $1::text", std::string(1, '\0')).has_value(); },
      [](Transaction& t) { return t.QueryOne<int>("SELECT 'x'").has_value(); },
      [](Transaction& t) { return t.ForEach<int>("SELECT 1", [](int) { return false; }).ok(); },
      [](Transaction& t) {
        bool nested = true;
        std::ignore = t.ForEach<int>("SELECT 1", [&](int) {
          nested = t.Execute("SELECT 2").has_value();
          return true;
        });
        return nested;
      }};
  for (const auto& fail : failures) {
    Transaction transaction = *db.Begin();
    ASSERT_TRUE(transaction.Execute("INSERT INTO accounts VALUES (1)"));
    EXPECT_FALSE(fail(transaction));
    EXPECT_EQ(transaction.Execute("INSERT INTO accounts VALUES (2)").error().code(),
              rpc::STATUS_ABORTED);
    EXPECT_EQ(transaction.Commit().code(), rpc::STATUS_ABORTED);
    EXPECT_EQ(Accounts(), 0);
  }
}

// STATUS_ABORTED asks for another try, which would write twice.
TEST_F(Statements, ATransactionThatItsOwnSqlHasEndedIsNotCalledAborted) {
  auto transaction = *Open().Begin();
  ASSERT_TRUE(transaction.Execute("INSERT INTO accounts VALUES (1)"));
  const auto ended = transaction.Execute("COMMIT");
  ASSERT_FALSE(ended);
  EXPECT_EQ(ended.error().code(), rpc::STATUS_INTERNAL);
  EXPECT_TRUE(postgres::IsOutcomeUnknown(ended.error()));
  EXPECT_EQ(transaction.Commit().code(), rpc::STATUS_INTERNAL);
  EXPECT_EQ(Accounts(), 1);
}

TEST_F(Statements, ASecondCommitIsNotCalledAborted) {
  auto transaction = *Open().Begin();
  ASSERT_TRUE(transaction.Commit().ok());
  EXPECT_EQ(transaction.Commit().code(), rpc::STATUS_INTERNAL);
  EXPECT_EQ(transaction.Execute("SELECT 1").error().code(), rpc::STATUS_INTERNAL);
}

TEST_F(Statements, AnExceptionFromACallbackRollsBackAndKeepsTheConnection) {
  const Database db = Open({.max_connections = 1});
  const int session = *db.QueryOne<int>("SELECT pg_backend_pid()");
  auto transaction = *db.Begin();
  ASSERT_TRUE(transaction.Execute("INSERT INTO accounts VALUES (1)"));
  const auto fail = [](int) -> bool { throw std::runtime_error("a callback's"); };
  // It does not end by itself, and leaves few enough rows to discard on any machine.
  const auto run = [&] {
    return transaction.ForEach<int>(
        "SELECT generate_series(1, 10000) UNION ALL SELECT 0 FROM pg_sleep(1000)", fail);
  };
  EXPECT_THROW(std::ignore = run(), std::runtime_error);
  EXPECT_EQ(transaction.Commit().code(), rpc::STATUS_ABORTED);
  EXPECT_EQ(*db.QueryOne<int>("SELECT pg_backend_pid()"), session);
  EXPECT_EQ(Accounts(), 0);
}

TEST_F(Statements, ATransactionGoesOnAfterASavepointOrAMissingRow) {
  auto transaction = *Open().Begin();
  ASSERT_TRUE(transaction.Execute("INSERT INTO accounts VALUES (1)"));
  ASSERT_TRUE(transaction.Execute("SAVEPOINT before"));
  EXPECT_FALSE(transaction.Execute("INSERT INTO accounts VALUES (1)"));
  ASSERT_TRUE(transaction.Execute("ROLLBACK TO SAVEPOINT before"));
  EXPECT_FALSE(transaction.QueryOne<int>("SELECT 1 WHERE false"));
  EXPECT_TRUE(transaction.Commit().ok());
  EXPECT_FALSE(transaction.Execute("INSERT INTO accounts VALUES (2)"));
  EXPECT_EQ(Accounts(), 1);
}

TEST_F(Statements, AConflictOfSerializableTransactionsIsAborted) {
  const Database db = Open();
  auto transaction = *db.Begin(postgres::Isolation::kSerializable);
  ASSERT_TRUE(db.Execute("INSERT INTO accounts VALUES (1)"));
  ASSERT_TRUE(transaction.Execute("SELECT * FROM accounts"));
  ASSERT_TRUE(db.Execute("UPDATE accounts SET balance = 1"));
  EXPECT_EQ(transaction.Execute("UPDATE accounts SET balance = 2").error().code(),
            rpc::STATUS_ABORTED);
}

TEST_F(Statements, ForEachTakesWhatQueryRefusesAndHoldsTheServerBack) {
  const Database db = Open({.max_connections = 1, .max_result_bytes = 1 << 16});
  EXPECT_EQ(db.Query<int>("SELECT generate_series(1, 20000)").error().code(),
            rpc::STATUS_RESOURCE_EXHAUSTED);
  int64_t sum = 0;
  const auto add = [&](int64_t number) {
    sum += number;
    return true;  // Go on.
  };
  const Status status = db.ForEach<int64_t>("SELECT generate_series(1, $1::int)", 20'000, add);
  EXPECT_TRUE(status.ok());
  EXPECT_EQ(sum, 200'010'000);

  // A terabyte. The server is seen to wait for the reader, who then stops it.
  const Status stopped = db.ForEach<int, std::string>(
      "SELECT generate_series(1, 1000000000), repeat('x', 1000)", [&](int, const std::string&) {
        EXPECT_TRUE(Eventually([&] {
          return *admin_.Execute("SELECT FROM pg_stat_activity WHERE wait_event = 'ClientWrite'") >
                 0;
        }));
        return Status(2000, "enough");
      });
  EXPECT_EQ(stopped.ToString(), Status(2000, "enough").ToString());
  EXPECT_EQ(*db.QueryOne<int>("SELECT 7"), 7);
}

TEST_F(Statements, ItConnectsByNameOverTlsPastAHostThatIsDown) {
  DnsServer dns;
  dns.Set("db.test", {OwnLoopbackIp()}, 60);
  dns.Set("other.test", {OwnLoopbackIp()}, 60);
  const auto open = [&](const std::string& hosts) {
    const std::string tls = "sslmode=verify-full&target_session_attrs=prefer-standby&sslrootcert=" +
                            (cluster_->folder() / "server.crt").string();
    return *Database::Open(cluster_->Uri(tls, hosts), {.dns_servers = dns.address()});
  };
  const Database db =
      open(fmt::format("gone.test,db.test:{},db.test:{}", UnusedPort(), cluster_->port()));
  EXPECT_TRUE(*db.QueryOne<bool>("SELECT ssl FROM pg_stat_ssl WHERE pid = pg_backend_pid()"));
  const std::string large(8 << 20, 'x');  // More than the socket takes at once.
  EXPECT_TRUE(*db.QueryOne<std::string>("SELECT $1::text", large) == large);

  const Status misnamed =
      open(fmt::format("other.test:{}", cluster_->port())).Execute("SELECT 1").error();
  EXPECT_EQ(misnamed.code(), rpc::STATUS_FAIL_TO_CONNECT);
  EXPECT_TRUE(Mentions(misnamed, "does not match host name"));
}

TEST_F(Statements, AMistakeInTheUriIsNamedWithoutThePassword) {
  for (const char* uri : {"postgresql://u:s3cret@[::1/db", "postgresql://u:s3cret%zz@h/db",
                          "mysql://u:s3cret@h/db", "postgresql://u:s3cret@h:70000/db",
                          "postgresql://u:s3cret@h/db?colour=red", "host=a,b port=1,2,3"}) {
    const auto db = Database::Open(uri);
    ASSERT_FALSE(db) << uri;
    EXPECT_TRUE(Mentions(db.error(), "connection string")) << db.error().message();
    EXPECT_FALSE(Mentions(db.error(), "s3cret"));
  }
  const Status refused = Open({}, "password=wrong").Execute("SELECT 1").error();
  EXPECT_EQ(refused.code(), rpc::STATUS_FAIL_TO_CONNECT);
  EXPECT_TRUE(Mentions(refused, "password authentication failed"));
}

TEST_F(Statements, EachHasASpanAndMetricsWithoutItsParameters) {
  const Database db = Open();
  std::vector<std::map<std::string, std::string>> spans;
  std::string root;
  SetSpanHook([&](const Span& span) {
    if (span.kind != Span::Kind::kClient) return;
    auto& seen = spans.emplace_back();
    seen = {{"name", std::string(span.name)}, {"parent", std::string(span.parent_span_id)}};
    seen["status"] = span.status.message();
    for (const auto& [key, value] : span.attributes) {
      if (const auto* text = std::get_if<std::string>(&value)) seen[key] = *text;
    }
  });
  Fiber([&] {
    StartTrace();
    root = GetCurrentTrace().span_id;
    for (int i = 0; i != 2; ++i) {
      std::ignore = db.Execute("INSERT INTO accounts\n  VALUES (9, $1)", "private");
    }
    EXPECT_TRUE(db.Execute(Sql::Trusted(std::string("SELECT 'private'"))));
    EXPECT_TRUE(Mentions(db.Execute("SELECT $1::int", "private").error(), "private"));
  }).join();
  SetSpanHook(nullptr);

  ASSERT_EQ(spans.size(), 4U);
  EXPECT_EQ(spans[0]["name"], "INSERT");
  EXPECT_EQ(spans[0]["parent"], root);
  EXPECT_EQ(spans[0]["db.system.name"], "postgresql");
  EXPECT_EQ(spans[0]["db.query.text"], "INSERT INTO accounts\n  VALUES (9, $1)");
  EXPECT_EQ(spans[1]["error.type"], "23505");
  EXPECT_EQ(testing::PrintToString(spans).find("private"), std::string::npos);
  for (const char* status : {"ok", "already_exists"}) {
    EXPECT_EQ(
        Metric(fmt::format("flare_client_calls_total{{method=\"postgres: INSERT INTO accounts "
                           "VALUES (9, $1)\",status=\"{}\"}}",
                           status)),
        1);
  }
}

}  // namespace
}  // namespace flare::test
