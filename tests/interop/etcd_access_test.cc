// An etcd that wants TLS and a password, and servers that lose their etcd.
#include <fmt/core.h>
#include <gtest/gtest.h>

#include <csignal>
#include <fstream>
#include <map>
#include <thread>

#include "flare/init.h"
#include "flare/rpc/http_handler.h"
#include "flare/rpc/naming/etcd_registration.h"
#include "flare/rpc/naming/internal/resolvers.h"
#include "flare/rpc/rpc_channel.h"
#include "flare/rpc/server.h"
#include "tests/interop/etcd_server.h"
#include "tests/support/dns_server.h"
#include "tests/support/eventually.h"

namespace flare::test {
namespace {

using namespace std::chrono_literals;

testing::AssertionResult Says(std::string_view text, std::string_view part) {
  if (text.find(part) != text.npos) return testing::AssertionSuccess();
  return testing::AssertionFailure() << '"' << text << "\" lacks \"" << part << '"';
}

// It answers GET /name with that.
struct NamedServer {
  explicit NamedServer(const std::string& name) {
    server.AddHttpHandler("/name", NewHttpGetHandler([name](auto&, HttpResponse* response, auto*) {
                            response->set_body(name);
                          }));
    address = server.ListenOn(EndpointFromIpv4("127.0.0.1", 0));
    EXPECT_TRUE(server.Start());
  }

  Server server;
  Endpoint address;
};

// Who answers, or else the error.
std::string Who(RpcChannel& channel) {
  HttpRequest request;
  request.set_method(HttpMethod::Get);
  request.set_uri("/name");
  RpcClientController controller;
  controller.SetTimeout(kPatience);
  auto response = channel.CallHttp(request, &controller);
  return response ? response->body() : response.error().message();
}

class EtcdAccess : public testing::Test {
 protected:
  void StartEtcd(bool tls) {
    target_ = etcd_.emplace(tls).address() + "/services/echo";
    options_.tls = etcd_->client_tls();
  }

  std::unique_ptr<EtcdRegistration> Register(const NamedServer& server,
                                             std::chrono::seconds ttl = 60s) {
    return *EtcdRegistration::Start(target_, server.address, {ttl, dns_.address(), options_});
  }
  bool Open(std::chrono::milliseconds distrust_period = 0s) {
    return channel_.Open("http://" + target_, {.override_nslb = "etcd+rr",
                                               .dns_servers = dns_.address(),
                                               .etcd = options_,
                                               .distrust_period = distrust_period});
  }
  bool EventuallySays(std::string_view part) {
    return Eventually([&] { return bool{Says(Who(channel_), part)}; });
  }
  // Which is the same for a channel and for a registration.
  testing::AssertionResult FailsWith(std::string_view cause) {
    Open();
    const auto of_channel = Says(Who(channel_), cause);
    return of_channel ? Says(Register(a_)->GetStatus().message(), cause) : of_channel;
  }
  std::map<std::string, int> Shares() {
    std::map<std::string, int> shares;
    for (int i = 0; i < 6; ++i) ++shares[Who(channel_)];
    return shares;
  }

  const Runtime runtime_{{.concurrency_hint = 1}};
  DnsServer dns_;
  std::optional<EtcdServer> etcd_;
  std::string target_;
  EtcdOptions options_;
  NamedServer a_{"server a"};
  NamedServer b_{"server b"};
  RpcChannel channel_;
};

TEST_F(EtcdAccess, BothSidesUseTlsAndAPasswordWithAMemberThatHasAName) {
  StartEtcd(/*tls=*/true);
  etcd_->RequirePassword("sesame");
  options_.user = "app";
  options_.password = "sesame";
  dns_.Set("etcd.test", {OwnLoopbackIp()}, 60);
  dns_.Set("other.test", {OwnLoopbackIp()}, 60);
  const std::string after_host = target_.substr(target_.find(':'));
  target_ = "etcd.test." + after_host;
  ASSERT_TRUE(Open());
  auto registration = Register(a_);
  EXPECT_TRUE(EventuallySays("server a")) << registration->GetStatus().message();
  registration.reset();
  EXPECT_TRUE(EventuallySays("lists no server"));

  target_ = "other.test" + after_host;
  EXPECT_TRUE(FailsWith("\"other.test\" is not among the alternative names"));
}

TEST_F(EtcdAccess, WhatKeepsAClientOutIsNamedAndItsPasswordIsNot) {
  StartEtcd(/*tls=*/true);
  etcd_->RequirePassword("sesame");
  testing::internal::CaptureStderr();
  EXPECT_TRUE(FailsWith("it answered 40"));
  options_.user = "app";
  options_.password = "not sesame";
  EXPECT_TRUE(FailsWith("cannot sign in as app: wrong user or password"));
  options_.password = "sesame";
  target_ = etcd_->address() + "/secrets";
  EXPECT_TRUE(FailsWith("permission denied"));
  options_.tls = {etcd_->Path("ca.crt"), etcd_->Path("named.crt"), etcd_->Path("named.key")};
  EXPECT_TRUE(FailsWith("common name"));
  options_.tls->ca_file = etcd_->Path("client.crt");
  EXPECT_TRUE(FailsWith("is not trusted"));
  const std::string log = testing::internal::GetCapturedStderr();
  EXPECT_TRUE(Says(log, "wrong user or password"));
  EXPECT_FALSE(Says(log, "sesame"));
}

TEST_F(EtcdAccess, AVoidTokenIsReplacedWithThePasswordThatTheFileNowHolds) {
  StartEtcd(/*tls=*/false);
  etcd_->RequirePassword("first");
  options_.user = "app";
  options_.password_file = etcd_->Path("password");
  std::ofstream(options_.password_file) << "first\n";
  ASSERT_TRUE(Open());
  auto registration = Register(a_);
  ASSERT_TRUE(EventuallySays("server a"));

  std::ofstream(options_.password_file) << "second\r\n";
  etcd_->ChangePassword("second");
  registration.reset();  // It has one try, and its lease would outlast this test.
  EXPECT_TRUE(EventuallySays("lists no server"));

  // The watch has to start over, and finds its token void too.
  etcd_->Destroy();
  etcd_->Start();
  etcd_->RequirePassword("second");
  registration = Register(b_);
  EXPECT_TRUE(EventuallySays("server b"));
}

TEST_F(EtcdAccess, ClientsMayGetTheirPasswordsBeforeEtcdWantsThem) {
  StartEtcd(/*tls=*/false);
  options_.user = "app";
  options_.password = "sesame";
  ASSERT_TRUE(Open());
  auto registration = Register(a_);
  EXPECT_TRUE(EventuallySays("server a"));
  etcd_->RequirePassword("sesame");
  registration.reset();
  EXPECT_TRUE(EventuallySays("lists no server"));
}

TEST_F(EtcdAccess, AProgramTakesItAllFromFlags) {
  StartEtcd(/*tls=*/true);
  etcd_->RequirePassword("sesame");
  std::ofstream(etcd_->Path("password")) << "sesame";
  const int port = UnusedPort();
  const ChildProcess server(
      {FLARE_ECHO_SERVER, "--ip=" + OwnLoopbackIp(), fmt::format("--port={}", port),
       "--etcd=" + target_, "--flare_etcd_tls_ca_file=" + options_.tls->ca_file,
       "--flare_etcd_tls_certificate_file=" + options_.tls->certificate_file,
       "--flare_etcd_tls_private_key_file=" + options_.tls->private_key_file,
       "--flare_etcd_user=app", "--flare_etcd_password_file=" + etcd_->Path("password")});
  options_.user = "app";
  options_.password = "sesame";
  EXPECT_TRUE(Eventually([&] {
    const auto answer = (*internal::NewEtcdResolver({target_, "", 0, &options_}))->Resolve();
    return answer && answer->servers.size() == 1 && answer->servers[0].address.Port() == port;
  }));
}

TEST_F(EtcdAccess, AMistakeInTheOptionsFailsAtOnce) {
  const DeadAddress dead;
  target_ = dead.address().ToString() + "/echo";
  const std::pair<EtcdOptions, const char*> cases[] = {
      {{.user = "app"}, "a user with one of"},
      {{.password = "sesame"}, "a user with one of"},
      {{.user = "app", .password = "\xFF"}, "not UTF-8"},
      {{.user = "app", .password_file = "/absent/password"}, "/absent/password"},
      {{.tls = TlsClientOptions{"/absent/ca.crt"}}, "/absent/ca.crt"}};
  for (const auto& [options, fault] : cases) {
    options_ = options;
    EXPECT_FALSE(Open());
    EXPECT_TRUE(Says(channel_.GetOpenStatus().message(), fault));
    EXPECT_FALSE(EtcdRegistration::Start(target_, a_.address, {.etcd = options}));
  }
}

TEST_F(EtcdAccess, AnAnswerThatRepeatsThePasswordIsNotQuoted) {
  options_ = {.user = "app", .password = "sesame"};
  for (const char* answer :
       {"HTTP/1.1 400 Bad Request\r\n\r\nwhat is sesame?", "HTTP/1.1 200 OK\r\n\r\nsesame",
        "HTTP/1.1 200 OK\r\n\r\n{\"error\": {\"message\": \"sesame\"}}"}) {
    RawListener listener;
    std::thread impostor([&] {
      RawPeer peer = listener.Accept();
      peer.Read(1);
      peer.Send(answer).CloseForWriting();
      peer.Read(4096);
    });
    target_ = listener.address().ToString() + "/echo";
    const Status status =
        (*internal::NewEtcdResolver({target_, "", 0, &options_}))->Resolve().error();
    EXPECT_TRUE(Says(status.message(), "cannot sign in"));
    EXPECT_FALSE(Says(status.message(), "sesame"));
    impostor.join();
  }
}

TEST_F(EtcdAccess, HealthyServersThatDropOutShareTheLoadForTheDistrustPeriod) {
  StartEtcd(/*tls=*/false);
  const NamedServer c("server c");
  std::unique_ptr<EtcdRegistration> registrations[] = {Register(a_), Register(b_), Register(c)};
  const std::map<std::string, int> even = {{"server a", 2}, {"server b", 2}, {"server c", 2}};
  RpcChannel hasty;
  ASSERT_TRUE(hasty.Open("http://" + target_, {.override_nslb = "etcd", .distrust_period = 300ms}));
  ASSERT_TRUE(Open(1h));
  ASSERT_TRUE(Eventually([&] { return Shares() == even; }));

  registrations[0].reset();
  ASSERT_TRUE(Eventually([&] { return Shares().size() == 2; }));
  registrations[1].reset();
  registrations[2].reset();
  EXPECT_TRUE(Eventually([&] { return bool{Says(Who(hasty), "lists no server")}; }));
  EXPECT_TRUE(Eventually([&] { return Shares() == even; }));
}

}  // namespace
}  // namespace flare::test
