// Finding and registering servers in etcd.
#include <gtest/gtest.h>

#include <csignal>
#include <mutex>
#include <set>
#include <thread>

#include "flare/init.h"
#include "flare/rpc/naming/etcd_registration.h"
#include "flare/rpc/naming/internal/name_watcher.h"
#include "flare/rpc/naming/internal/resolvers.h"
#include "tests/interop/etcd_server.h"
#include "tests/support/eventually.h"

namespace flare::test {
namespace {

using namespace std::chrono_literals;
using Ports = std::set<int>;

// What a channel would know. Nothing connects to the servers.
class Listing {
 public:
  explicit Listing(const std::string& target)
      : watcher_(
            target, *internal::NewNameResolver("etcd", {target, ""}),
            [this](const std::vector<NameResolver::Server>& servers) {
              const std::lock_guard lock(mutex_);
              ports_.clear();
              for (const auto& server : servers) ports_.insert(server.address.Port());
              history_.push_back(ports_);
            },
            /*distrust_period=*/0s) {}

  Ports ports() {
    const std::lock_guard lock(mutex_);
    return ports_;
  }
  std::vector<Ports> history() {
    const std::lock_guard lock(mutex_);
    return history_;
  }
  bool Becomes(const Ports& wanted) {
    return Eventually([&] { return ports() == wanted; });
  }
  std::string problem() const { return watcher_.problem(); }

 private:
  std::mutex mutex_;
  Ports ports_;
  std::vector<Ports> history_;
  internal::NameWatcher watcher_;
};

std::unique_ptr<EtcdRegistration> Register(const std::string& target, int port,
                                           std::chrono::seconds ttl = 60s) {
  return *EtcdRegistration::Start(target, EndpointFromIpv4("127.0.0.1", port),
                                  {.ttl = ttl, .dns_servers = ""});
}

class Etcd : public testing::Test {
 protected:
  const Runtime runtime_;
  EtcdServer etcd_;
  const std::string target_ = etcd_.address() + "/services/echo";
};

TEST_F(Etcd, AWatchSeesServersComeAndGo) {
  auto first = Register(target_, 1);
  Listing listing(target_);
  EXPECT_TRUE(listing.Becomes({1}));
  auto second = Register(target_, 2);
  EXPECT_TRUE(listing.Becomes({1, 2}));
  first.reset();
  EXPECT_TRUE(listing.Becomes({2}));  // Long before its lease would expire.

  second.reset();
  EXPECT_TRUE(listing.Becomes({}));
  EXPECT_EQ(listing.problem(), "its source lists no server");
}

TEST_F(Etcd, OnlyAddressesDirectlyBelowTheNameCount) {
  Listing listing(target_);
  etcd_.Put("/services/echo2/a", "127.0.0.1:1");
  etcd_.Put("/services/echo/canary/a", "127.0.0.1:2");
  etcd_.Put("/services/echo/note", "not an address");
  etcd_.Put("/services/echo/a", "127.0.0.1:3");
  EXPECT_TRUE(listing.Becomes({3}));
  etcd_.Put("/services/echo/a", "127.0.0.1:4");
  EXPECT_TRUE(listing.Becomes({4}));
  EXPECT_TRUE(Listing(target_).Becomes({4}));
}

TEST_F(Etcd, AMemberThatIsDownIsPassedOver) {
  const DeadAddress dead;
  const std::string target = dead.address().ToString() + "," + target_;
  const auto registration = Register(target, 1);
  EXPECT_TRUE(Eventually([&] { return registration->GetStatus().ok(); }));
  EXPECT_TRUE(Listing(target).Becomes({1}));
}

TEST_F(Etcd, BothSidesOutliveTheLossOfAllItsData) {
  const auto first = Register(target_, 1, 2s);
  Listing listing(target_);
  ASSERT_TRUE(listing.Becomes({1}));

  etcd_.Destroy();
  const auto second = Register(target_, 2, 2s);
  EXPECT_FALSE(second->GetStatus().ok());
  EXPECT_TRUE(Eventually([&] { return !listing.problem().empty(); }));
  EXPECT_EQ(listing.ports(), Ports{1});

  etcd_.Start();
  EXPECT_TRUE(listing.Becomes({1, 2}));
}

TEST_F(Etcd, ALeaseIsRenewedWhileItsServerLivesAndExpiresWhenItDies) {
  const auto survivor = Register(target_, 1, 4s);
  Listing listing(target_);
  ASSERT_TRUE(listing.Becomes({1}));
  const int port = UnusedPort();
  ChildProcess server({FLARE_ECHO_SERVER, "--ip=" + OwnLoopbackIp(),
                       "--port=" + std::to_string(port), "--etcd=" + target_, "--etcd_ttl_s=5"});
  ASSERT_TRUE(listing.Becomes({1, port}));
  server.End(SIGKILL);
  ASSERT_TRUE(listing.Becomes({1}));  // By now the survivor's first term is over too.
  EXPECT_EQ(listing.history(), (std::vector<Ports>{{1}, {1, port}, {1}}));
}

TEST(EtcdRegistration, RefusesWhatClientsCouldNotUse) {
  const Runtime runtime;
  const DeadAddress dead;
  const std::string etcd = dead.address().ToString();
  const Endpoint good = EndpointFromIpv4("127.0.0.1", 1);
  EXPECT_FALSE(EtcdRegistration::Start(etcd + "/echo", EndpointFromIpv4("0.0.0.0", 1)));
  EXPECT_FALSE(EtcdRegistration::Start(etcd + "/echo", EndpointFromIpv4("127.0.0.1", 0)));
  EXPECT_FALSE(EtcdRegistration::Start(etcd + "/", good));
  EXPECT_FALSE(EtcdRegistration::Start(etcd + "/echo", good, {.ttl = 0s, .dns_servers = ""}));
}

TEST(EtcdRegistration, AndAWatchMayOutliveTheRuntime) {
  std::optional<Runtime> runtime(std::in_place);
  const EtcdServer etcd;
  const auto registration = Register(etcd.address() + "/echo", 1);
  Listing listing(etcd.address() + "/echo");
  EXPECT_TRUE(listing.Becomes({1}));
  runtime.reset();
}

TEST(EtcdClient, NamesWhatIsWrongWithAnAnswer) {
  const Runtime runtime;
  const std::pair<const char*, const char*> cases[] = {
      {"HTTP/1.1 404 Not Found\r\nContent-Length: 4\r\n\r\nwhat", "404: what"},
      {"HTTP/1.1 200 OK\r\n\r\n<html>", "malformed"},
      {"HTTP/1.1 200 OK\r\n\r\n{}", "not etcd's"},
      {"HTTP/1.1 200 OK\r\n\r\n{\"error\": {\"message\": \"no leader\"}}\n", "no leader"},
      {"", "closed"}};
  for (const auto& [answer, fault] : cases) {
    RawListener listener;
    std::thread impostor([&, bytes = answer] {
      RawPeer peer = listener.Accept();
      peer.Read(1);  // A response that comes before its request is refused for that.
      peer.Send(bytes).CloseForWriting();
      peer.Read(4096);
    });
    const std::string target = listener.address().ToString() + "/echo";
    const std::string message =
        (*internal::NewNameResolver("etcd", {target, ""}))->Resolve().error().message();
    EXPECT_NE(message.find(fault), std::string::npos) << message;
    impostor.join();
  }
}

}  // namespace
}  // namespace flare::test
