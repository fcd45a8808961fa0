// Lists, the DNS, files and users' resolvers. etcd is in tests/interop.
#include <unistd.h>

#include <cstdio>
#include <fstream>
#include <set>

#include "flare/fiber/fiber.h"
#include "flare/fiber/semaphore.h"
#include "flare/rpc/naming/internal/resolvers.h"
#include "flare/rpc/naming/internal/uri.h"
#include "tests/rpc/fixture.h"
#include "tests/support/dns_server.h"
#include "tests/support/eventually.h"

namespace flare::test {
namespace {

using namespace std::chrono_literals;
using Names = std::set<std::string>;

// Two servers on one port, which answer with their names: a at 127.0.0.1, and b at 127.0.0.2.
class Naming : public testing::Test {
 protected:
  Naming() {
    a_.service.first = [](const Note&, Note* response, auto*) { response->set_text("a"); };
    b_.service.first = [](const Note&, Note* response, auto*) { response->set_text("b"); };
    a_.Start();
    b_.Start(EndpointFromIpv4("127.0.0.2", a_.address.Port()));
    port_ = ":" + std::to_string(a_.address.Port());
  }
  ~Naming() override { unlink(path_.c_str()); }

  bool Open(const std::string& naming, const std::string& target) {
    return channel_.Open("flare://" + target,
                         {.override_nslb = naming + "+rr", .dns_servers = dns_.address()});
  }

  // Who answers; or the errors.
  Names Reached() {
    Names names;
    for (int i = 0; i < 4; ++i) {
      const auto reply = CallFirst(Probe_SyncStub(&channel_), "");
      names.insert(reply ? reply->text() : reply.error().ToString());
    }
    return names;
  }
  bool EventuallyReaches(const Names& names) {
    return Eventually([&] { return Reached() == names; });
  }

  Expected<NameResolver::Answer> ResolveOnce(std::string_view naming, std::string_view target) {
    return (*internal::NewNameResolver(naming, {target, dns_.address()}))->Resolve();
  }

  void Save(const std::string& text) {
    std::ofstream(path_ + ".new") << text;
    ASSERT_EQ(rename((path_ + ".new").c_str(), path_.c_str()), 0);
  }

  const Runtime runtime_{WithWorkers(2, 1)};
  const std::string path_ = testing::TempDir() + "servers-" + std::to_string(getpid());
  DnsServer dns_;
  ProbeServer a_;
  ProbeServer b_;
  std::string port_;
  RpcChannel channel_;
};

TEST_F(Naming, AMistakeFailsOpenAndIsNamed) {
  const std::tuple<RpcChannel::Options, const char*, const char*> cases[] = {
      {{.override_nslb = "zk+rr"}, "127.0.0.1:1", "naming \"zk\", and there are only dns, etcd"},
      {{.override_nslb = "list+best"}, "127.0.0.1:1", "balancer \"best\""},
      {{.override_nslb = "etcd"}, "127.0.0.1:1", "the service's name"},
      {{.override_nslb = "file"}, "", "lacks a path"},
      {{.override_nslb = ""}, "127.0.0.256:1", "host:port"},
      {{.override_nslb = ""}, "two words:1", "host:port"},
      {{.override_nslb = "", .dns_servers = "127.0.0.1"}, "127.0.0.1:1", "dns_servers"}};
  for (auto [options, target, fault] : cases) {
    if (options.dns_servers.empty()) options.dns_servers = dns_.address();
    EXPECT_FALSE(channel_.Open(std::string("flare://") + target, options));
    EXPECT_NE(channel_.GetOpenStatus().message().find(fault), std::string::npos)
        << channel_.GetOpenStatus().message();
  }
}

TEST_F(Naming, AHostWithoutAPortGetsThatOfItsScheme) {
  dns_.Set("echo.test", {"127.0.0.1"}, 60);
  const std::tuple<const char*, const char*, const char*> cases[] = {
      {"https://echo.test", "127.0.0.1:443", "echo.test"},
      {"http://echo.test/", "127.0.0.1:80", "echo.test"},
      {"https://echo.test:8443", "127.0.0.1:8443", "echo.test:8443"},
      {"http+pb://127.0.0.2", "127.0.0.2:80", "127.0.0.2"},
      {"http+json+tls://[::1]", "[::1]:443", "[::1]"},
      {"dns:///echo.test", "127.0.0.1:443", "echo.test"}};
  for (const auto& [text, address, host] : cases) {
    const internal::Uri uri = *internal::ParseUri(text);
    const auto answer =
        (*internal::NewListResolver({uri.target, dns_.address(), uri.default_port}))->Resolve();
    EXPECT_EQ(answer->servers.at(0).address.ToString(), address);
    EXPECT_EQ(answer->servers.at(0).host, host);
  }
  // A name without addresses, so that nothing can connect.
  EXPECT_TRUE(channel_.Open("https://absent.test", {.dns_servers = dns_.address()}));
  EXPECT_FALSE(channel_.Open("flare://absent.test", {.dns_servers = dns_.address()}));
}

TEST_F(Naming, GrpcsTargetsOpen) {
  dns_.Set("echo.test", {"127.0.0.2"}, 60);
  dns_.Set("dns", {"127.0.0.2"}, 60);
  for (const char* start :
       {"dns:///echo.test", "grpc://dns:///echo.test", "flare://dns:///127.0.0.2", "flare://dns"}) {
    ASSERT_TRUE(channel_.Open(start + port_, {.dns_servers = dns_.address()}));
    EXPECT_EQ(Reached(), Names{"b"}) << start;
  }

  DnsServer authority;
  authority.Set("echo.test", {"127.0.0.1"}, 60);
  ASSERT_TRUE(channel_.Open("dns://" + authority.address() + "/echo.test" + port_,
                            {.dns_servers = dns_.address()}));
  EXPECT_EQ(Reached(), Names{"a"});

  ProbeServer local;
  local.Start(EndpointFromUnix(path_));
  ASSERT_TRUE(channel_.Open("unix://" + path_));
  EXPECT_TRUE(CallFirst(Probe_SyncStub(&channel_), ""));

  EXPECT_FALSE(channel_.Open("dns://echo.test" + port_, {.dns_servers = dns_.address()}));
  EXPECT_NE(channel_.GetOpenStatus().message().find("dns:///host:port"), std::string::npos);
}

TEST_F(Naming, APasswordInAUriIsRefusedAndNotRepeated) {
  for (const char* naming : {"list", "etcd"}) {
    for (const char* user :
         {"root:sesame@", "root:ses/a,me@", "root:@sesame@", "dns://root:sesame@"}) {
      EXPECT_FALSE(Open(naming, user + a_.address.ToString() + "/echo"));
      EXPECT_EQ(channel_.GetOpenStatus().message().find("ses"), std::string::npos)
          << channel_.GetOpenStatus().message();
    }
  }
  for (const char* plain :
       {"flare://unix:@echo", "flare://a:1,unix:@b", "flare://a:1/b@c", "flare:///a:b@c"}) {
    EXPECT_EQ(internal::WithoutPassword(plain), plain);
  }
}

TEST_F(Naming, LocalhostNeedsNoDns) {
  ASSERT_TRUE(Open("list", "localhost" + port_ + ",127.0.0.2" + port_));
  EXPECT_EQ(Reached(), (Names{"a", "b"}));
  EXPECT_EQ(dns_.queries(), 0);
}

TEST_F(Naming, DnsIsFollowedAsRecordsExpire) {
  dns_.Set("echo.test", {"127.0.0.1", "127.0.0.2"}, 1);
  ASSERT_TRUE(Open("dns", "echo.test" + port_));
  EXPECT_EQ(Reached(), (Names{"a", "b"}));
  dns_.Set("echo.test", {"127.0.0.2"}, 1);
  EXPECT_TRUE(EventuallyReaches({"b"}));
}

TEST_F(Naming, DnsAnswersCarryTheirLifetimeAndName) {
  dns_.Set("both.test", {"::1", "127.0.0.1"}, 120);
  dns_.Set("six.test", {"::1"}, 0);
  const auto both = ResolveOnce("dns", "both.test:80");
  ASSERT_EQ(both->servers.size(), 1);
  EXPECT_EQ(both->servers[0].address.ToString(), "127.0.0.1:80");
  EXPECT_EQ(both->servers[0].host, "both.test:80");
  EXPECT_GT(both->lifetime, 120s - kPatience);
  EXPECT_LE(both->lifetime, 120s);
  EXPECT_EQ(ResolveOnce("dns", "six.test:80")->servers.at(0).address.ToString(), "[::1]:80");
}

TEST_F(Naming, ANameThatIsMissingIsWaitedFor) {
  ASSERT_TRUE(Open("dns", "late.test" + port_));
  const Status status = CallFirst(Probe_SyncStub(&channel_), "").error();
  EXPECT_EQ(status.code(), rpc::STATUS_NO_PEER);
  EXPECT_NE(status.message().find("cannot resolve late.test"), std::string::npos);
  dns_.Set("late.test", {"127.0.0.1"}, 1);
  EXPECT_TRUE(EventuallyReaches({"a"}));
}

TEST_F(Naming, ANameWhoseLookupFailsKeepsItsAddressesAndHoldsNoOtherBack) {
  dns_.Set("one.test", {"127.0.0.1"}, 1);
  dns_.Set("two.test", {"127.0.0.1"}, 1);
  ASSERT_TRUE(Open("dns", "one.test" + port_ + ",two.test" + port_));
  dns_.SetFaults([](const std::string& name, auto) {
    return name == "one.test" ? DnsServer::Fault::kServfail : DnsServer::Fault::kNone;
  });
  dns_.Set("two.test", {"127.0.0.2"}, 1);
  EXPECT_TRUE(EventuallyReaches({"a", "b"}));
}

TEST(Dns, ASilentServerBlocksNeitherAWorkerNorCallsNorTheRuntimesEnd) {
  DnsServer dns;
  dns.Set("echo.test", {"127.0.0.1"}, 1);
  RpcChannel channel;
  Runtime::Options options = WithWorkers(1);
  options.max_spare_workers = 0;
  const Runtime runtime(options);
  ProbeServer probe;
  probe.Start();
  ASSERT_TRUE(channel.Open("flare://echo.test:" + std::to_string(probe.address.Port()),
                           {.override_nslb = "", .dns_servers = dns.address()}));
  dns.FallSilent();
  const int before = dns.queries();
  ASSERT_TRUE(Eventually([&] { return dns.queries() > before; }));
  // The lookup lasts for seconds, and the only worker serves this meanwhile.
  EXPECT_TRUE(Probe_SyncStub(&channel).First(Note(), nullptr));
}

TEST_F(Naming, AFileIsReadAsPeopleSaveIt) {
  Save("\xEF\xBB\xBF# The fleet\r\n\r\n  localhost" + port_ + "\t# a\r\n \r\n127.0.0.2" + port_);
  ASSERT_TRUE(Open("file", path_));
  EXPECT_EQ(Reached(), (Names{"a", "b"}));
}

TEST_F(Naming, AFileIsReadAsPowerShellSavesIt) {
  std::string utf16 = "\xFF\xFE";
  for (const char c : "127.0.0.2" + port_ + "\r\n") utf16 += {c, '\0'};
  Save(utf16);
  ASSERT_TRUE(Open("file", path_));
  EXPECT_EQ(Reached(), (Names{"b"}));
}

TEST_F(Naming, AFileIsFollowedThroughRenamesAndRewrites) {
  ASSERT_TRUE(Open("file", path_));
  Save("127.0.0.1" + port_ + "\n");
  EXPECT_TRUE(EventuallyReaches({"a"}));
  std::ofstream(path_) << "127.0.0.2" << port_ << "\n";
  EXPECT_TRUE(EventuallyReaches({"b"}));
}

TEST_F(Naming, ABadFileIsRefusedWholeWithItsFault) {
  const auto fault = [&] { return ResolveOnce("file", path_).error().message(); };
  EXPECT_NE(fault().find("No such file"), std::string::npos);
  Save("127.0.0.1:1\n\n127.0.0.1\n");
  EXPECT_TRUE(fault().starts_with(path_ + ":3: \"127.0.0.1\" is not host:port")) << fault();
  Save(std::string("1\0.\0", 4));  // Without a byte order mark.
  EXPECT_NE(fault().find("UTF-16"), std::string::npos);
  EXPECT_FALSE(ResolveOnce("file", testing::TempDir()));
  EXPECT_FALSE(ResolveOnce("file", "/dev/null"));
}

// Says what the test tells it to, as a watch would.
struct Script {
  void Tell(Expected<NameResolver::Answer> answer) {
    next = std::move(answer);
    told.release();
    ASSERT_TRUE(asked.try_acquire_for(kPatience));  // So the answer has been acted on.
  }

  Expected<NameResolver::Answer> next;
  fiber::CountingSemaphore told{0};
  fiber::CountingSemaphore asked{0};
  bool destroyed = false;
};

class ScriptedResolver : public NameResolver {
 public:
  explicit ScriptedResolver(Script& script) : script_(script) {}
  ~ScriptedResolver() override { script_.destroyed = true; }

  Expected<Answer> Resolve() override {
    if (std::exchange(first_, false)) return Status(1, "not yet");
    script_.asked.release();
    script_.told.acquire();
    return script_.next;
  }
  void Cancel() override { script_.told.release(); }

 private:
  Script& script_;
  bool first_ = true;
};

TEST_F(Naming, AUsersResolverIsFollowedAndItsLastGoodListKept) {
  static int runs = 0;
  const std::string name = "script" + std::to_string(++runs);
  Script script;
  ASSERT_TRUE(RegisterNameResolver(name, [&](std::string_view target) {
    EXPECT_EQ(target, "any/thing");
    return std::make_unique<ScriptedResolver>(script);
  }));
  ASSERT_TRUE(Open(name, "any/thing"));
  ASSERT_TRUE(script.asked.try_acquire_for(kPatience));
  EXPECT_TRUE(Reached().begin()->ends_with(": not yet"));

  script.Tell(NameResolver::Answer{{{a_.address}, {a_.address}}, 0ms});
  EXPECT_EQ(Reached(), Names{"a"});
  script.Tell(Status(1, "down"));
  EXPECT_EQ(Reached(), Names{"a"});
  script.Tell(NameResolver::Answer{{}, 0ms});
  EXPECT_EQ(Reached(), Names{"a"});

  // A call outlasts the removal of its server.
  a_.service.second = [&](auto&&...) { script.Tell(NameResolver::Answer{{{b_.address}}, 0ms}); };
  RpcClientController controller;
  controller.SetTimeout(kPatience);
  EXPECT_TRUE(Probe_SyncStub(&channel_).Second(Note(), &controller));
  EXPECT_EQ(Reached(), Names{"b"});

  ASSERT_TRUE(Open("list", a_.address.ToString()));
  EXPECT_TRUE(script.destroyed);
}

}  // namespace
}  // namespace flare::test
