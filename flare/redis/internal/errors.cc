#include "flare/redis/internal/errors.h"

#include <fmt/core.h>

#include "flare/rpc/status_code.h"

namespace flare::internal::resp {
namespace {

struct KnownError {
  std::string_view phrase;
  rpc::StatusCode code;
  std::string_view meaning = {};
};

// A handler may return these codes as they are. So none blames its own caller for what is the
// service's fault, as STATUS_UNAUTHENTICATED would for a wrong password.
constexpr KnownError kKnownErrors[] = {
    {"WRONGTYPE", rpc::STATUS_FAILED_PRECONDITION, "the key holds another kind of value"},
    {"NOSCRIPT", rpc::STATUS_FAILED_PRECONDITION, "it has no such script"},
    {"NOGROUP", rpc::STATUS_FAILED_PRECONDITION, "it has no such stream or consumer group"},
    {"ERR value is not an integer", rpc::STATUS_FAILED_PRECONDITION},
    {"ERR value is not a valid float", rpc::STATUS_FAILED_PRECONDITION},
    {"ERR hash value is not an integer", rpc::STATUS_FAILED_PRECONDITION},
    {"ERR no such key", rpc::STATUS_NOT_FOUND},
    {"BUSYGROUP", rpc::STATUS_ALREADY_EXISTS, "the consumer group exists"},
    {"BUSYKEY", rpc::STATUS_ALREADY_EXISTS, "the key exists"},
    {"ERR index out of range", rpc::STATUS_OUT_OF_RANGE},
    {"ERR increment or decrement would overflow", rpc::STATUS_OUT_OF_RANGE},
    {"OOM", rpc::STATUS_RESOURCE_EXHAUSTED, "it is at its maxmemory"},

    {"LOADING", rpc::STATUS_OUT_OF_SERVICE, "it is loading its data"},
    {"BUSY", rpc::STATUS_OUT_OF_SERVICE, "a script is keeping it busy"},
    {"READONLY", rpc::STATUS_OUT_OF_SERVICE, "it is a replica"},
    {"MASTERDOWN", rpc::STATUS_OUT_OF_SERVICE, "it has lost its primary"},
    {"NOREPLICAS", rpc::STATUS_OUT_OF_SERVICE, "it has too few replicas to write"},
    {"MISCONF", rpc::STATUS_OUT_OF_SERVICE, "it cannot save to its disk"},
    {"ERR max number of clients", rpc::STATUS_OUT_OF_SERVICE, "see its maxclients"},

    {"NOAUTH", rpc::STATUS_INTERNAL, "the URI needs a password"},
    {"WRONGPASS", rpc::STATUS_INTERNAL, "the URI's user or password is wrong"},
    {"ERR AUTH", rpc::STATUS_INTERNAL, "the URI has a password, and it wants none"},
    {"NOPERM", rpc::STATUS_INTERNAL, "the user may not use this command or key"},
    {"DENIED", rpc::STATUS_INTERNAL, "it is in protected mode"},
    {"ERR DB index is out of range", rpc::STATUS_INTERNAL},
    {"ERR unknown command", rpc::STATUS_INTERNAL},
    {"ERR unknown subcommand", rpc::STATUS_INTERNAL},
    {"ERR wrong number of arguments", rpc::STATUS_INTERNAL},
    {"ERR syntax error", rpc::STATUS_INTERNAL},
    {"ERR invalid expire time", rpc::STATUS_INTERNAL},
    {"ERR Error compiling script", rpc::STATUS_INTERNAL},
    {"ERR Protocol error", rpc::STATUS_INTERNAL, "see its proto-max-bulk-len"},
    {"EXECABORT", rpc::STATUS_ABORTED, "it has discarded the transaction"},

    {"MOVED", rpc::STATUS_NOT_SUPPORTED, "Redis Cluster is not supported"},
    {"ASK", rpc::STATUS_NOT_SUPPORTED, "Redis Cluster is not supported"},
    {"CROSSSLOT", rpc::STATUS_NOT_SUPPORTED, "Redis Cluster is not supported"},
    {"CLUSTERDOWN", rpc::STATUS_NOT_SUPPORTED, "Redis Cluster is not supported"},
    {"ERR SELECT is not allowed in cluster mode", rpc::STATUS_NOT_SUPPORTED},
};

bool BeginsWithWords(std::string_view text, std::string_view words) {
  constexpr std::string_view kSeparators = " :,.";
  return text.starts_with(words) &&
         (text.size() == words.size() || kSeparators.find(text[words.size()]) != text.npos);
}

}  // namespace

Status StatusOfError(std::string_view text) {
  for (const auto& [phrase, code, meaning] : kKnownErrors) {
    if (!BeginsWithWords(text, phrase)) continue;
    return Status(code, meaning.empty() ? fmt::format("Redis says {}", phrase)
                                        : fmt::format("Redis says {} ({})", phrase, meaning));
  }
  return Status(rpc::STATUS_FAILED,
                "Redis answered with an error that may quote data (Command::AllowError shows it)");
}

}  // namespace flare::internal::resp
