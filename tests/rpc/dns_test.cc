// Lookups against name servers that fail, and names that have addresses in both families.
#include "flare/rpc/naming/internal/dns.h"

#include <fmt/core.h>

#include <cstdlib>
#include <optional>

#include "flare/io/internal/dial_race.h"
#include "flare/io/internal/socket.h"
#include "flare/rpc/naming/internal/resolv_conf.h"
#include "flare/rpc/naming/internal/resolvers.h"
#include "flare/rpc/rpc_channel.h"
#include "tests/rpc/fixture.h"
#include "tests/support/dns_server.h"
#include "tests/support/eventually.h"

namespace flare::test {
namespace {

using Fault = DnsServer::Fault;
using Type = DnsServer::Type;
using Texts = std::vector<std::string>;

// As in a pod of Kubernetes.
class Lookup : public testing::Test {
 protected:
  Lookup() {
    // NOLINTBEGIN(concurrency-mt-unsafe): no other thread reads the environment yet.
    setenv("LOCALDOMAIN", "ns.svc.cluster.test svc.cluster.test cluster.test cloud.test", 1);
    setenv("RES_OPTIONS", "ndots:5", 1);
    // NOLINTEND(concurrency-mt-unsafe)
    runtime_.emplace(WithWorkers(2));
  }

  // The addresses that are known afterwards.
  std::string Find(const std::string& host, const std::string& servers = "") {
    status_ = internal::Dns(servers.empty() ? dns_.address() : servers).LookUp(host, 1, &records_);
    std::string text;
    for (const Endpoint& address : records_.v4) text += address.ToString() + " ";
    for (const Endpoint& address : records_.v6) text += address.ToString() + " ";
    return text;
  }

  void Fail(Type failing, Fault fault) {
    dns_.SetFaults([=](auto&&, Type type) { return type == failing ? fault : Fault::kNone; });
  }
  void Fail(const std::string& failing, Fault fault) {
    dns_.SetFaults(
        [=](const std::string& name, Type) { return name == failing ? fault : Fault::kNone; });
  }
  void FailOnce(Type failing, Fault fault) {
    dns_.SetFaults([=](auto&&, Type type) mutable {
      return type == failing ? std::exchange(fault, Fault::kNone) : Fault::kNone;
    });
  }

  DnsServer dns_;
  std::optional<Runtime> runtime_;
  internal::DnsRecords records_;
  Status status_;
};

TEST_F(Lookup, SurvivesAaaaQueriesThatAreNeverAnswered) {
  dns_.Set("api.example.test", {"127.0.0.1"}, 60);
  Fail(Type::kAaaa, Fault::kDrop);
  EXPECT_EQ(Find("api.example.test"), "127.0.0.1:1 ");
}

TEST_F(Lookup, AsksAgainAfterOneLostAnswerOrOneServfail) {
  dns_.Set("echo.ns.svc.cluster.test", {"127.0.0.1", "::1"}, 60);
  for (const Type type : {Type::kA, Type::kAaaa}) {
    for (const Fault fault : {Fault::kDrop, Fault::kServfail}) {
      records_ = {};
      FailOnce(type, fault);
      EXPECT_TRUE(Find("echo").starts_with("127.0.0.1:1 "));
      // On a loaded machine the second AAAA answer may come too late.
      EXPECT_TRUE(Eventually([&] {
        FailOnce(type, fault);
        return !records_.v6.empty() || Find("echo").ends_with("[::1]:1 ");
      }));
    }
  }
}

TEST_F(Lookup, WaitsForASilentFirstServerOnlyOnce) {
  DnsServer silent;
  silent.FallSilent();
  dns_.Set("api.example.test", {"127.0.0.1"}, 60);
  EXPECT_EQ(Find("api.example.test", silent.address() + "," + dns_.address()), "127.0.0.1:1 ");
  EXPECT_LT(silent.queries(), 10);  // Two for each of five names.
}

TEST_F(Lookup, PassesOverAServerThatRefuses) {
  DnsServer broken;
  broken.SetFaults([](auto&&...) { return Fault::kServfail; });
  dns_.Set("echo.cluster.test", {"127.0.0.1"}, 60);
  EXPECT_EQ(Find("echo", broken.address() + "," + dns_.address()), "127.0.0.1:1 ");
}

TEST_F(Lookup, PassesOverASearchDomainThatFails) {
  dns_.Set("api.example.test", {"127.0.0.1"}, 60);
  for (const Fault fault : {Fault::kServfail, Fault::kDrop}) {
    records_ = {};
    Fail("api.example.test.cloud.test", fault);
    EXPECT_EQ(Find("api.example.test"), "127.0.0.1:1 ");
  }
}

TEST_F(Lookup, AFailedQueryLeavesItsFamilyAsItWas) {
  const std::string name = "echo.ns.svc.cluster.test";
  dns_.Set(name, {"127.0.0.1"}, 60);
  ASSERT_EQ(Find("echo"), "127.0.0.1:1 ");
  Fail(Type::kA, Fault::kServfail);
  EXPECT_EQ(Find("echo"), "127.0.0.1:1 ");
  EXPECT_TRUE(status_.message().starts_with("cannot resolve echo: ")) << status_.message();
  dns_.Set(name, {"127.0.0.2", "::1"}, 60);
  EXPECT_EQ(Find("echo"), "127.0.0.1:1 [::1]:1 ");
  Fail(Type::kAaaa, Fault::kServfail);
  EXPECT_EQ(Find("echo"), "127.0.0.2:1 [::1]:1 ");
}

TEST_F(Lookup, AFailureDoesNotLeadToANamesakeInAnotherDomain) {
  dns_.Set("echo.ns.svc.cluster.test", {"127.0.0.1"}, 60);
  dns_.Set("echo.cloud.test", {"127.0.0.2"}, 60);
  ASSERT_EQ(Find("echo"), "127.0.0.1:1 ");
  Fail("echo.ns.svc.cluster.test", Fault::kServfail);
  EXPECT_EQ(Find("echo"), "127.0.0.1:1 ");
}

TEST_F(Lookup, ANameThatNoLongerExistsLosesItsAddresses) {
  dns_.Set("echo.test", {"127.0.0.1"}, 60);
  ASSERT_EQ(Find("echo.test."), "127.0.0.1:1 ");
  dns_.Set("echo.test", {}, 60);
  EXPECT_EQ(Find("echo.test."), "");
  EXPECT_FALSE(status_.ok());
}

TEST(ResolvConf, IsReadAsTheCLibraryReadsIt) {
  internal::ResolvConf conf;
  conf.Apply(
      "# nameserver 192.0.2.9\ndomain old.test\nsearch a.test\t. b.test ; c.test\r\n"
      "nameserver 192.0.2.1\nnameserver fe80::1%eth0\nnameserver\noptions rotate ndots:2 ndots:x");
  EXPECT_EQ(conf.servers, (Texts{"192.0.2.1:53", "[fe80::1]:53%eth0"}));
  EXPECT_EQ(conf.Expand("x.y"), (Texts{"x.y.a.test", "x.y.b.test", "x.y"}));
  EXPECT_EQ(conf.Expand("x.y.z"), (Texts{"x.y.z", "x.y.z.a.test", "x.y.z.b.test"}));
  EXPECT_EQ(conf.Expand("x."), Texts{"x."});
}

class DualStack : public testing::Test {
 protected:
  void SetUp() override {
    const internal::UniqueFd socket(::socket(AF_INET6, SOCK_STREAM, 0));
    const Endpoint loopback = EndpointFromIpv6("::1", 0);
    if (bind(socket.get(), loopback.Get(), loopback.Length()) != 0) GTEST_SKIP() << "no IPv6";
    dns_.Set("echo.test", {"127.0.0.1", "::1"}, 60);
  }

  // It refuses connections, and nobody else gets it.
  static internal::UniqueFd Reserve(const Endpoint& address) {
    internal::UniqueFd socket(::socket(address.Family(), SOCK_STREAM | SOCK_CLOEXEC, 0));
    EXPECT_EQ(bind(socket.get(), address.Get(), address.Length()), 0);
    return socket;
  }

  // With no retry to hide a failure.
  Status Call(std::string_view scheme, uint16_t port) {
    RpcChannel channel;
    channel.Open(fmt::format("{}://echo.test.:{}", scheme, port), {.dns_servers = dns_.address()});
    for (int i = 0; i < 5; ++i) {
      RpcClientController controller;
      controller.SetTimeout(kPatience);
      controller.SetMaxRetries(0);
      const auto reply = Probe_SyncStub(&channel).First(Note(), &controller);
      if (!reply) return reply.error();
    }
    return {};
  }

  const Runtime runtime_{WithWorkers(2)};
  DnsServer dns_;
  const DeadAddress dead_v4_;
  const uint16_t port_ = dead_v4_.address().Port();
  const Endpoint v6_ = EndpointFromIpv6("::1", port_);
  ProbeServer probe_;
};

TEST_F(DualStack, AServerThatListensOnlyOnIpv6GetsEveryCall) {
  probe_.Start(v6_);
  for (const char* scheme : {"flare", "baidu-std", "grpc", "http+pb"}) {
    const Status status = Call(scheme, port_);
    EXPECT_TRUE(status.ok()) << scheme << ": " << status.message();
  }
}

TEST_F(DualStack, AServerThatListensOnlyOnIpv4GetsEveryCall) {
  probe_.Start();
  const auto reserved = Reserve(EndpointFromIpv6("::1", probe_.address.Port()));
  EXPECT_TRUE(Call("flare", probe_.address.Port()).ok());
}

TEST_F(DualStack, AFamilyThatIsSilentIsPassedOver) {
  // A listener whose queue is full drops what else comes.
  const Endpoint v4 = EndpointFromIpv4("127.0.0.2", port_);
  const auto full = Reserve(v4);
  ASSERT_EQ(listen(full.get(), 0), 0);
  const RawPeer filler = RawPeer::ConnectTo(v4);
  dns_.Set("echo.test", {"127.0.0.2", "::1"}, 60);
  probe_.Start(v6_);
  const Status status = Call("flare", port_);
  EXPECT_TRUE(status.ok()) << status.message();
}

TEST_F(DualStack, ACallFailsWithTheCauseIfNeitherListens) {
  const auto reserved = Reserve(v6_);
  const Status status = Call("flare", port_);
  EXPECT_EQ(status.code(), rpc::STATUS_FAIL_TO_CONNECT);
  EXPECT_NE(status.message().find("refused"), std::string::npos) << status.message();
}

TEST(DialRace, DoesNotHoldUpTheRuntimesEnd) {
  const Endpoint any_port = EndpointFromIpv4("127.0.0.1", 0);
  const internal::UniqueFd full(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0));
  ASSERT_EQ(bind(full.get(), any_port.Get(), any_port.Length()), 0);
  ASSERT_EQ(listen(full.get(), 0), 0);
  const Endpoint silent = internal::LocalAddressOf(full.get());
  const RawPeer filler = RawPeer::ConnectTo(silent);
  internal::DialRace race({silent, silent});
  {
    const Runtime runtime(WithWorkers(1));
    race.Start([] {});
  }
  internal::UniqueFd winner;
  EXPECT_EQ(race.Take(&winner), ESHUTDOWN);
}

TEST_F(DualStack, NoServerCountsTwiceAndNoAddressIsLost) {
  dns_.Set("echo.test", {"2001:db8::3", "127.0.0.2", "2001:db8::1", "127.0.0.1", "2001:db8::2"},
           60);
  const auto answer = (*internal::NewListResolver({"echo.test.:1", dns_.address()}))->Resolve();
  const auto v6 = [](const char* ip) { return EndpointFromIpv6(ip, 1); };
  ASSERT_EQ(answer->servers.size(), 2);
  EXPECT_EQ(answer->servers[0].fallbacks, (std::vector{v6("2001:db8::1"), v6("2001:db8::3")}));
  EXPECT_EQ(answer->servers[1].fallbacks, std::vector{v6("2001:db8::2")});
}

}  // namespace
}  // namespace flare::test
