// HttpClient's calls whose bodies are whole.
#include <fmt/core.h>
#include <gtest/gtest.h>

#include <chrono>
#include <cstdlib>
#include <filesystem>
#include <memory>
#include <string>
#include <thread>
#include <vector>

#include "flare/fiber/future.h"
#include "flare/fiber/latch.h"
#include "flare/rpc/in_process_channel.h"
#include "tests/plain_http/site.h"
#include "tests/rpc/http_peer.h"
#include "tests/support/dns_server.h"
#include "tests/support/eventually.h"
#include "tests/support/nginx.h"

namespace flare::test {
namespace {

using namespace std::chrono_literals;

// "/go?status=302&to=URL" redirects, "/loop" does so for ever, and "/port" and "/agent" tell the
// client's. All else is answered with the request, but for the default User-Agent.
class Mirror final : public HttpHandler {
  void HandleRequest(const HttpRequest& request, HttpResponse* response,
                     HttpServerContext* context) override {
    if (request.path() == "/go" || request.path() == "/loop") {
      response->set_status(
          HttpStatus{std::stoi(request.TryGetQueryParameter("status").value_or("302"))});
      response->headers().Set("Location", request.TryGetQueryParameter("to").value_or("loop"));
    } else if (request.path() == "/agent") {
      response->set_body(request.headers().TryGet("User-Agent").value_or(""));
    } else if (request.path() == "/port") {
      response->set_body(std::to_string(context->remote_peer.Port()));
    } else {
      std::string text = fmt::format("{} {}\n", ToStringView(request.method()), request.uri());
      for (const auto& [name, value] : request.headers()) {
        if (value != "flare") text += fmt::format("{}: {}\n", name, value);
      }
      response->set_body(text + request.body());
    }
  }
};

struct MirrorSite : Site {
  MirrorSite() {
    server.AddHttpPrefixHandler("/", std::make_unique<Mirror>());
    Start();
  }
};

class UrlClient : public testing::Test {
 protected:
  std::string Named(std::string_view name, std::string_view path) const {
    return fmt::format("http://{}:{}{}", name, site_.address.Port(), path);
  }
  std::string Host() const { return "Host: " + site_.address.ToString() + "\n"; }

  const Runtime runtime_{{.concurrency_hint = 2}};
  MirrorSite site_;
  const HttpClient client_{Patient()};
};

TEST_F(UrlClient, SendsWhatTheUrlSaysAndKeepsTextOutOfTheHead) {
  EXPECT_EQ(TextOf(client_.Get(site_.Url("?a b\r\nX:y#part"))), "GET /?a%20b%0D%0AX:y\n" + Host());
  EXPECT_EQ(TextOf(client_.Post(site_.Url("/p"), "text/plain", "hi")),
            "POST /p\n" + Host() + "Content-Type: text/plain\nContent-Length: 2\nhi");
}

TEST_F(UrlClient, NamesItselfUnlessItsCallerDoes) {
  EXPECT_EQ(TextOf(client_.Get(site_.Url("/agent"))), "flare");
  HttpRequest request;
  request.headers().Set("user-agent", "shop/1");
  EXPECT_EQ(TextOf(client_.Send(site_.Url("/agent"), request)), "shop/1");
}

TEST_F(UrlClient, GivesAHostThatHangsOnlySoManyConnections) {
  const RawListener silent;
  const std::string url = "http://" + silent.address().ToString();
  const HttpClient client(Patient({.max_calls_per_host = 2}));
  std::vector<HttpTransfer> held;
  for (int i = 0; i != 2; ++i) held.push_back(client.Upload(url, RequestOf(HttpMethod::Put)));
  EXPECT_TRUE(Has(TextOf(client.Get(url)), "max_calls_per_host"));
  EXPECT_EQ(CodeOf(fiber::BlockingGet(client.GetAsync(url))), rpc::STATUS_OVERLOADED);
  EXPECT_EQ(client.Download(url).status().code(), rpc::STATUS_OVERLOADED);
  EXPECT_TRUE(client.Get(site_.Url("/go?to=/go?to=/go?to=/")));
  held.pop_back();
  EXPECT_TRUE(client.Upload(url, RequestOf(HttpMethod::Put)).status().ok());
}

TEST_F(UrlClient, ReportsFailuresInItsResultAndInTheController) {
  RpcClientController controller;
  EXPECT_EQ(CodeOf(client_.Get("ftp://a.test", &controller)), rpc::STATUS_INVALID_ARGUMENT);
  EXPECT_TRUE(Has(controller.ErrorText(), "does not begin with http://"));
  const DeadAddress dead;
  EXPECT_EQ(CodeOf(client_.Get("http://" + dead.address().ToString(), &controller)),
            rpc::STATUS_FAIL_TO_CONNECT);
  EXPECT_EQ(controller.ErrorCode(), rpc::STATUS_FAIL_TO_CONNECT);
  EXPECT_TRUE(client_.Get(site_.Url("/"), &controller));
  EXPECT_FALSE(controller.Failed());
  EXPECT_EQ(CodeOf(HttpClient(Patient({.max_reply_bytes = 5})).Get(site_.Url("/"))),
            rpc::STATUS_RESOURCE_EXHAUSTED);
}

TEST_F(UrlClient, KeepsConnectionsForItsLatestHosts) {
  const HttpClient client(Patient({.max_hosts = 2, .idle_timeout = 1h}));
  const MirrorSite second;
  const MirrorSite third;
  const auto port = [&](const Site& site) { return client.Get(site.Url("/port"))->body(); };
  const std::string to_first = port(site_);
  const std::string to_second = port(second);
  EXPECT_EQ(port(site_), to_first);
  port(third);
  EXPECT_EQ(port(site_), to_first);
  EXPECT_NE(port(second), to_second);
}

TEST_F(UrlClient, LooksANameUpOnceAndForgetsItWhenIdle) {
  DnsServer dns;
  dns.Set("shop.test", {"127.0.0.1"}, 3600);
  const HttpClient keeping(Patient({.dns_servers = dns.address()}));
  EXPECT_EQ(TextOf(keeping.Get(Named("Shop.test", "/"))),
            fmt::format("GET /\nHost: shop.test:{}\n", site_.address.Port()));
  int queries = dns.queries();
  EXPECT_TRUE(keeping.Get(Named("shop.test", "/other")));
  EXPECT_EQ(dns.queries(), queries);
  EXPECT_TRUE(Has(TextOf(keeping.Get(Named("nowhere.test", "/"))), "nowhere.test"));

  const HttpClient forgetting(Patient({.dns_servers = dns.address(), .idle_timeout = 20ms}));
  EXPECT_TRUE(forgetting.Get(Named("shop.test", "/")));
  queries = dns.queries();
  EXPECT_TRUE(Eventually([&] {
    std::this_thread::sleep_for(50ms);
    return forgetting.Get(Named("shop.test", "/")) && dns.queries() > queries;
  }));
}

TEST_F(UrlClient, WaitsForANameNoLongerThanItsTimeout) {
  fiber::Latch timed_out(1);
  DnsServer dns;
  dns.Set("slow.test", {"127.0.0.1"}, 3600);
  dns.SetFaults([&](auto&&...) {
    timed_out.wait();
    return DnsServer::Fault::kNone;
  });
  const HttpClient client(Patient({.dns_servers = dns.address()}));
  RpcClientController controller;
  controller.SetTimeout(20ms);
  EXPECT_EQ(TextOf(client.Get(Named("slow.test", "/"), &controller)),
            "error 3: the call timed out while slow.test was being looked up");
  EXPECT_TRUE(client.Get(site_.Url("/")));  // Other hosts do not wait for it.
  timed_out.count_down();
  EXPECT_TRUE(Eventually([&] { return client.Get(Named("slow.test", "/")).has_value(); }));
}

TEST_F(UrlClient, RepeatsAPostOnlyFor307And308) {
  for (const int status : {301, 302, 303, 307, 308}) {
    const auto response =
        client_.Post(site_.Url(fmt::format("/go?status={}&to=there", status)), "a/b", "hi");
    EXPECT_EQ(TextOf(response),
              status < 307 ? "GET /there\n" + Host()
                           : "POST /there\n" + Host() + "Content-Type: a/b\nContent-Length: 2\nhi");
  }
}

TEST_F(UrlClient, GivesAnotherOriginNoCredentials) {
  const MirrorSite other;
  HttpRequest request;
  for (const char* name : {"Authorization", "Cookie", "X-Api-Key", "Host"}) {
    request.headers().Set(name, "secret");
  }
  request.headers().Set("Accept", "a/b");
  EXPECT_TRUE(Has(TextOf(client_.Send(site_.Url("/go?to=/"), request)), "X-Api-Key: secret"));
  EXPECT_EQ(TextOf(client_.Send(site_.Url("/go?to=" + other.Url("/")), request)),
            "GET /\nHost: " + other.address.ToString() + "\nAccept: a/b\n");
  // Nor does it get to choose where they go.
  const std::string and_back = site_.Url("/go?to=" + other.Url("/go?to=" + site_.Url("/")));
  EXPECT_EQ(TextOf(client_.Send(and_back, request)), "GET /\n" + Host() + "Accept: a/b\n");
}

TEST_F(UrlClient, FollowsOnlySoManyRedirectsAndOnlyToHttp) {
  EXPECT_TRUE(Has(TextOf(client_.Get(site_.Url("/loop"))), "after 10 redirects"));
  EXPECT_TRUE(Has(TextOf(client_.Get(site_.Url("/go?to=file:///x"))), "cannot follow a redirect"));
  EXPECT_EQ(HttpClient(Patient({.max_redirects = 0})).Get(site_.Url("/loop"))->status(),
            HttpStatus::Found);
  const HttpClient once(Patient({.max_redirects = 1}));
  EXPECT_TRUE(once.Get(site_.Url("/go?to=/")));
  EXPECT_FALSE(once.Get(site_.Url("/go?to=/go?to=/")));
}

TEST_F(UrlClient, HasOneDeadlineForAllRedirects) {
  Site slow;
  slow.server.AddHttpHandler("/", NewHttpGetHandler([](auto&, HttpResponse* response, auto*) {
                               std::this_thread::sleep_for(20ms);
                               response->set_status(HttpStatus::Found);
                               response->headers().Set("Location", "/");
                             }));
  slow.Start();
  const HttpClient client({.timeout = 100ms, .max_redirects = 20});
  EXPECT_EQ(CodeOf(client.Get(slow.Url("/"))), rpc::STATUS_TIMEOUT);
}

TEST_F(UrlClient, FollowsAndIsServedByNginx) {
  const Nginx nginx(
      {.servers = {site_.address}, .directives = "location = /old { return 301 /new?a=b; }"});
  EXPECT_TRUE(TextOf(client_.Get(nginx.Uri("http") + "/old")).starts_with("GET /new?a=b\n"));
}

TEST_F(UrlClient, AsynchronousCallsRunAtOnceAndOutliveTheirClient) {
  constexpr int kCalls = 20;
  fiber::Latch all_here(kCalls + 1);
  Site meeting;
  meeting.server.AddHttpHandler("/", NewHttpGetHandler([&](auto& request, auto* response, auto*) {
                                  all_here.arrive_and_wait();
                                  response->set_body(request.query());
                                }));
  meeting.Start();
  std::vector<Future<Expected<HttpResponse>>> futures(kCalls);
  {
    const HttpClient client(Patient());
    for (int i = 0; i != kCalls; ++i) {
      RpcClientController controller;
      futures[i] = client.GetAsync(meeting.Url("/?" + std::to_string(i)), &controller);
    }
  }
  all_here.count_down();
  for (int i = 0; i != kCalls; ++i) {
    EXPECT_EQ(TextOf(fiber::BlockingGet(&futures[i])), std::to_string(i));
  }
}

TEST_F(UrlClient, IsCancelledByItsControllerAndWithItsHandler) {
  RawListener silent;
  const std::string url = "http://" + silent.address().ToString();
  RpcClientController controller;
  auto future = client_.GetAsync(url, &controller);
  HttpPeer first(silent.Accept());
  first.Read();
  controller.StartCancel();
  EXPECT_EQ(CodeOf(fiber::BlockingGet(&future)), rpc::STATUS_CANCELLED);

  Promise<int> code;
  auto inner = code.GetFuture();
  Site relay;
  relay.server.AddHttpHandler(
      "/", NewHttpGetHandler([&](auto&&...) { code.SetValue(CodeOf(client_.Get(url))); }));
  relay.Start();
  RawPeer caller = RawPeer::ConnectTo(relay.address);
  caller.Send("GET / HTTP/1.1\r\nHost: h\r\n\r\n");
  HttpPeer second(silent.Accept());
  second.Read();
  caller.Reset();
  EXPECT_EQ(fiber::BlockingGet(&inner), rpc::STATUS_CANCELLED);
}

TEST_F(UrlClient, VerifiesTheServersCertificateAndItsName) {
  std::string folder = testing::TempDir() + "flare-https-XXXXXX";
  ASSERT_TRUE(mkdtemp(folder.data()));
  const std::string certificate = folder + "/crt";
  DnsServer dns;
  dns.Set("shop.test", {"127.0.0.1"}, 3600);
  const HttpClient trusting(
      Patient({.tls = TlsClientOptions{.ca_file = certificate}, .dns_servers = dns.address()}));
  EXPECT_TRUE(Has(TextOf(trusting.Get("https://" + site_.address.ToString())), certificate));

  ASSERT_EQ(Shell(fmt::format("openssl req -x509 -config /dev/null -newkey ec -pkeyopt "
                              "ec_paramgen_curve:P-256 -nodes -days 1 -subj /CN=t -keyout {}/key "
                              "-out {} -addext subjectAltName=DNS:shop.test",
                              folder, certificate))
                .status,
            0);
  Server server;
  server.AddHttpPrefixHandler("/", std::make_unique<Mirror>());
  const int port =
      server.ListenOn(EndpointFromIpv4("127.0.0.1", 0), {certificate, folder + "/key"}).Port();
  ASSERT_TRUE(server.Start());
  const std::string url = fmt::format("https://shop.test:{}", port);

  EXPECT_EQ(TextOf(trusting.Get(url)), fmt::format("GET /\nHost: shop.test:{}\n", port));
  EXPECT_TRUE(trusting.Get(site_.Url("/go?to=" + url)));
  EXPECT_TRUE(Has(TextOf(trusting.Get(url + "/go?to=" + site_.Url("/"))), "https:// to http://"));
  EXPECT_TRUE(Has(TextOf(trusting.Get(fmt::format("https://127.0.0.1:{}", port))), "not among"));
  EXPECT_TRUE(
      Has(TextOf(HttpClient(Patient({.dns_servers = dns.address()})).Get(url)), "not trusted"));
  std::filesystem::remove_all(folder);
}

TEST_F(UrlClient, WorksInProcessAsCallHttpDoes) {
  Server for_client;
  for_client.AddHttpPrefixHandler("/", std::make_unique<Mirror>());
  HttpClient client(Patient());
  ASSERT_TRUE(StartInProcess(&for_client, &client));
  EXPECT_EQ(TextOf(client.Get(site_.Url("/go?to=/in"))), "GET /in\n" + Host());
  EXPECT_EQ(TextOf(client.Get(site_.Url("/go?to=https://shop.test/in"))),
            "GET /in\nHost: shop.test\n");

  Server for_channel;
  for_channel.AddHttpPrefixHandler("/", std::make_unique<Mirror>());
  RpcChannel channel;
  ASSERT_TRUE(StartInProcess(&for_channel, &channel, {.call_defaults = {.timeout = kPatience}}));
  EXPECT_EQ(TextOf(channel.CallHttp({})), "GET /\nHost: localhost\n");
}

TEST(UrlClientWithoutARuntime, FailsItsCalls) {
  const HttpClient client(Patient());
  std::string url;
  {
    const Runtime runtime({.concurrency_hint = 2});
    const MirrorSite site;
    EXPECT_TRUE(client.Get(url = site.Url("/")));
  }
  EXPECT_EQ(CodeOf(client.Get(url)), rpc::STATUS_INVALID_CHANNEL);
  EXPECT_EQ(CodeOf(fiber::BlockingGet(client.GetAsync(url))), rpc::STATUS_INVALID_CHANNEL);
  EXPECT_EQ(client.Download(url).status().code(), rpc::STATUS_INVALID_CHANNEL);
  EXPECT_FALSE(client.Upload(url, {}).Write("x"));
}

}  // namespace
}  // namespace flare::test
