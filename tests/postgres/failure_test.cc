// Deadlines, cancellations, and a server that hangs, stops or dies.
#include <fmt/core.h>

#include <atomic>
#include <chrono>
#include <csignal>
#include <filesystem>
#include <fstream>
#include <iterator>
#include <map>
#include <memory>
#include <optional>
#include <random>
#include <string>
#include <vector>

#include "echo.flare.pb.h"
#include "flare/fiber/fiber.h"
#include "flare/fiber/this_fiber.h"
#include "flare/rpc/server.h"
#include "flare/rpc/status_code.h"
#include "tests/postgres/cluster.h"
#include "tests/support/dns_server.h"
#include "tests/support/eventually.h"
#include "tests/waiting/call.h"
#include "tests/waiting/metrics.h"

namespace flare::test {
namespace {

using namespace std::chrono_literals;
using example::protobuf_echo::EchoRequest;
using example::protobuf_echo::EchoResponse;
using postgres::Database;
using postgres::IsOutcomeUnknown;

class Failures : public WithPostgres {
 protected:
  bool AwaitSessions(int count, const std::string& state) const {
    return Eventually([&] { return Sessions(state) == count; });
  }
  static int SessionOf(const Database& db) { return *db.QueryOne<int>("SELECT pg_backend_pid()"); }
  static auto OpenDescriptors() {
    return std::distance(std::filesystem::directory_iterator("/proc/self/fd"), {});
  }
  void AwaitSleeper() const {
    EXPECT_TRUE(Eventually([&] {
      return *admin_.Execute("SELECT FROM pg_stat_activity WHERE wait_event = 'PgSleep'") > 0;
    }));
  }
};

class Sleeper : public example::protobuf_echo::SyncEchoService {
 public:
  explicit Sleeper(Database db) : db_(std::move(db)) {}

 private:
  void Echo(const EchoRequest& request, EchoResponse* /*response*/,
            RpcServerController* controller) override {
    const auto done = db_.Execute("SELECT pg_sleep($1)", request.body());
    if (!done) return controller->SetFailed(done.error());
  }

  const Database db_;
};

TEST_F(Failures, AHandlersStatementIsCancelledOnTheServerAtItsClientsDeadline) {
  const Database db = Open({.max_connections = 1, .timeout = 1h});
  const int session = SessionOf(db);
  Server server;
  server.AddService(std::make_unique<Sleeper>(db));
  const Endpoint address = server.ListenOn(EndpointFromIpv4("127.0.0.1", 0));
  ASSERT_TRUE(server.Start());
  example::protobuf_echo::EchoService_SyncStub stub("flare://" + address.ToString());
  const auto sleep = [&](const std::string& seconds, std::chrono::milliseconds timeout) {
    EchoRequest request;
    request.set_body(seconds);
    RpcClientController controller;
    controller.SetTimeout(timeout);
    const auto reply = stub.Echo(request, &controller);
    return reply ? 0 : reply.error().code();
  };
  EXPECT_EQ(sleep("soon", kPatience), rpc::STATUS_INVALID_ARGUMENT);
  EXPECT_EQ(sleep("1000", 100ms), rpc::STATUS_TIMEOUT);
  EXPECT_EQ(sleep("0", kPatience), 0);
  EXPECT_EQ(SessionOf(db), session);
  server.Stop();
  server.Join();
}

// The first in line always has too little time left, so no statement ends until calls are refused.
TEST_F(Failures, AServerThatStartsIntoOverloadFindsItsLimit) {
  cluster_->Freeze();
  Server server;
  server.AddService(std::make_unique<Sleeper>(Open({.max_connections = 2})));
  const Endpoint address = server.ListenOn(EndpointFromIpv4("127.0.0.1", 0));
  ASSERT_TRUE(server.Start());
  example::protobuf_echo::EchoService_SyncStub stub("flare://" + address.ToString());
  std::atomic<int> timed_out = 0;
  std::atomic<bool> refused = false;
  std::atomic<int> served_since = 0;
  std::atomic<bool> stop = false;
  std::vector<Fiber> callers(100);
  for (size_t i = 0; i != callers.size(); ++i) {
    callers[i] = Fiber([&, i] {
      EchoRequest request;
      request.set_body("0.04");
      for (this_fiber::SleepFor(i * 5ms); !stop; this_fiber::SleepFor(50ms)) {
        RpcClientController controller;
        controller.SetTimeout(450ms);
        const auto reply = stub.Echo(request, &controller);
        served_since += reply && refused;
        timed_out += !reply && reply.error().code() == rpc::STATUS_TIMEOUT;
        if (!reply && reply.error().code() == rpc::STATUS_OVERLOADED) refused = true;
      }
    });
  }
  EXPECT_TRUE(Eventually([&] { return timed_out >= 20; }));
  cluster_->Thaw();
  EXPECT_TRUE(Eventually([&] { return served_since >= 20; }));
  stop = true;
  for (Fiber& caller : callers) caller.join();
  server.Stop();
  server.Join();
}

TEST_F(Failures, CancellingACallCancelsItsStatementOverEveryTransport) {
  for (const std::string& settings :
       {std::string(), std::string("sslmode=require"), "host=" + cluster_->folder().string()}) {
    const Database db = Open({.max_connections = 1}, settings);
    const int session = SessionOf(db);
    Call call([&] {
      const Status status = db.Execute("INSERT INTO accounts SELECT 1 FROM pg_sleep(1000)").error();
      EXPECT_EQ(status.code(), rpc::STATUS_CANCELLED);
      EXPECT_TRUE(IsOutcomeUnknown(status));
      EXPECT_FALSE(IsOutcomeUnknown(db.Execute("INSERT INTO accounts VALUES (2)").error()));
    });
    AwaitSleeper();
    call.scope().Cancel();
    call.Join();
    EXPECT_EQ(SessionOf(db), session);
    EXPECT_EQ(*db.Execute("SELECT FROM accounts"), 0);
  }
}

TEST_F(Failures, ACancellationInATransactionRollsItBackAndFreesItsLocks) {
  const Database db = Open();
  Call call([&] {
    auto transaction = *db.Begin();
    ASSERT_TRUE(transaction.Execute("INSERT INTO accounts VALUES (1)"));
    EXPECT_FALSE(IsOutcomeUnknown(transaction.Execute("SELECT pg_sleep(1000)").error()));
    EXPECT_EQ(transaction.Commit().code(), rpc::STATUS_ABORTED);
  });
  AwaitSleeper();
  call.scope().Cancel();
  EXPECT_TRUE(admin_.Execute("INSERT INTO accounts VALUES (1)"));
}

// Statements end by themselves at about the time that they are given up.
TEST_F(Failures, ALateCancellationNeverHitsTheNextStatement) {
  const Database db = Open({.max_connections = 1});
  const int session = SessionOf(db);
  std::minstd_rand random(1);
  for (int i = 0; i != 100; ++i) {
    const double seconds = static_cast<double>(random() % 3000) * 1e-6;
    const auto hurried = db.WithTimeout(2ms).QueryOne<int>("SELECT -1 FROM pg_sleep($1)", seconds);
    EXPECT_TRUE(hurried ? *hurried == -1 : hurried.error().code() == rpc::STATUS_TIMEOUT);
    const auto next = db.QueryOne<int>("SELECT $1::int FROM pg_sleep(0.002)", i);
    ASSERT_TRUE(next) << next.error().message();
    ASSERT_EQ(*next, i);
  }
  EXPECT_EQ(SessionOf(db), session);
}

TEST_F(Failures, AConnectionIsNotLentWhileItsCancellationIsOnItsWay) {
  const Database db = Open({.max_connections = 1});
  ASSERT_TRUE(db.Execute("SELECT 1"));
  auto lock = *admin_.Begin();
  ASSERT_TRUE(lock.Execute("LOCK accounts"));
  Call call([&] { EXPECT_FALSE(db.Execute("SELECT FROM accounts")); });
  EXPECT_TRUE(AwaitSessions(1, "active"));
  cluster_->Freeze();
  call.scope().Cancel();
  call.Join();
  EXPECT_TRUE(lock.Commit().ok());
  EXPECT_TRUE(AwaitSessions(1, "idle"));  // The statement has ended by itself.

  Fiber next([&] { EXPECT_TRUE(db.Execute("SELECT pg_sleep(0.2)")); });
  this_fiber::SleepFor(50ms);  // Room for it to begin, which it must not.
  cluster_->Thaw();
  next.join();
}

TEST_F(Failures, AStatementThatHasEndedNeedsNoCancellation) {
  const Database db = Open({.max_connections = 1});
  const int session = SessionOf(db);
  cluster_->Freeze();
  EXPECT_FALSE(db.ForEach<int>("VALUES (1), (2)", [](int) { return false; }).ok());
  EXPECT_EQ(db.QueryOne<int>("SELECT pg_backend_pid()").value_or(0), session);
  cluster_->Thaw();
}

TEST_F(Failures, AFrozenSessionCostsOneTimeoutAndItsLateReplyReachesNobody) {
  const Database db = Open({.max_connections = 2});
  const int session = SessionOf(db);
  const auto is_stopped = [session] {
    std::string state;
    std::getline(std::ifstream(fmt::format("/proc/{}/stat", session)), state);
    return state.find(") T ") != std::string::npos;
  };
  ASSERT_EQ(kill(session, SIGSTOP), 0);
  EXPECT_TRUE(Eventually(is_stopped));
  const auto lost = db.WithTimeout(100ms).QueryOne<int>("SELECT -1");
  EXPECT_NE(SessionOf(db), session);
  ASSERT_EQ(kill(session, SIGCONT), 0);
  EXPECT_EQ(lost.error().code(), rpc::STATUS_TIMEOUT);
  auto one = *db.Begin();
  auto other = *db.Begin();
  EXPECT_EQ(*one.QueryOne<int>("SELECT 1"), 1);
  EXPECT_EQ(*other.QueryOne<int>("SELECT 2"), 2);
}

// After a failover, only a new connection reaches the server that takes writes.
TEST_F(Failures, ASessionThatHasTurnedReadOnlyIsReplaced) {
  const Database db = Open({.max_connections = 1});
  ASSERT_TRUE(db.Execute("SET default_transaction_read_only = on"));
  const Status refused = db.Execute("INSERT INTO accounts VALUES (1)").error();
  EXPECT_EQ(refused.code(), rpc::STATUS_OUT_OF_SERVICE);
  EXPECT_FALSE(IsOutcomeUnknown(refused));
  EXPECT_TRUE(db.Execute("INSERT INTO accounts VALUES (1)"));

  ASSERT_TRUE(db.Execute("SET default_transaction_read_only = on"));
  auto transaction = *db.Begin();
  ASSERT_TRUE(transaction.Execute("SAVEPOINT before"));
  EXPECT_FALSE(transaction.Execute("INSERT INTO accounts VALUES (2)"));
  EXPECT_TRUE(transaction.Execute("ROLLBACK TO SAVEPOINT before"));
  EXPECT_TRUE(transaction.Commit().ok());
  EXPECT_TRUE(db.Execute("INSERT INTO accounts VALUES (2)"));
}

TEST_F(Failures, ASilentServerOrNameServerCostsACallOnlyItsTimeout) {
  DnsServer dns;
  dns.FallSilent();
  cluster_->Freeze();
  for (const char* hosts : {"", "db.test"}) {
    const Database db =
        *Database::Open(cluster_->Uri("", hosts), {.timeout = 20ms, .dns_servers = dns.address()});
    const Status status = db.Execute("SELECT 1").error();
    EXPECT_EQ(status.code(), rpc::STATUS_TIMEOUT);
    EXPECT_FALSE(IsOutcomeUnknown(status));
  }
  cluster_->Thaw();
}

TEST_F(Failures, NoStatementFailsForARestartThatIsOver) {
  const Database db = Open({.max_connections = 4});
  for (const auto end : {&Cluster::Stop, &Cluster::Kill}) {
    {
      std::vector<postgres::Transaction> all;
      while (all.size() != 4) all.push_back(*db.Begin());
      for (auto& transaction : all) ASSERT_TRUE(transaction.Commit().ok());
    }
    (*cluster_.*end)();
    cluster_->Start();
    for (int i = 0; i != 8; ++i) EXPECT_TRUE(db.Execute("SELECT 1"));
  }
  cluster_->Stop();
  const Status down = db.Execute("SELECT 1").error();
  EXPECT_EQ(down.code(), rpc::STATUS_FAIL_TO_CONNECT);
  EXPECT_FALSE(IsOutcomeUnknown(down));
  cluster_->Start();
  EXPECT_TRUE(db.Execute("SELECT 1"));
}

TEST_F(Failures, ACommitThatGetsNoAnswerSaysSoAndOneThatIsNotSentDoesNot) {
  const Database db = Open();
  ASSERT_TRUE(db.Execute(R"(CREATE FUNCTION stall() RETURNS trigger LANGUAGE plpgsql
                            AS 'BEGIN PERFORM pg_sleep(1000); RETURN NULL; END')"));
  ASSERT_TRUE(db.Execute(R"(CREATE CONSTRAINT TRIGGER stall AFTER INSERT ON accounts
                            INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION stall())"));
  auto sent = *db.Begin();
  auto unsent = *db.Begin();
  ASSERT_TRUE(sent.Execute("INSERT INTO accounts VALUES (1)"));
  Fiber committer([&] {
    const Status status = sent.Commit();
    EXPECT_EQ(status.code(), rpc::STATUS_IO_ERROR);
    EXPECT_TRUE(IsOutcomeUnknown(status));
  });
  AwaitSleeper();
  cluster_->Kill();
  committer.join();
  EXPECT_EQ(unsent.Commit().code(), rpc::STATUS_ABORTED);
  cluster_->Start();
}

// The table has no key, so a write that was sent twice would show. Each is of two rows.
Status WritePair(const Database& db, int id, bool in_transaction) {
  const auto check = [id](const Expected<int>& reply) {
    EXPECT_EQ(reply.value_or(id), id);
    return reply ? Status() : reply.error();
  };
  if (!in_transaction) {
    return check(db.QueryOne<int>(
        "WITH w AS (INSERT INTO writes VALUES ($1), ($1) RETURNING id) SELECT max(id) FROM w", id));
  }
  auto transaction = db.Begin();
  if (!transaction) return transaction.error();
  for (int i = 0; i != 2; ++i) {
    Status status =
        check(transaction->QueryOne<int>("INSERT INTO writes VALUES ($1) RETURNING id", id));
    if (!status.ok()) return status;
  }
  return transaction->Commit();
}

TEST_F(Failures, KillsUnderLoadBringNoWrongReplyNoDoubleWriteAndNoLeak) {
  ASSERT_TRUE(admin_.Execute("CREATE TABLE writes (id int)"));
  const auto descriptors = OpenDescriptors();
  constexpr int kConnections = 6;
  std::optional<Database> db = Open({.max_connections = kConnections});
  std::atomic<int> ids = 0;
  std::atomic<int> successes = 0;
  std::atomic<bool> stop = false;
  std::vector<std::map<int, Status>> outcomes(24);
  std::vector<Fiber> writers(outcomes.size());
  for (size_t i = 0; i != writers.size(); ++i) {
    writers[i] = Fiber([&, i] {
      const Database own = i < 4 ? db->WithTimeout(5ms) : *db;
      while (!stop) {
        const int id = ++ids;
        successes += (outcomes[i][id] = WritePair(own, id, i % 2 == 0)).ok();
      }
    });
  }
  const auto await_progress = [&] {
    EXPECT_TRUE(Eventually([&, before = successes.load()] { return successes > before + 200; }));
  };
  for (const auto end : {&Cluster::Kill, &Cluster::Stop, &Cluster::Kill}) {
    await_progress();
    (*cluster_.*end)();
    cluster_->Start();
  }
  await_progress();
  stop = true;
  for (Fiber& writer : writers) writer.join();
  {
    std::vector<postgres::Transaction> all;  // The pool has lost no room, and has no more.
    while (all.size() != kConnections) all.push_back(*db->Begin());
    EXPECT_TRUE(AwaitSessions(kConnections, "%"));
  }
  db.reset();

  std::map<int, int> rows;
  ASSERT_TRUE(
      admin_.ForEach<int>("SELECT id FROM writes", [&](int id) { return ++rows[id] > 0; }).ok());
  int broken = 0;
  for (const auto& of_writer : outcomes) {
    for (const auto& [id, status] : of_writer) {
      broken += status.code() == rpc::STATUS_IO_ERROR;
      const bool written = IsOutcomeUnknown(status) ? rows[id] != 0 : status.ok();
      EXPECT_EQ(rows[id], written ? 2 : 0) << status.ToString();
    }
  }
  EXPECT_GT(broken, 0);
  EXPECT_EQ(OpenDescriptors(), descriptors);
}

TEST_F(Failures, AThousandStatementsWaitOnTwoThreads) {
  const Database db = Open({.max_connections = 8});
  auto lock = *admin_.Begin();
  ASSERT_TRUE(lock.Execute("LOCK accounts"));
  std::vector<Fiber> callers(1000);
  for (int i = 0; i != 1000; ++i) {
    callers[i] = Fiber([&db, i] {
      EXPECT_EQ(db.QueryOne<int>("SELECT count(*) + $1 FROM accounts", i).value_or(-1), i);
    });
  }
  EXPECT_TRUE(AwaitSessions(8, "active"));
  const std::string waiting = fmt::format("flare_pool_waiting{{pool=\"postgres {}:{}/postgres\"}}",
                                          OwnLoopbackIp(), cluster_->port());
  EXPECT_TRUE(Eventually([&] { return Metric(waiting) == 992; }));
  EXPECT_TRUE(lock.Commit().ok());
  for (Fiber& caller : callers) caller.join();
}

}  // namespace
}  // namespace flare::test
