#include "tests/interop/etcd_server.h"

#include <fmt/core.h>
#include <gtest/gtest.h>

#include <filesystem>

#include "flare/rpc/internal/call/text_encodings.h"
#include "flare/rpc/naming/internal/etcd/etcd.pb.h"
#include "flare/rpc/rpc_channel.h"
#include "tests/support/eventually.h"

namespace flare::test {
namespace {

bool Post(const std::string& address, const std::string& path, const std::string& body) {
  RpcChannel channel;
  channel.Open("http://" + address);
  HttpRequest request;
  request.set_method(HttpMethod::Post);
  request.set_uri(path);
  request.set_body(body);
  RpcClientController controller;
  controller.SetTimeout(kPatience);
  const auto response = channel.CallHttp(request, &controller);
  return response && response->status() == HttpStatus::OK;
}

std::string UnusedAddress() { return fmt::format("{}:{}", OwnLoopbackIp(), UnusedPort()); }

}  // namespace

EtcdServer::EtcdServer()
    : address_(UnusedAddress()), folder_(testing::TempDir() + "flare-etcd-" + address_) {
  Start();
}

EtcdServer::~EtcdServer() { Destroy(); }

void EtcdServer::Destroy() {
  process_.reset();
  std::filesystem::remove_all(folder_);
}

void EtcdServer::Start() {
  const std::string client = "http://" + address_;
  const std::string peer = "http://" + UnusedAddress();
  // A short election also lets a lease be as short as a second.
  process_.emplace(std::vector<std::string>{
      "etcd", "--data-dir=" + folder_, "--listen-client-urls=" + client,
      "--advertise-client-urls=" + client, "--listen-peer-urls=" + peer,
      "--initial-advertise-peer-urls=" + peer, "--initial-cluster=default=" + peer,
      "--heartbeat-interval=20", "--election-timeout=200", "--logger=zap", "--log-level=error"});
  FLARE_CHECK(Eventually([&] { return Post(address_, "/v3/kv/range", R"({"key": "AA=="})"); }),
              "etcd did not start; `tools/setup test` installs it");
}

void EtcdServer::Put(const std::string& key, const std::string& value) {
  internal::etcd::Request request;
  request.set_key(key);
  request.set_value(value);
  std::string json;
  ASSERT_TRUE(internal::PrintJson(request, &json).ok());
  ASSERT_TRUE(Post(address_, "/v3/kv/put", json));
}

}  // namespace flare::test
