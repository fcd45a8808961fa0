// flare::redis against real servers.
#include <fmt/core.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <iterator>
#include <limits>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <variant>
#include <vector>

#include "flare/fiber/fiber.h"
#include "flare/init.h"
#include "flare/redis/client.h"
#include "flare/redis/internal/command_table.h"
#include "flare/redis/internal/uri.h"
#include "flare/rpc/internal/call/call_metrics.h"
#include "flare/rpc/naming/internal/uri.h"
#include "flare/rpc/trace.h"
#include "tests/redis/redis_server.h"
#include "tests/support/eventually.h"
#include "tests/support/open_sockets.h"
#include "tests/support/raw_peer.h"

namespace flare::test {
namespace {

using namespace std::chrono_literals;
using namespace std::string_literals;
using redis::Client;
using redis::Command;
using redis::Reply;
using Strings = std::vector<std::string>;

constexpr std::string_view kUnknown = "whether it has run is unknown";

bool Has(std::string_view text, std::string_view part) { return text.find(part) != text.npos; }

// Whatever is private in these tests has "secret" in it, which no error may show.
template <class T>
testing::AssertionResult Fails(const Expected<T>& result, int code, std::string_view part = "") {
  if (result) return testing::AssertionFailure() << "it succeeded";
  const std::string& message = result.error().message();
  if (result.error().code() == code && Has(message, part) && !Has(message, "secret")) {
    return testing::AssertionSuccess();
  }
  return testing::AssertionFailure() << result.error().ToString();
}

// With one connection, so that what one call leaves behind would meet the next.
RpcChannel::Options Patient() {
  return {.max_connections_per_server = 1, .call_defaults = {.timeout = kPatience}};
}

size_t CountFiles(const char* folder) {
  return std::distance(std::filesystem::directory_iterator(folder), {});
}

class Fibers {
 public:
  Fibers(int count, const std::function<void(int)>& run) {
    for (int i = 0; i != count; ++i) fibers_.emplace_back(run, i);
  }
  ~Fibers() {
    for (Fiber& fiber : fibers_) fiber.join();
  }

 private:
  std::vector<Fiber> fibers_;
};

class WithRuntime : public testing::Test {
  const Runtime runtime_{{.concurrency_hint = 2, .scheduling_group_size = 1}};
};

class Redis : public WithRuntime {
 protected:
  int64_t ConnectionId() { return *redis_.Run<int64_t>({"CLIENT", "ID"}); }
  bool AwaitBlocked(int count) {
    return Eventually([&] { return server_.Info("blocked_clients") == count; });
  }

  RedisServer server_;
  Client redis_{server_.Uri(), Patient()};
};

using RedisSetUp = WithRuntime;
using RedisPeer = WithRuntime;

TEST_F(Redis, RepliesHaveTheTypeThatIsAskedFor) {
  EXPECT_EQ(*redis_.Run<std::string>({"set", "n", 41}), "OK");
  EXPECT_EQ(*redis_.Run<int64_t>({"INCR", "n"}), 42);
  EXPECT_EQ(*redis_.Run<int64_t>({"GET", "n"}), 42);
  EXPECT_EQ(*redis_.Run<std::optional<std::string>>({"GET", "none"}), std::nullopt);
  EXPECT_EQ(*redis_.Run<std::vector<std::optional<int64_t>>>({"MGET", Strings{"none", "n"}}),
            (std::vector<std::optional<int64_t>>{std::nullopt, 42}));
  const std::map<std::string, double> prices = {{"", 0.1}, {"tea", -1e300}};
  EXPECT_EQ(redis_.Run({"HSET", "prices", prices})->integer, 2);
  EXPECT_EQ((*redis_.Run<std::map<std::string, double>>({"HGETALL", "prices"})), prices);
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  EXPECT_EQ(*redis_.Run<double>({"ZINCRBY", "z", kInfinity, "member"}), kInfinity);
  EXPECT_EQ(*redis_.Run<int64_t>({"INCRBY", "least", INT64_MIN}), INT64_MIN);
  EXPECT_EQ(*redis_.Run<std::string>({"ECHO", UINT64_MAX}), "18446744073709551615");

  EXPECT_TRUE(Fails(redis_.Run<std::string>({"GET", "secret"}), rpc::STATUS_NOT_FOUND));
  EXPECT_TRUE(Fails(redis_.Run<int64_t>({"ECHO", "1secret"}), rpc::STATUS_PARSE_RESPONSE,
                    "a string that cannot be read as an integer"));
  EXPECT_TRUE(Fails(redis_.Run<Strings>({"GET", "n"}), rpc::STATUS_PARSE_RESPONSE));
}

TEST_F(Redis, ArgumentsAreBytesAndNeverCommands) {
  const std::string key = "k\r\nFLUSHALL\r\n%s \0\xff"s;
  std::string value;
  for (int i = 0; i != 300'000; ++i) value += static_cast<char>(i % 251);
  const Strings values = {"", key, "*1\r\n$4\r\nPING\r\n", value};
  Command push("RPUSH", key);
  for (int i = 0; i != 3; ++i) push.Add(values);
  ASSERT_EQ(*redis_.Run<int64_t>(push), 12);
  EXPECT_EQ(*redis_.Run<Strings>({"LRANGE", key, -4, -1}), values);
  EXPECT_EQ(*redis_.Run<std::string>({"ECHO", CreateBufferSlow(value)}), value);
  EXPECT_EQ(*redis_.Run<Strings>({"KEYS", "*"}), Strings{key});

  for (const std::string& name : {"GET secret"s, "MULTI\0"s, ""s, "host:"s}) {
    EXPECT_TRUE(Fails(redis_.Run({name}), rpc::STATUS_SERIALIZE_REQUEST, "one word"));
  }
}

TEST_F(Redis, ErrorsNameTheirCauseAndQuoteNothing) {
  ASSERT_TRUE(redis_.Run({"SET", "secret", "secret"}));
  EXPECT_TRUE(Fails(redis_.Run({"LPOP", "secret"}), rpc::STATUS_FAILED_PRECONDITION,
                    "redis.LPOP: Redis says WRONGTYPE"));
  EXPECT_TRUE(Fails(redis_.Run({"INCR", "secret"}), rpc::STATUS_FAILED_PRECONDITION, "integer"));
  EXPECT_TRUE(Fails(redis_.Run({"secret", "secret"}), rpc::STATUS_INTERNAL, "unknown command"));
  EXPECT_TRUE(Fails(redis_.Run({"GET"}), rpc::STATUS_INTERNAL, "wrong number of arguments"));

  Command script("EVAL", "return redis.error_reply('SOLDOUT secret')", 0);
  EXPECT_TRUE(Fails(redis_.Run(script), rpc::STATUS_FAILED, "AllowError"));
  const Reply error = *redis_.Run(script.AllowError());
  EXPECT_EQ(error.type, Reply::Type::kError);
  EXPECT_EQ(error.text, "SOLDOUT secret");
  EXPECT_TRUE(Fails(error.As<std::string>(), rpc::STATUS_FAILED));

  server_.Admin({"CONFIG", "SET", "maxmemory", 1});
  EXPECT_TRUE(Fails(redis_.Run({"SET", "a", 1}), rpc::STATUS_RESOURCE_EXHAUSTED, "maxmemory"));
}

TEST_F(Redis, APipelineGoesOnAfterAnErrorAndReportsIt) {
  EXPECT_TRUE(redis_.Pipeline({})->empty());
  EXPECT_TRUE(Fails(redis_.Pipeline({{"INCR", "n"}, {"LPOP", "n"}, {"INCR", "n"}}),
                    rpc::STATUS_FAILED_PRECONDITION, "command 2 of 3 (redis.LPOP)"));
  const auto replies = *redis_.Pipeline({Command("LPOP", "n").AllowError(), {"GET", "n"}});
  EXPECT_EQ(replies[0].type, Reply::Type::kError);
  EXPECT_EQ(replies[1].text, "2");

  const auto counts = *redis_.Pipeline(std::vector<Command>(5000, {"INCR", "many"}));
  for (int i = 0; i != 5000; ++i) ASSERT_EQ(counts[i].integer, i + 1);
}

TEST_F(Redis, NothingRunsWithinAnothersTransaction) {
  const Client other(server_.Uri(), Patient());
  const Fibers fibers(20, [&](int fiber) {
    const Client& client = fiber % 2 == 0 ? redis_ : other;
    for (int i = 0; i != 30; ++i) {
      EXPECT_TRUE(client.Run<int64_t>({"INCR", "n"}));
      // Large enough for Redis to read it in several pieces.
      const auto replies =
          *client.Transaction({{"INCR", "n"}, {"EXISTS", std::string(40'000, 'k')}, {"INCR", "n"}});
      EXPECT_EQ(replies[2].integer, replies[0].integer + 1);
    }
  });
}

TEST_F(Redis, AFailedTransactionSaysWhatHasRun) {
  EXPECT_TRUE(
      Fails(redis_.Transaction({{"INCR", "n"}, {"GET"}}), rpc::STATUS_INTERNAL, "none has run"));
  EXPECT_EQ(*redis_.Run<int64_t>({"EXISTS", "n"}), 0);
  EXPECT_TRUE(Fails(redis_.Transaction({{"INCR", "n"}, {"LPOP", "n"}}),
                    rpc::STATUS_FAILED_PRECONDITION, "did not stop or undo the others"));
  EXPECT_EQ(*redis_.Run<int64_t>({"GET", "n"}), 1);

  server_.Admin({"ACL", "SETUSER", "default", "-exec"});
  EXPECT_TRUE(
      Fails(redis_.Transaction({{"INCR", "n"}}), rpc::STATUS_ABORTED, "no command has run"));
  EXPECT_EQ(*redis_.Run<int64_t>({"GET", "n"}), 1);
  server_.Admin({"ACL", "SETUSER", "default", "-multi"});
  EXPECT_TRUE(Fails(redis_.Transaction({{"INCR", "n"}}), rpc::STATUS_INTERNAL, "run singly"));
}

TEST_F(Redis, WhatWouldChangeASharedConnectionIsNotSent) {
  const int64_t connection = ConnectionId();
  const std::vector<Command> refused = {
      {"MULTI"},          {"exec"},           {"WATCH", "secret"},
      {"SELECT", 1},      {"HELLO", 3},       {"AUTH", "secret"},
      {"Subscribe", "c"}, {"MONITOR"},        {"CLIENT", "REPLY", "OFF"},
      {"QUIT"},           {"RESET"},          {"SCRIPT", "DEBUG", "YES"},
      {"CLIENT"},         {"PSYNC", "?", -1}, {"CLIENT", "TRACKING", "ON"}};
  for (const Command& command : refused) {
    EXPECT_TRUE(Fails(redis_.Run(command), rpc::STATUS_NOT_SUPPORTED, "is not sent"));
    EXPECT_TRUE(Fails(redis_.Pipeline({{"INCR", "n"}, command}), rpc::STATUS_NOT_SUPPORTED));
    EXPECT_TRUE(Fails(redis_.Transaction({{"INCR", "n"}, command}), rpc::STATUS_NOT_SUPPORTED));
  }
  EXPECT_TRUE(Fails(redis_.Run({"WAIT", 0, 0}), rpc::STATUS_NOT_SUPPORTED, "in a pipeline"));
  EXPECT_EQ(redis_.Pipeline({{"INCR", "n"}, {"WAIT", 0, 0}})->front().integer, 1);
  EXPECT_TRUE(redis_.Run({"script", "load", "return 1"}));
  EXPECT_EQ(ConnectionId(), connection);
}

TEST_F(Redis, TheTableAgreesWithRedisOnWhatWritesAndBlocks) {
  const auto in_category = [&](const char* category) {
    Strings names = *server_.Admin({"ACL", "CAT", category}).As<Strings>();
    EXPECT_GT(names.size(), 5u);
    for (std::string& name : names) name = name.substr(0, name.find('|'));
    return names;
  };
  for (const std::string& name : in_category("write")) {
    const auto facts = internal::resp::FactsOf({name});
    EXPECT_FALSE(facts && facts->only_reads) << name;
  }
  for (const std::string& name : in_category("blocking")) {
    EXPECT_TRUE(internal::resp::FactsOf({name, "block", 0})->blocks) << name;
  }
}

TEST_F(Redis, ALateReplyIsNotTakenForTheNext) {
  ASSERT_TRUE(redis_.Run({"PING"}));
  server_.process().Freeze();
  RpcClientController hurried;
  hurried.SetTimeout(100ms);
  const auto late = redis_.Pipeline({{"INCR", "n"}, {"ECHO", "late"}, {"INCR", "n"}}, &hurried);
  EXPECT_TRUE(Fails(late, rpc::STATUS_TIMEOUT, kUnknown));
  const auto read = redis_.Run({"ECHO", "late"}, &hurried);
  EXPECT_TRUE(Fails(read, rpc::STATUS_TIMEOUT));
  server_.process().Thaw();

  EXPECT_FALSE(redis::IsOutcomeUnknown(read.error()));
  EXPECT_EQ(*redis_.Run<std::string>({"ECHO", "mine"}), "mine");
  EXPECT_TRUE(Eventually([&] { return redis_.Run<int64_t>({"GET", "n"}).value_or(0) == 2; }));
}

TEST_F(Redis, ABlockedCommandDelaysNoOther) {
  {
    const Fibers waiting(3, [&](int i) {
      const Command commands[] = {
          {"BLPOP", "a", 0}, {"BZPOPMIN", "b", 0}, {"XREAD", "block", 0, "STREAMS", "c", "$"}};
      EXPECT_EQ(redis_.Run(commands[i])->type, Reply::Type::kArray);
    });
    EXPECT_TRUE(AwaitBlocked(3));
    EXPECT_TRUE(
        redis_.Pipeline({{"RPUSH", "a", 1}, {"ZADD", "b", 1, 1}, {"XADD", "c", "*", 1, 1}}));
  }
  EXPECT_EQ(redis_.Run({"BLPOP", "a", 0.01})->type, Reply::Type::kNil);
  const int64_t connections = server_.Info("total_connections_received");
  EXPECT_EQ(redis_.Run({"BLPOP", "a", 0.01})->type, Reply::Type::kNil);
  EXPECT_EQ(server_.Info("total_connections_received"), connections);
}

TEST_F(Redis, ABlockedCommandThatIsGivenUpTakesNothingLater) {
  RpcClientController controller;
  {
    const Fibers waiting(1, [&](int) {
      const auto popped = redis_.Run({"BLPOP", "jobs", 0}, &controller);
      EXPECT_TRUE(Fails(popped, rpc::STATUS_CANCELLED, kUnknown));
    });
    EXPECT_TRUE(AwaitBlocked(1));
    controller.StartCancel();
  }
  EXPECT_TRUE(AwaitBlocked(0));
  controller.Reset();
  controller.SetTimeout(50ms);
  EXPECT_TRUE(Fails(redis_.Run({"BLPOP", "jobs", 0}, &controller), rpc::STATUS_TIMEOUT));
  EXPECT_TRUE(Eventually([&] { return server_.Info("connected_clients") == 1; }));
  EXPECT_EQ(redis_.Pipeline({{"RPUSH", "jobs", 1}, {"LLEN", "jobs"}})->back().integer, 1);
}

TEST_F(Redis, AReplyThatIsTooLargeOrDeepFailsAlone) {
  RpcChannel::Options options = Patient();
  options.max_reply_bytes = 100'000;
  const Client limited(server_.Uri(), options);
  const int64_t connection = *limited.Run<int64_t>({"CLIENT", "ID"});
  const auto nested = [&](int depth) {
    return limited.Run(
        {"EVAL", "local r = 7 for i = 1, ARGV[1] do r = {r} end return r", 0, depth});
  };
  server_.Admin({"SETRANGE", "large", 3'000'000, "x"});
  server_.Admin({"RPUSH", "many", Strings(5000)});  // Small only until it is parsed.
  {
    const Fibers neighbours(4, [&](int) {
      for (int i = 0; i != 100; ++i) EXPECT_EQ(*limited.Run<int64_t>({"ECHO", i}), i);
    });
    EXPECT_TRUE(Fails(limited.Run({"GET", "large"}), rpc::STATUS_RESOURCE_EXHAUSTED, "100000"));
    EXPECT_TRUE(Fails(limited.Run({"LRANGE", "many", 0, -1}), rpc::STATUS_RESOURCE_EXHAUSTED));
    EXPECT_TRUE(nested(8));
    EXPECT_TRUE(Fails(nested(9), rpc::STATUS_PARSE_RESPONSE, "more than 8 deep"));
    EXPECT_TRUE(Fails(nested(500), rpc::STATUS_PARSE_RESPONSE, "more than 8 deep"));
  }
  EXPECT_EQ(*limited.Run<int64_t>({"CLIENT", "ID"}), connection);
  EXPECT_EQ(redis_.Run({"GET", "large"})->text.size(), 3'000'001u);
}

TEST_F(Redis, ARequestThatRedisHangsUpOnFailsAlone) {
  const int64_t connection = ConnectionId();
  const std::string large(2 << 20, 'x');
  EXPECT_TRUE(redis_.Run({"SET", "large", large}));
  server_.Admin({"CONFIG", "SET", "proto-max-bulk-len", "1mb"});
  EXPECT_FALSE(redis_.Run({"SET", "large", large}));
  EXPECT_EQ(ConnectionId(), connection);
}

TEST_F(Redis, AThousandCommandsShareAConnectionAndAddNoThread) {
  ASSERT_TRUE(redis_.Run({"PING"}));
  const int64_t reads = server_.Info("total_reads_processed");
  server_.process().Freeze();
  std::atomic<int> begun = 0;
  {
    const Fibers fibers(1000, [&](int i) {
      ++begun;
      EXPECT_EQ(*redis_.Run<int64_t>({"ECHO", i}), i);
    });
    EXPECT_TRUE(Eventually([&] { return begun == 1000; }));
    // A loaded machine can make a worker look stuck, and so bring in a few spare ones.
    EXPECT_LT(CountFiles("/proc/self/task"), 50u);
    server_.process().Thaw();
  }
  EXPECT_EQ(server_.Info("connected_clients"), 2);
  EXPECT_LT(server_.Info("total_reads_processed") - reads, 100);
}

TEST_F(Redis, AWriteWhoseConnectionBreaksIsNotSentAgain) {
  {
    const Fibers writer(1, [&](int) {
      const auto replies = redis_.Pipeline({{"INCR", "n"}, {"BLPOP", "none", 0}});
      EXPECT_TRUE(Fails(replies, rpc::STATUS_IO_ERROR, kUnknown));
    });
    EXPECT_TRUE(AwaitBlocked(1));
    server_.Admin({"CLIENT", "KILL", "USER", "default"});
  }
  EXPECT_EQ(*redis_.Run<int64_t>({"GET", "n"}), 1);
}

TEST_F(Redis, AConnectionToAReplicaIsGivenUpWhenItRefusesAWrite) {
  const int64_t connection = ConnectionId();
  server_.Admin({"REPLICAOF", OwnLoopbackIp(), UnusedPort()});
  EXPECT_TRUE(Fails(redis_.Transaction({{"INCR", "n"}}), rpc::STATUS_OUT_OF_SERVICE, "replica"));
  const int64_t next = ConnectionId();
  EXPECT_NE(next, connection);
  EXPECT_TRUE(Fails(redis_.Run({"INCR", "n"}), rpc::STATUS_OUT_OF_SERVICE, "replica"));
  EXPECT_NE(ConnectionId(), next);
}

TEST_F(Redis, AReplicaIsNoticedWhereverARequestWritesAndNeverInAValue) {
  const int64_t connection = ConnectionId();
  ASSERT_TRUE(redis_.Pipeline({{"SET", "note", "\n-READONLY x"}, {"GET", "note"}}));
  EXPECT_EQ(ConnectionId(), connection);

  server_.Admin({"REPLICAOF", OwnLoopbackIp(), UnusedPort()});
  const int64_t before = ConnectionId();
  EXPECT_TRUE(Fails(redis_.Pipeline({{"ECHO", std::string(1000, 'x')}, {"INCR", "n"}}),
                    rpc::STATUS_OUT_OF_SERVICE, "replica"));
  EXPECT_NE(ConnectionId(), before);
}

TEST_F(Redis, SpansAndMetricsNameOnlyKnownCommands) {
  Strings spans;
  SetSpanHook([&](const Span& span) {
    if (span.kind != Span::Kind::kClient) return;
    std::string& text = spans.emplace_back(span.name);
    for (const auto& [key, value] : span.attributes) {
      if (const auto* string = std::get_if<std::string>(&value)) text += " " + key + "=" + *string;
    }
    EXPECT_FALSE(Has(text + span.status.message(), "secret"));
  });
  Fiber([&] {
    StartTrace();
    EXPECT_TRUE(redis_.Run({"set", "secret", "secret"}));
    EXPECT_FALSE(redis_.Run({"secret", "secret"}));
    EXPECT_TRUE(redis_.Transaction({{"GET", "secret"}}));
  }).join();
  SetSpanHook(nullptr);
  ASSERT_EQ(spans.size(), 3u);

  std::set<std::string_view> methods;
  for (const auto& totals : internal::CallMetrics::ReadAll(internal::CallMetrics::Side::kClient)) {
    methods.insert(totals.method);
    EXPECT_FALSE(Has(totals.method, "secret") || Has(totals.method, "SECRET"));
  }
  for (const char* method : {"redis.SET", "redis.other", "redis.transaction"}) {
    EXPECT_TRUE(methods.contains(method)) << method;
  }
}

TEST_F(Redis, TheTourInTheManualRuns) {
  EXPECT_EQ(OutputOf(fmt::format("'{}' --flare_rpc_client_default_rpc_timeout_ms=30000 --redis={}",
                                 REDIS_TOUR, server_.Uri())),
            "name: world\norder: 1\nshipped: tea\nSOLDOUT of tea\n");
}

TEST_F(RedisSetUp, OneUriGivesTlsAUserAndADatabase) {
  RedisServer server({"--requirepass", "other"}, /*tls=*/true);
  server.Admin({"ACL", "SETUSER", "app", "on", ">secret@/:", "~*", "+set", "+select"});
  const std::string credentials = "app:secret@%2F:@";
  EXPECT_TRUE(
      Client(server.Uri(credentials, "/3" + server.TlsQuery()), Patient()).Run({"SET", "k", 1}));
  EXPECT_TRUE(Has(server.Admin({"INFO", "keyspace"}).text, "db3:keys=1"));
  for (const char* password : {":other@", "other@"}) {
    const Client client(server.Uri(password, server.TlsQuery() + "&db=3"), Patient());
    EXPECT_EQ(*client.Run<int64_t>({"GET", "k"}), 1);
  }

  // It is not trusted; it does not know the client; it has another name.
  for (const std::string& query :
       {""s, "?ca_file=" + server.Path("ca.crt"), server.TlsQuery() + "&server_name=other.test"}) {
    EXPECT_TRUE(Fails(Client(server.Uri(credentials, query), Patient()).Run({"SET", "k", 2}),
                      rpc::STATUS_FAIL_TO_CONNECT));
  }
}

TEST_F(RedisSetUp, NothingRunsBehindAFailedGreeting) {
  RedisServer server;
  const auto refused = [&](const std::string& uri, std::string_view why) {
    const Client client(uri, Patient());
    const Fibers fibers(10, [&](int) {
      EXPECT_TRUE(Fails(client.Run({"INCR", "n"}), rpc::STATUS_FAIL_TO_CONNECT, why));
    });
  };
  refused(server.Uri("admin:secret@"), "WRONGPASS");
  refused(server.Uri(":secret@"), "it wants none");
  refused(server.Uri("", "/99"), "DB index is out of range");
  server.Admin({"ACL", "SETUSER", "default", "-select"});
  refused(server.Uri("", "/1"), "NOPERM");
  server.Admin({"CONFIG", "SET", "requirepass", "secret"});
  refused(server.Uri(), "needs a password");
  server.Admin({"CONFIG", "SET", "maxclients", 1});
  refused(server.Uri(":secret@"), "max number of clients");
  EXPECT_FALSE(Has(server.Admin({"INFO", "keyspace"}).text, "keys="));
}

TEST_F(RedisSetUp, ABadUriIsNamedAndItsPasswordIsNot) {
  const std::pair<const char*, const char*> cases[] = {
      {"", "must begin with"},
      {"http://a:secret@host.test", "must begin with"},
      {"redis://:secret/secret@host.test", "%2F"},
      {"redis://host.test?password=a@secret", "%40"},
      {"redis://host.test?password=secret", "may have only"},
      {"redis://:secret@host.test/-1", "database is not a number"},
      {"redis://:secret@host.test?ca_file=ca.crt", "needs rediss://"},
      {"redis://:secret@host.test?timeout_ms=0", "not above zero"},
      {"redis://:secret@", "cannot open"}};
  for (const auto& [uri, why] : cases) {
    const Client client(uri);
    EXPECT_FALSE(client.GetOpenStatus().ok());
    EXPECT_TRUE(Fails(client.Run({"PING"}), rpc::STATUS_INVALID_CHANNEL, why)) << uri;
  }
  RpcChannel::Options options;
  const auto parsed = internal::resp::ParseRedisUri("redis://host.test?timeout_ms=70", &options);
  EXPECT_EQ(internal::ParseUri(parsed->servers)->default_port, 6379);
  EXPECT_EQ(options.call_defaults.timeout, 70ms);
}

// Writes that each have a name of their own, so that Redis's list of them shows what has run.
class Ledger {
 public:
  void Write(const Client& redis, const std::string& name, bool in_transaction) {
    const Command push("RPUSH", "ledger", name);
    const std::vector<Command> commands = {push, {"ECHO", name}};
    const auto replies = in_transaction ? redis.Transaction(commands) : redis.Pipeline(commands);
    if (replies) {
      EXPECT_EQ(replies->back().text, name);
      done_.insert(name);
    } else if (redis::IsOutcomeUnknown(replies.error())) {
      unknown_.insert(name);
    } else {
      EXPECT_TRUE(Fails(replies, rpc::STATUS_FAIL_TO_CONNECT));
    }
  }

  // Removes its own from `found`.
  void Settle(std::multiset<std::string>* found) const {
    for (const std::string& name : done_) EXPECT_EQ(found->erase(name), 1u) << name;
    for (const std::string& name : unknown_) EXPECT_LE(found->erase(name), 1u) << name;
  }

  size_t unknown() const { return unknown_.size(); }

 private:
  std::set<std::string> done_;
  std::set<std::string> unknown_;
};

class RedisRestart : public WithRuntime, public testing::WithParamInterface<bool> {};

TEST_P(RedisRestart, UnderLoadNoReplyIsWrongNoWriteIsRepeatedAndNoConnectionLeaks) {
  constexpr int kFibers = 30;
  const bool tls = GetParam();
  // The log is written before each reply, and the kernel keeps it when Redis is killed.
  RedisServer server({"--appendonly", "yes", "--appendfsync", "no", "--requirepass", "secret"},
                     tls);
  const std::string uri = server.Uri(":secret@", "/2" + (tls ? server.TlsQuery() : ""));
  const size_t descriptors = CountOpenSockets();
  std::optional<Client> redis(std::in_place, uri,
                              RpcChannel::Options{.call_defaults = {.timeout = kPatience}});
  std::vector<Ledger> ledgers(kFibers);
  std::atomic<int> answered = 0;
  std::atomic<bool> stop = false;
  {
    const Fibers load(kFibers, [&](int fiber) {
      for (int i = 0; !stop; ++i) {
        const std::string name = fmt::format("{}.{}", fiber, i);
        ledgers[fiber].Write(*redis, name, i % 2 == 0);
        if (const auto echo = redis->Run<std::string>({"ECHO", name})) {
          EXPECT_EQ(*echo, name);
          ++answered;
        }
      }
    });
    const auto await_progress = [&] {
      const int goal = answered + 5 * kFibers;
      EXPECT_TRUE(Eventually([&] { return answered >= goal; }));
    };
    for (int round = 0; round != 4; ++round) {
      await_progress();
      // Its writes are then held, so some are sure to be under way.
      if (round == 0) {
        server.Admin({"CLIENT", "PAUSE", 30'000, "WRITE"});
        EXPECT_TRUE(Eventually([&] { return server.Info("blocked_clients") != 0; }));
      }
      server.Kill();
      server.Start();
      await_progress();
      server.Admin({"CLIENT", "KILL", "USER", "default"});
    }
    await_progress();
    stop = true;
  }

  const Strings names = *redis->Run<Strings>({"LRANGE", "ledger", 0, -1});
  std::multiset<std::string> found(names.begin(), names.end());
  size_t unknown = 0;
  for (const Ledger& ledger : ledgers) {
    ledger.Settle(&found);
    unknown += ledger.unknown();
  }
  EXPECT_EQ(found.size(), 0u) << "these have run, though they were said not to";
  EXPECT_GT(unknown, 0u);
  EXPECT_TRUE(Eventually([&] { return server.Info("connected_clients") <= 3; }));
  redis.reset();
  EXPECT_TRUE(Eventually([&] { return server.Info("connected_clients") == 1; }));
  EXPECT_TRUE(Eventually([&] { return CountOpenSockets() <= descriptors; }));
}

INSTANTIATE_TEST_SUITE_P(Tls, RedisRestart, testing::Bool());

// What a real Redis cannot be made to do at a chosen moment.

void Expect(RawPeer& peer, const Command& command) {
  EXPECT_EQ(peer.Read(command.bytes().size()), command.bytes());
}

RawPeer Greet(RawListener& listener, std::string_view answer = "+PONG\r\n") {
  RawPeer peer = listener.Accept();
  Expect(peer, {"PING"});
  peer.Send(answer);
  return peer;
}

TEST_F(RedisPeer, AReadWhoseConnectionBreaksIsSentAgain) {
  RawListener listener;
  const Client redis("redis://" + listener.address().ToString(), Patient());
  const Fibers reader(1, [&](int) { EXPECT_EQ(*redis.Run<std::string>({"GET", "k"}), "whole"); });
  for (const char* answer : {"$5\r\nha", "$5\r\nwhole\r\n"}) {
    RawPeer peer = Greet(listener);
    Expect(peer, {"GET", "k"});
    peer.Send(answer);
  }
}

TEST_F(RedisPeer, AWriteWaitsUntilRedisHasLoadedItsData) {
  RawListener listener;
  const Client redis("redis://" + listener.address().ToString(), Patient());
  const Fibers writer(1, [&](int) { EXPECT_EQ(*redis.Run<int64_t>({"INCR", "n"}), 1); });
  EXPECT_TRUE(Greet(listener, "-LOADING Redis is loading the dataset in memory\r\n").Ends());
  RawPeer peer = Greet(listener);
  Expect(peer, {"INCR", "n"});
  peer.Send(":1\r\n");
}

TEST_F(RedisPeer, AConnectionThatIsOutOfStepIsClosed) {
  RawListener listener;
  const Client redis("redis://" + listener.address().ToString(), Patient());
  for (const char* answer : {"HTTP/1.1 400\r\n", "$1\r\nlonger\r\n", "*-2\r\n", ":1\r\n:2\r\n"}) {
    const Fibers writer(1, [&](int) {
      const auto reply = redis.Run<int64_t>({"INCR", "n"});
      EXPECT_TRUE(*answer == ':' ? reply.value_or(0) == 1 : !!Fails(reply, rpc::STATUS_IO_ERROR));
    });
    RawPeer peer = Greet(listener);
    Expect(peer, {"INCR", "n"});
    EXPECT_TRUE(peer.Send(answer).Ends()) << answer;
  }
}

}  // namespace
}  // namespace flare::test
