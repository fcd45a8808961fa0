#include "flare/redis/internal/command_table.h"

#include <fmt/core.h>

#include <algorithm>
#include <cstddef>
#include <string>
#include <unordered_map>
#include <vector>

#include "flare/base/internal/text.h"
#include "flare/rpc/status_code.h"

namespace flare::internal::resp {
namespace {

constexpr size_t kMaxNameBytes = 64;

enum class Kind : uint8_t { kReads, kWrites, kBlocks, kBlocksIfAsked, kFollowsWrites, kRefused };

struct Family {
  Kind kind;
  std::string_view names;
  std::string_view advice = {};      // For one that is refused,
  std::string_view exceptions = {};  // unless it has one of these subcommands.
};

constexpr Family kFamilies[] = {
    {Kind::kReads,
     "BITCOUNT BITFIELD_RO BITPOS DBSIZE DUMP ECHO EVALSHA_RO EVAL_RO EXISTS EXPIRETIME FCALL_RO "
     "GEODIST GEOHASH GEOPOS GEORADIUSBYMEMBER_RO GEORADIUS_RO GEOSEARCH GET GETBIT GETRANGE "
     "HEXISTS HGET HGETALL HKEYS HLEN HMGET HRANDFIELD HSCAN HSTRLEN HVALS INFO KEYS LCS LINDEX "
     "LLEN LPOS LRANGE MGET PEXPIRETIME PFCOUNT PING PTTL RANDOMKEY SCAN SCARD SDIFF SINTER "
     "SINTERCARD SISMEMBER SMEMBERS SMISMEMBER SORT_RO SRANDMEMBER SSCAN STRLEN SUNION TIME TTL "
     "TYPE XINFO XLEN XPENDING XRANGE XREVRANGE ZCARD ZCOUNT ZDIFF ZINTER ZINTERCARD ZLEXCOUNT "
     "ZMSCORE ZRANDMEMBER ZRANGE ZRANGEBYLEX ZRANGEBYSCORE ZRANK ZREVRANGE ZREVRANGEBYLEX "
     "ZREVRANGEBYSCORE ZREVRANK ZSCAN ZSCORE ZUNION"},
    {Kind::kWrites,
     "APPEND BITFIELD BITOP CONFIG COPY DECR DECRBY DEL EVAL EVALSHA EXPIRE EXPIREAT FCALL "
     "FLUSHALL FLUSHDB FUNCTION GEOADD GEORADIUS GEORADIUSBYMEMBER GEOSEARCHSTORE GETDEL GETEX "
     "GETSET HDEL HEXPIRE HINCRBY HINCRBYFLOAT HMSET HSET HSETNX INCR INCRBY INCRBYFLOAT LINSERT "
     "LMOVE LMPOP LPOP LPUSH LPUSHX LREM LSET LTRIM MOVE MSET MSETNX PERSIST PEXPIRE PEXPIREAT "
     "PFADD PFMERGE PSETEX PUBLISH RENAME RENAMENX RESTORE RPOP RPOPLPUSH RPUSH RPUSHX SADD "
     "SDIFFSTORE SET SETBIT SETEX SETNX SETRANGE SINTERSTORE SMOVE SORT SPOP SPUBLISH SREM "
     "SUNIONSTORE TOUCH UNLINK XACK XADD XAUTOCLAIM XCLAIM XDEL XGROUP XTRIM ZADD ZDIFFSTORE "
     "ZINCRBY ZINTERSTORE ZMPOP ZPOPMAX ZPOPMIN ZRANGESTORE ZREM ZREMRANGEBYLEX ZREMRANGEBYRANK "
     "ZREMRANGEBYSCORE ZUNIONSTORE"},
    {Kind::kBlocks, "BLMOVE BLMPOP BLPOP BRPOP BRPOPLPUSH BZMPOP BZPOPMAX BZPOPMIN SHUTDOWN"},
    {Kind::kBlocksIfAsked, "XREAD XREADGROUP"},
    {Kind::kFollowsWrites, "WAIT WAITAOF"},
    {Kind::kRefused, "DISCARD EXEC MULTI", "use Client::Transaction"},
    {Kind::kRefused, "UNWATCH WATCH", "check and write in one script, with EVAL"},
    {Kind::kRefused, "AUTH SELECT", "put the user, the password and the database in the URI"},
    {Kind::kRefused, "PSUBSCRIBE PUNSUBSCRIBE SSUBSCRIBE SUBSCRIBE SUNSUBSCRIBE UNSUBSCRIBE",
     "read a stream with XREAD BLOCK instead"},
    // Redis takes POST for a stray HTTP request, and hangs up.
    {Kind::kRefused, "ASKING HELLO MONITOR POST PSYNC QUIT READONLY READWRITE REPLCONF RESET SYNC",
     "use redis-cli"},
    {Kind::kRefused, "CLIENT", "use redis-cli", "ID INFO KILL LIST PAUSE UNBLOCK UNPAUSE"},
    {Kind::kRefused, "SCRIPT", "use redis-cli", "EXISTS FLUSH KILL LOAD"},
};

struct Entry {
  const Family* family;
  std::string label;
};

const Entry* Find(std::string_view name) {
  static const auto& table = *[] {
    auto* entries = new std::unordered_map<std::string_view, Entry>;
    for (const Family& family : kFamilies) {
      for (const std::string_view known : Split(family.names, ' ')) {
        entries->emplace(known, Entry{&family, fmt::format("redis.{}", known)});
      }
    }
    return entries;
  }();
  const auto found = table.find(name);
  return found == table.end() ? nullptr : &found->second;
}

std::string InCapitals(std::string_view word) {
  std::string capitals(word);
  for (char& c : capitals) c = c >= 'a' && c <= 'z' ? static_cast<char>(c - 'a' + 'A') : c;
  return capitals;
}

// Redis compares words only up to a NUL, so a name that the table lacks must be a plain one.
bool IsPlainName(std::string_view capitals) {
  return !capitals.empty() && capitals.size() <= kMaxNameBytes &&
         capitals.find_first_not_of("ABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789._-") == capitals.npos;
}

// A key may say so too, which costs only a connection.
bool AsksToBlock(const redis::Command& command) {
  return std::ranges::any_of(command.arguments(), [](std::string_view argument) {
    return InCapitals(argument.substr(0, 5)) == "BLOCK";
  });
}

bool IsException(const redis::Command& command, const Family& family) {
  if (family.exceptions.empty()) return false;
  const std::vector<std::string_view> arguments = command.arguments();
  return !arguments.empty() &&
         std::ranges::count(Split(family.exceptions, ' '), InCapitals(arguments[0])) != 0;
}

Status Refusal(std::string_view name, const Family& family) {
  const std::string which =
      family.exceptions.empty() ? "" : fmt::format(", other than with {},", family.exceptions);
  return Status(rpc::STATUS_NOT_SUPPORTED,
                fmt::format("{}{} is not sent, as it would change a connection to Redis that "
                            "others share; {}",
                            name, which, family.advice));
}

}  // namespace

Expected<CommandFacts> FactsOf(const redis::Command& command) {
  const std::string name = InCapitals(command.name());
  const Entry* const entry = Find(name);
  if (!entry) {
    if (IsPlainName(name)) return CommandFacts{.label = "redis.other"};
    return Status(rpc::STATUS_SERIALIZE_REQUEST,
                  R"(a Redis command's name is one word, and its arguments follow: {"GET", key})");
  }
  const Kind kind = entry->family->kind;
  if (kind == Kind::kRefused && !IsException(command, *entry->family)) {
    return Refusal(name, *entry->family);
  }
  return CommandFacts{.label = entry->label,
                      .only_reads = kind == Kind::kReads,
                      .blocks = kind == Kind::kBlocks || kind == Kind::kFollowsWrites ||
                                (kind == Kind::kBlocksIfAsked && AsksToBlock(command)),
                      .follows_writes = kind == Kind::kFollowsWrites};
}

}  // namespace flare::internal::resp
