#include "tests/redis/redis_server.h"

#include <fmt/core.h>
#include <gtest/gtest.h>

#include <cstdio>
#include <filesystem>
#include <utility>

#include "flare/base/logging.h"
#include "tests/support/eventually.h"

namespace flare::test {

std::string OutputOf(const std::string& command) {
  FILE* const pipe = popen(command.c_str(), "re");
  std::string output;
  for (int c = 0; (c = fgetc(pipe)) != EOF;) output += static_cast<char>(c);
  FLARE_CHECK(pclose(pipe) == 0, "{}: {}", command, output);
  return output;
}

RedisServer::RedisServer(std::vector<std::string> settings, bool tls)
    : port_(std::to_string(UnusedPort())),
      folder_(fmt::format("{}flare-redis-{}-{}", testing::TempDir(), OwnLoopbackIp(), port_)),
      tls_(tls),
      command_({"redis-server",
                "--bind",
                OwnLoopbackIp(),
                "--port",
                tls ? "0" : port_,
                "--dir",
                folder_,
                "--logfile",
                "log",
                "--save",
                "",
                "--unixsocket",
                Path("socket"),
                "--user",
                "admin",
                "on",
                ">admin",
                "~*",
                "&*",
                "+@all"}) {
  std::filesystem::create_directories(folder_);
  if (tls) {
    IssueCertificates();
    command_.insert(command_.end(),
                    {"--tls-port", port_, "--tls-cert-file", Path("redis.crt"), "--tls-key-file",
                     Path("redis.key"), "--tls-ca-cert-file", Path("ca.crt")});
  }
  command_.insert(command_.end(), settings.begin(), settings.end());
  admin_.emplace("redis://admin:admin@unix:" + Path("socket"),
                 RpcChannel::Options{.max_connections_per_server = 1,
                                     .call_defaults = {.timeout = kPatience}});
  Start();
}

RedisServer::~RedisServer() {
  process_.reset();
  std::filesystem::remove_all(folder_);
}

void RedisServer::IssueCertificates() const {
  const auto issue = [&](const char* name, const std::string& more) {
    OutputOf(fmt::format(
        "cd '{0}' && openssl req -x509 -config /dev/null -newkey ec -nodes -days 1 -pkeyopt "
        "ec_paramgen_curve:P-256 -subj /CN={1} -keyout {1}.key -out {1}.crt {2} 2>&1",
        folder_, name, more));
  };
  issue("ca", "-addext basicConstraints=CA:TRUE");
  const std::string signed_for = "-CA ca.crt -CAkey ca.key -addext subjectAltName=";
  issue("redis", signed_for + "IP:" + OwnLoopbackIp());
  issue("client", signed_for + "DNS:client.test");
}

std::string RedisServer::Uri(std::string_view credentials, std::string_view rest) const {
  return fmt::format("{}://{}{}:{}{}", tls_ ? "rediss" : "redis", credentials, OwnLoopbackIp(),
                     port_, rest);
}

std::string RedisServer::TlsQuery() const {
  return fmt::format("?ca_file={}&certificate_file={}&private_key_file={}", Path("ca.crt"),
                     Path("client.crt"), Path("client.key"));
}

void RedisServer::Start() {
  process_.emplace(command_);
  FLARE_CHECK(Eventually([&] { return admin_->Run({"PING"}).has_value(); }),
              "redis-server did not start; `tools/setup test` installs it");
}

redis::Reply RedisServer::Admin(const redis::Command& command) { return *admin_->Run(command); }

int64_t RedisServer::Info(std::string_view name) {
  const std::string info = Admin({"INFO"}).text;
  const std::string label = fmt::format("\n{}:", name);
  FLARE_CHECK(info.find(label) != std::string::npos, "INFO has no {}", name);
  return std::stoll(info.substr(info.find(label) + label.size()));
}

}  // namespace flare::test
