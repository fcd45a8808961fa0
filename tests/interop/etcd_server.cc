#include "tests/interop/etcd_server.h"

#include <fmt/core.h>
#include <gtest/gtest.h>

#include <cstdio>
#include <filesystem>

#include "flare/rpc/internal/call/text_encodings.h"
#include "flare/rpc/naming/internal/etcd/etcd.pb.h"
#include "flare/rpc/rpc_channel.h"
#include "tests/support/eventually.h"

namespace flare::test {
namespace {

std::string UnusedAddress() { return fmt::format("{}:{}", OwnLoopbackIp(), UnusedPort()); }

}  // namespace

EtcdServer::EtcdServer(bool tls)
    : address_(UnusedAddress()), folder_(testing::TempDir() + "flare-etcd-" + address_) {
  std::filesystem::create_directories(folder_);
  if (tls) IssueCertificates();
  Start();
}

EtcdServer::~EtcdServer() {
  process_.reset();
  std::filesystem::remove_all(folder_);
}

// The client's has no common name, which the gateway refuses once there are users.
void EtcdServer::IssueCertificates() {
  const auto issue = [&](const char* name, const char* subject, const std::string& more) {
    const std::string command = fmt::format(
        "cd '{0}' && openssl req -x509 -config /dev/null -newkey ec -nodes -days 1 -pkeyopt "
        "ec_paramgen_curve:P-256 -subj {2} -keyout {1}.key -out {1}.crt {3} 2>/dev/null",
        folder_, name, subject, more);
    FLARE_CHECK(pclose(popen(command.c_str(), "re")) == 0, "{}", command);
  };
  issue("ca", "/CN=ca", "-addext basicConstraints=CA:TRUE");
  const std::string signed_for = "-CA ca.crt -CAkey ca.key -addext subjectAltName=";
  issue("etcd", "/CN=etcd", signed_for + "DNS:etcd.test,IP:" + OwnLoopbackIp());
  issue("client", "/O=client", signed_for + "DNS:client.test");
  issue("named", "/CN=named", signed_for + "DNS:client.test");
  client_tls_ = TlsClientOptions{Path("ca.crt"), Path("client.crt"), Path("client.key")};
}

void EtcdServer::Destroy() {
  process_.reset();
  root_token_.clear();
  std::filesystem::remove_all(Path("data"));
}

void EtcdServer::Start() {
  const std::string client = (client_tls_ ? "https://" : "http://") + address_;
  const std::string peer = "http://" + UnusedAddress();
  // A short election also lets a lease be as short as a second.
  std::vector<std::string> command(
      {"etcd", "--data-dir=" + Path("data"), "--listen-client-urls=" + client,
       "--advertise-client-urls=" + client, "--listen-peer-urls=" + peer,
       "--initial-advertise-peer-urls=" + peer, "--initial-cluster=default=" + peer,
       "--heartbeat-interval=20", "--election-timeout=200", "--bcrypt-cost=4", "--logger=zap",
       "--log-level=error"});
  if (client_tls_) {
    command.insert(command.end(),
                   {"--cert-file=" + Path("etcd.crt"), "--key-file=" + Path("etcd.key"),
                    "--trusted-ca-file=" + Path("ca.crt"), "--client-cert-auth"});
  }
  process_.emplace(command);
  FLARE_CHECK(Eventually([&] { return Post("kv/range", R"({"key": "AA=="})").has_value(); }),
              "etcd did not start; `tools/setup test` installs it");
}

std::optional<std::string> EtcdServer::Post(const std::string& method,
                                            const std::string& body) const {
  RpcChannel channel;
  channel.Open("http://" + address_, {.tls = client_tls_});
  HttpRequest request;
  request.set_method(HttpMethod::Post);
  request.set_uri("/v3/" + method);
  if (!root_token_.empty()) request.headers().Append("Authorization", root_token_);
  request.set_body(body);
  RpcClientController controller;
  controller.SetTimeout(kPatience);
  auto response = channel.CallHttp(request, &controller);
  if (!response || response->status() != HttpStatus::OK) return std::nullopt;
  return response->body();
}

void EtcdServer::RequirePassword(const std::string& password) {
  const std::string root = R"({"name": "root", "password": "root"})";
  const std::pair<const char*, std::string> steps[] = {
      {"user/add", root},
      {"user/grant", R"({"user": "root", "role": "root"})"},
      {"user/add", fmt::format(R"({{"name": "app", "password": "{}"}})", password)},
      {"role/add", R"({"name": "app"})"},
      // From "/services/" to "/services0".
      {"role/grant", R"({"name": "app", "perm": {"permType": "READWRITE",
                         "key": "L3NlcnZpY2VzLw==", "range_end": "L3NlcnZpY2VzMA=="}})"},
      {"user/grant", R"({"user": "app", "role": "app"})"},
      {"enable", "{}"}};
  for (const auto& [method, body] : steps)
    FLARE_CHECK(Post(fmt::format("auth/{}", method), body), "{}", method);
  internal::etcd::Response response;
  FLARE_CHECK(
      internal::ParseJsonIgnoringUnknown(Post("auth/authenticate", root).value_or(""), &response)
          .ok());
  root_token_ = response.token();
}

void EtcdServer::ChangePassword(const std::string& password) {
  FLARE_CHECK(
      Post("auth/user/changepw", fmt::format(R"({{"name": "app", "password": "{}"}})", password)));
}

void EtcdServer::Put(const std::string& key, const std::string& value) {
  internal::etcd::Request request;
  request.set_key(key);
  request.set_value(value);
  std::string json;
  ASSERT_TRUE(internal::PrintJson(request, &json).ok());
  ASSERT_TRUE(Post("kv/put", json));
}

}  // namespace flare::test
