#include "flare/redis/internal/uri.h"

#include <cerrno>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <system_error>
#include <utility>

#include "flare/base/internal/text.h"
#include "flare/rpc/internal/client/channel.h"
#include "flare/rpc/naming/internal/uri.h"

namespace flare::internal::resp {
namespace {

constexpr std::pair<std::string_view, std::string TlsClientOptions::*> kTlsSettings[] = {
    {"ca_file", &TlsClientOptions::ca_file},
    {"certificate_file", &TlsClientOptions::certificate_file},
    {"private_key_file", &TlsClientOptions::private_key_file},
    {"server_name", &TlsClientOptions::server_name},
};

Status ReadNumber(std::string_view text, std::string_view what, uint32_t* number) {
  const auto parsed = ParseDecimal<uint32_t>(text);
  if (!parsed) return Status(EINVAL, std::string(what) + " is not a number");
  *number = *parsed;
  return {};
}

// As in redis-cli, a lone word is a password.
redis::Command AuthFor(std::string_view credentials) {
  const bool has_user = credentials.find(':') != std::string_view::npos;
  const std::string_view user = has_user ? TakeUntil(&credentials, ':') : "";
  if (user.empty()) return {"AUTH", PercentDecode(credentials)};
  return {"AUTH", PercentDecode(user), PercentDecode(credentials)};
}

Status ApplySetting(std::string_view setting, bool tls, uint32_t* database,
                    RpcChannel::Options* options) {
  const std::string_view name = TakeUntil(&setting, '=');
  if (name == "db") return ReadNumber(setting, name, database);
  if (name == "timeout_ms") {
    uint32_t timeout_ms = 0;
    Status read = ReadNumber(setting, name, &timeout_ms);
    options->call_defaults.timeout = std::chrono::milliseconds(timeout_ms);
    return read;
  }
  for (const auto& [known, field] : kTlsSettings) {
    if (name != known) continue;
    if (!tls) return Status(EINVAL, std::string(known) + " needs rediss://");
    if (!options->tls) options->tls = Defaults().tls;
    (*options->tls).*field = PercentDecode(setting);
    return {};
  }
  return Status(EINVAL,
                "its query may have only db, timeout_ms, ca_file, certificate_file, "
                "private_key_file and server_name");
}

}  // namespace

Expected<RedisUri> ParseRedisUri(std::string_view text, RpcChannel::Options* options) {
  const std::string_view scheme = TakeUntil(&text, ':');
  const bool tls = scheme == "rediss" || scheme == "redis+tls";
  if ((!tls && scheme != "redis") || !text.starts_with("//")) {
    return Status(EINVAL, "it must begin with redis:// or rediss://");
  }
  text.remove_prefix(2);

  // Up to the last '@', so that no part of a password is ever taken for a host, and then quoted.
  RedisUri uri;
  if (const size_t at = text.rfind('@'); at != std::string_view::npos) {
    const std::string_view credentials = text.substr(0, at);
    if (credentials.find_first_of("/?") != std::string_view::npos) {
      return Status(EINVAL,
                    "write '/' and '?' in a password as %2F and %3F, and a later '@' as %40");
    }
    if (!credentials.empty() && credentials != ":") uri.greeting.push_back(AuthFor(credentials));
    text.remove_prefix(at + 1);
  }

  // A socket's path, and what another naming is given, have slashes of their own.
  std::string_view path = TakeUntil(&text, '?');
  const std::string_view naming = ParseNslb(options->override_nslb).naming;
  const bool names_hosts = !path.starts_with("unix:") && (naming == "list" || naming == "dns");
  const std::string_view servers = names_hosts ? TakeUntil(&path, '/') : std::exchange(path, {});
  uri.servers = std::string(tls ? "redis+tls://" : "redis://").append(servers);

  uint32_t database = 0;
  if (!path.empty()) {
    if (Status fault = ReadNumber(path, "the database", &database); !fault.ok()) return fault;
  }
  while (!text.empty()) {
    Status fault = ApplySetting(TakeUntil(&text, '&'), tls, &database, options);
    if (!fault.ok()) return fault;
  }
  if (database != 0) uri.greeting.emplace_back("SELECT", database);
  uri.greeting.emplace_back("PING");
  return uri;
}

}  // namespace flare::internal::resp
