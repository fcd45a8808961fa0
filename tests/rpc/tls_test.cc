// TLS, between our own ends and with curl and openssl. The certificates are made by openssl.
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <array>
#include <atomic>
#include <cstdio>
#include <cstring>
#include <filesystem>
#include <random>

#include "flare/base/internal/system_calls.h"
#include "flare/fiber/fiber.h"
#include "flare/io/internal/tls_session.h"
#include "flare/rpc/http_handler.h"
#include "flare/rpc/rpc_channel.h"
#include "tests/rpc/fixture.h"
#include "tests/support/dns_server.h"
#include "tests/support/gate.h"
#include "tests/support/no_more_threads.h"

namespace flare::test {
namespace {

using Pipe = std::unique_ptr<FILE, int (*)(FILE*)>;

testing::AssertionResult Says(std::string_view text, std::string_view part) {
  if (text.find(part) != text.npos) return testing::AssertionSuccess();
  return testing::AssertionFailure() << '"' << text << "\" lacks \"" << part << '"';
}

class Tls : public testing::Test {
 protected:
  void SetUp() override {
    ASSERT_TRUE(mkdtemp(folder_.data()));
    if (Shell("command -v openssl").empty()) GTEST_SKIP() << "openssl is not installed";
    Issue("ca", "");
    Issue("server", "ca", "DNS:localhost,IP:127.0.0.1");
    probe_.service.second = [](const Note&, Note* response, RpcServerController* controller) {
      const PeerIdentity* peer = controller->GetPeerIdentity();
      response->set_text(!peer ? "nobody"
                               : fmt::format("{} {} {} {}", peer->subject, peer->common_name,
                                             peer->dns_names.at(0), peer->uris.at(0)));
    };
    probe_.server.AddHttpHandler(
        "/who", NewHttpGetHandler([](auto&, HttpResponse* response, HttpServerContext* context) {
          const PeerIdentity* peer = context->peer_identity;
          response->set_body("hello, " + (peer ? peer->common_name : "stranger"));
        }));
  }
  void TearDown() override { std::filesystem::remove_all(folder_); }

  std::string Path(std::string_view file) const { return fmt::format("{}/{}", folder_, file); }

  Pipe Spawn(std::string_view command) const {
    return {popen(fmt::format("cd '{}' && ({}) 2>&1", folder_, command).c_str(), "re"), pclose};
  }
  std::string Shell(std::string_view command) const {
    const Pipe pipe = Spawn(command);
    std::string output;
    for (int c = 0; (c = fgetc(pipe.get())) != EOF;) output += static_cast<char>(c);
    return output;
  }

  // Makes NAME.crt and NAME.key. One without an issuer signs itself; one without names is a CA.
  void Issue(const char* name, std::string_view issuer, std::string_view names = "",
             int days = 1) const {
    Shell(fmt::format(
        "openssl req -x509 -config /dev/null -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes "
        "-days {3} -subj /O=Test/CN={0} -keyout {0}.key -out {0}.crt -addext {1} {2}",
        name, names.empty() ? "basicConstraints=CA:TRUE" : fmt::format("subjectAltName={}", names),
        issuer.empty() ? "" : fmt::format("-CA {0}.crt -CAkey {0}.key", issuer), days));
  }

  // It ends after so many connections. Each gets a page about itself, and is then closed.
  Pipe StartOpenssl(std::string_view flags, int connections, std::string* uri) const {
    Pipe server =
        Spawn(fmt::format("timeout 30 openssl s_server -accept 127.0.0.1:0 -naccept {} -www "
                          "-cert server.crt -key server.key -CAfile ca.crt -Verify 3 {}",
                          connections, flags));
    for (char line[200]; fgets(line, sizeof line, server.get());) {
      if (!std::string_view(line).starts_with("ACCEPT")) continue;
      *uri = fmt::format("https://127.0.0.1:{}", std::stoi(strchr(line, ':') + 1));
      break;
    }
    return server;
  }

  // The page at /, or else the error.
  static std::string Page(RpcChannel& channel) {
    RpcClientController controller;
    controller.SetTimeout(kPatience);
    controller.SetMaxRetries(0);
    HttpRequest request;
    request.set_uri("/");
    const auto page = channel.CallHttp(request, &controller);
    return page ? page->body() : page.error().ToString();
  }

  void Start(bool mutual = false) {
    probe_.address = probe_.server.ListenOn(
        EndpointFromIpv4("127.0.0.1", 0),
        {Path("server.crt"), Path("server.key"), mutual ? Path("ca.crt") : ""});
    ASSERT_TRUE(probe_.server.Start());
  }

  std::string Port() const { return probe_.address.ToString().substr(sizeof "127.0.0.1"); }

  TlsClientOptions Trusting(const std::string& authority, const std::string& identity = "") const {
    if (identity.empty()) return {Path(authority + ".crt")};
    return {Path(authority + ".crt"), Path(identity + ".crt"), Path(identity + ".key")};
  }

  // What the server takes the caller for, or else the error.
  static std::string Who(RpcChannel& channel) {
    RpcClientController controller;
    controller.SetTimeout(kPatience);
    const auto reply = Probe_SyncStub(&channel).Second(Note(), &controller);
    return reply ? reply->text() : reply.error().ToString();
  }
  std::string Who(const TlsClientOptions& tls, const std::string& uri = "") const {
    RpcChannel channel;
    channel.Open(uri.empty() ? probe_.Uri() : uri, {.tls = tls});
    return Who(channel);
  }

  std::string folder_ = testing::TempDir() + "flare-tls-XXXXXX";
  const Runtime runtime_{WithWorkers(2)};
  ProbeServer probe_;
};

TEST_F(Tls, AProbeIsAnsweredWhileHandlersHoldEveryThread) {
  Start();
  const NoMoreThreads limit;
  Gate gate;
  // Each is a kind of work of its own, so each gets one of the two workers or two parked threads.
  std::array held = {Fiber([&] { gate.Pass(); }), Fiber([&] { gate.Pass(); }),
                     Fiber([&] { gate.Pass(); }), Fiber([&] { gate.Pass(); })};
  EXPECT_TRUE(gate.AwaitArrivals(4));
  EXPECT_EQ(Shell(fmt::format(
                "curl -sS -m 30 --cacert ca.crt -o /dev/null -w %{{http_code}} https://{}/healthz",
                probe_.address)),
            "200");
  gate.Open();
  for (Fiber& fiber : held) fiber.join();
}

TEST_F(Tls, CarriesConcurrentCallsOfEverySizeOnEveryProtocol) {
  Start();
  for (const char* scheme : {"flare", "flare+tls", "http+pb", "http+json+tls"}) {
    RpcChannel channel;
    ASSERT_TRUE(channel.Open(probe_.Uri(scheme), {.tls = Trusting("ca")}));
    std::vector<Fiber> callers;
    for (const size_t size : {0, 1, 900, 1100, 16300, 16384, 65536, 300000, 6000000}) {
      callers.emplace_back([&, size] {
        std::minstd_rand random(size);
        std::string text(size, 0);
        for (char& c : text) c = static_cast<char>('a' + random() % 26);
        for (int i = 0; i < (size < 100000 ? 30 : 1); ++i) {
          const auto reply = CallFirst(Probe_SyncStub(&channel), text);
          ASSERT_TRUE(reply) << scheme << ": " << reply.error().message();
          ASSERT_TRUE(reply->text() == text) << scheme << ' ' << size;
        }
      });
    }
    for (Fiber& caller : callers) caller.join();
  }
}

TEST_F(Tls, ClientVerifiesTheChainAndTheName) {
  Issue("other", "");
  Issue("middle", "ca");
  Issue("server", "middle", "DNS:localhost");
  Shell("cat middle.crt >> server.crt");
  Start();
  const std::string by_name = "flare+tls://localhost:" + Port();
  EXPECT_EQ(Who(Trusting("ca"), by_name), "nobody");
  EXPECT_TRUE(Says(Who(Trusting("ca")), "\"127.0.0.1\" is not among the alternative names"));
  EXPECT_TRUE(Says(Who(Trusting("other"), by_name), "the server's certificate is not trusted"));
  EXPECT_EQ(Who({.ca_file = Path("ca.crt"), .server_name = "localhost"}), "nobody");
  EXPECT_TRUE(Says(Who({.ca_file = Path("ca.crt"), .server_name = "server"}), "is not among"));
  EXPECT_EQ(Who({.insecure_skip_verification = true}), "nobody");

  const Status by_default = CallFirst(Probe_SyncStub(by_name), "").error();
  EXPECT_EQ(by_default.code(), rpc::STATUS_FAIL_TO_CONNECT);
  EXPECT_TRUE(Says(by_default.message(), "is not trusted"));
}

TEST_F(Tls, AnIntermediateIsAnAuthorityOnBothSidesAndItsSiblingIsNot) {
  Issue("middle", "ca");
  Issue("sibling", "ca");
  Issue("server", "middle", "IP:127.0.0.1");
  Issue("client", "middle", "DNS:client,URI:spiffe://client");
  Issue("cousin", "sibling", "DNS:cousin,URI:spiffe://cousin");
  Shell("cat middle.crt ca.crt >> server.crt; cat sibling.crt ca.crt >> cousin.crt");
  probe_.address =
      probe_.server.ListenOn(EndpointFromIpv4("127.0.0.1", 0),
                             {Path("server.crt"), Path("server.key"), Path("middle.crt")});
  ASSERT_TRUE(probe_.server.Start());
  EXPECT_TRUE(Says(Who(Trusting("middle", "client")), "spiffe://client"));
  EXPECT_TRUE(Says(Who(Trusting("sibling", "client")), "is not trusted"));
  EXPECT_TRUE(Who(Trusting("middle", "cousin")).starts_with("error"));
}

TEST_F(Tls, ReachesAndVerifiesANameThatHasBothFamilies) {
  Issue("server", "ca", "DNS:echo.test");
  Start();
  DnsServer dns;
  dns.Set("echo.test", {"127.0.0.2", "::ffff:127.0.0.1"}, 60);
  const internal::UniqueFd refusing(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0));
  const Endpoint first = EndpointFromIpv4("127.0.0.2", probe_.address.Port());
  ASSERT_EQ(bind(refusing.get(), first.Get(), first.Length()), 0);
  if (!internal::UniqueFd(socket(AF_INET6, SOCK_STREAM, 0))) GTEST_SKIP() << "no IPv6";
  RpcChannel channel;
  channel.Open("flare://echo.test.:" + Port(),
               {.dns_servers = dns.address(), .tls = Trusting("ca")});
  EXPECT_EQ(Who(channel), "nobody");
}

TEST_F(Tls, MutualAdmitsOnlyThoseVouchedForAndNamesThem) {
  Issue("billing", "ca", "DNS:billing.test,URI:spiffe://test/billing");
  Issue("impostor", "", "DNS:billing.test,URI:spiffe://test/billing");
  Start(/*mutual=*/true);
  EXPECT_EQ(Who(Trusting("ca", "billing")),
            "CN=billing,O=Test billing billing.test spiffe://test/billing");
  EXPECT_TRUE(Says(Who(Trusting("ca")), "certificate required"));
  EXPECT_TRUE(Says(Who(Trusting("ca", "impostor")), "the peer refused"));
}

TEST_F(Tls, EachPortSpeaksOnlyItsOwnWay) {
  const Endpoint plain = probe_.server.ListenOn(EndpointFromIpv4("127.0.0.1", 0));
  Start();
  EXPECT_TRUE(CallFirst(Probe_SyncStub("flare://" + plain.ToString()), ""));
  EXPECT_TRUE(Says(Who(Trusting("ca"), "flare://" + plain.ToString()), "speak TLS"));
  for (const std::string& request :
       {RawCall(1, "flare.test.Probe.First", ""), std::string("GET /who HTTP/1.0\r\n\r\n")}) {
    const std::string answer = RawPeer::ConnectTo(probe_.address).Send(request).Read(100);
    EXPECT_TRUE(answer.empty() || (answer.size() == 7 && answer[0] == 21)) << answer;  // An alert.
  }
}

TEST_F(Tls, NewCertificatesTakeOverAndBadOnesDoNot) {
  Issue("other", "");
  Issue("next", "other", "IP:127.0.0.1");
  Start();
  std::vector<std::string> peers;
  probe_.service.first = [&](const Note&, Note*, RpcServerController* controller) {
    peers.push_back(controller->GetRemotePeer().ToString());
  };
  RpcChannel old;
  old.Open(probe_.Uri(), {.max_connections_per_server = 1, .tls = Trusting("ca")});
  ASSERT_TRUE(CallFirst(Probe_SyncStub(&old), ""));

  for (const char* harm : {"rm server.crt", "echo junk > server.crt", "mv next.crt server.crt"}) {
    Shell(harm);
    EXPECT_EQ(Who(Trusting("ca")), "nobody") << harm;
  }
  Shell("mv next.key server.key");
  EXPECT_EQ(Who(Trusting("other")), "nobody");
  EXPECT_TRUE(Says(Who(Trusting("ca")), "is not trusted"));
  ASSERT_TRUE(CallFirst(Probe_SyncStub(&old), ""));
  EXPECT_EQ(peers.at(0), peers.at(1));
}

TEST_F(Tls, BadFilesAreNamedAtOnce) {
  Shell("openssl pkey -in server.key -aes128 -passout pass:secret -out locked.key");
  const DeadAddress nowhere;
  const auto why = [&](const TlsClientOptions& tls) {
    RpcChannel channel;
    EXPECT_FALSE(channel.Open("flare://" + nowhere.address().ToString(), {.tls = tls}));
    return channel.GetOpenStatus().message();
  };
  EXPECT_TRUE(Says(why(Trusting("absent")), "absent.crt\": No such file"));
  EXPECT_TRUE(Says(why({"", Path("server.crt")}), "private_key_file"));
  EXPECT_TRUE(
      Says(why({"", Path("server.crt"), Path("ca.key")}), "is not that of the certificate"));
  EXPECT_TRUE(Says(why({"", Path("server.crt"), Path("locked.key")}), "with no password"));
  probe_.server.ListenOn(EndpointFromIpv4("127.0.0.1", 0));
  probe_.server.ListenOn(EndpointFromIpv4("127.0.0.1", 0), {.client_ca_file = Path("ca.crt")});
  EXPECT_FALSE(probe_.server.Start());
}

TEST_F(Tls, StalledHandshakesHoldUpNeitherCallsNorShutdown) {
  Start();
  RawPeer silent = RawPeer::ConnectTo(probe_.address);
  RawPeer halfway = RawPeer::ConnectTo(probe_.address);
  halfway.Send(FromHex("160301020001"));
  EXPECT_EQ(Who(Trusting("ca")), "nobody");
  probe_.server.Stop();
  EXPECT_TRUE(probe_.server.Join());
  EXPECT_TRUE(silent.Ends());
}

TEST_F(Tls, ServesCurlAndOpenssl) {
  if (Shell("command -v curl").empty()) GTEST_SKIP() << "curl is not installed";
  Issue("billing", "ca", "DNS:billing.test");
  Start(/*mutual=*/true);
  const std::string identity = " --cert billing.crt --key billing.key";
  const std::string curl =
      "curl -q -sS --noproxy '*' -m 30 --cacert ca.crt https://127.0.0.1:" + Port() + "/who";
  EXPECT_EQ(Shell(curl + identity), "hello, billing");
  EXPECT_EQ(Shell(curl + identity + " --tls-max 1.2"), "hello, billing");
  EXPECT_FALSE(Says(Shell(curl), "hello"));

  const std::string client =
      "printf 'GET /who HTTP/1.0\\r\\n\\r\\n' | timeout 30 openssl s_client "
      "-ign_eof -CAfile ca.crt -connect 127.0.0.1:" +
      Port() + identity;
  const std::string output = Shell(client + " -alpn spdy/3,http/1.1");
  EXPECT_TRUE(Says(output, "ALPN protocol: http/1.1"));
  EXPECT_TRUE(Says(output, "hello, billing"));
  EXPECT_TRUE(Says(output, "closed"));  // It got a close_notify.
  EXPECT_TRUE(
      Says(Shell(client + " -tls1_1 -cipher DEFAULT@SECLEVEL=0"), "alert protocol version"));
}

TEST_F(Tls, CallsOpenssl) {
  Issue("billing", "ca", "DNS:billing.test");
  for (const std::string version : {"2", "3"}) {
    std::string uri;
    const Pipe server = StartOpenssl("-tls1_" + version, 1, &uri);
    RpcChannel channel;
    channel.Open(uri, {.tls = Trusting("ca", "billing")});
    const std::string page = Page(channel);
    EXPECT_TRUE(Says(page, "TLSv1." + version));
    EXPECT_TRUE(Says(page, "CN=billing"));
  }
}

// Resumption. Only flare's clock is moved, so openssl would go on where flare has to stop.

constexpr int kHour = 60;  // In minutes.
constexpr int kDay = 24 * kHour;

std::atomic<int> minutes_ahead;
const internal::SystemCalls kMovedClock{
    .time = [](time_t*) { return time(nullptr) + time_t{60} * minutes_ahead; }};

class Resumption : public Tls {
 protected:
  using Handshake = std::unique_ptr<internal::TlsSession>;

  void SetUp() override {
    Tls::SetUp();
    minutes_ahead = 0;
    if (!IsSkipped()) Issue("billing", "ca", "DNS:billing.test,URI:spiffe://test/billing");
  }

  // A handshake of our own client that has chosen what to offer. It is told `name` and `port`,
  // whatever it really connects to.
  static Handshake Begin(const std::shared_ptr<internal::TlsContext>& client,
                         std::string_view name = "localhost", uint16_t port = 443) {
    auto tls = std::make_unique<internal::TlsSession>(client, name);
    tls->SetServerAddress(EndpointFromIpv4("127.0.0.1", port));
    tls->StepHandshake();
    return tls;
  }

  // Finishes it with the server, and returns whether it resumed.
  bool Resumes(Handshake handshake) const {
    internal::TlsSession& tls = *handshake;
    RawPeer peer = RawPeer::ConnectTo(probe_.address);
    const auto exchange = [&] {
      peer.Send(FlattenSlow(std::exchange(tls.outgoing(), {})));
      const std::string head = peer.Read(5);
      if (head.size() < 5) return false;
      const size_t size = static_cast<uint8_t>(head[3]) * 256 + static_cast<uint8_t>(head[4]);
      tls.incoming().Append(head + peer.Read(size));
      return true;
    };
    using Stage = internal::TlsSession::Stage;
    while (tls.stage() == Stage::kShakingHands && exchange()) tls.StepHandshake();
    EXPECT_EQ(tls.stage(), Stage::kOpen) << tls.handshake_failure().message();
    NoncontiguousBuffer nothing;
    EXPECT_TRUE(exchange() && tls.Decrypt(&nothing).ok());  // The ticket.
    peer.Reset();
    return tls.resumed();
  }

  // Of so many handshakes that all begin before any ends.
  int CountResumed(const std::shared_ptr<internal::TlsContext>& client, size_t count) const {
    std::vector<Handshake> handshakes(count);
    for (Handshake& handshake : handshakes) handshake = Begin(client);
    int resumed = 0;
    for (Handshake& handshake : handshakes) resumed += Resumes(std::move(handshake)) ? 1 : 0;
    return resumed;
  }

  std::shared_ptr<internal::TlsContext> NewClient() const {
    return *internal::TlsContext::ForClient(Trusting("ca"));
  }

  const internal::ScopedSystemCalls clock_{&kMovedClock};
};

TEST_F(Resumption, IsOfferedOnlyToTheAddressAndTheNameThatItCameFrom) {
  Start();
  const auto client = NewClient();
  EXPECT_FALSE(Resumes(Begin(client, "localhost", 1)));
  EXPECT_FALSE(Resumes(Begin(client, "127.0.0.1", 1)));
  EXPECT_FALSE(Resumes(Begin(client, "localhost", 2)));
  EXPECT_FALSE(Resumes(Begin(NewClient(), "localhost", 1)));
  EXPECT_TRUE(Resumes(Begin(client, "localhost", 1)));
  EXPECT_TRUE(Resumes(Begin(client, "localhost", 1)));
}

TEST_F(Resumption, AClientForgetsTheOldestOfTooManyServers) {
  Start();
  const auto client = NewClient();
  for (uint16_t port = 1; port <= 257; ++port)
    EXPECT_FALSE(Resumes(Begin(client, "localhost", port)));
  EXPECT_TRUE(Resumes(Begin(client, "localhost", 2)));
  EXPECT_FALSE(Resumes(Begin(client, "localhost", 1)));
}

TEST_F(Resumption, AClientKeepsEightSessionsOfAServerAndOffersEachOnce) {
  Start();
  const auto client = NewClient();
  EXPECT_EQ(CountResumed(client, 10), 0);
  EXPECT_EQ(CountResumed(client, 10), 8);
}

TEST_F(Resumption, AFailedHandshakeIsFollowedByAFullOne) {
  Start();
  const auto client = NewClient();
  EXPECT_EQ(CountResumed(client, 2), 0);
  const Handshake refused = Begin(client);
  refused->incoming().Append(FromHex("15030300020250"));  // The alert internal_error.
  refused->StepHandshake();
  EXPECT_TRUE(Says(refused->handshake_failure().message(), "the peer refused"));
  EXPECT_FALSE(Resumes(Begin(client)));
}

TEST_F(Resumption, AHandshakeThatSpansNewFilesLeavesNoSession) {
  Start();
  const auto client = NewClient();
  Handshake early = Begin(client);
  Shell("cat ca.crt ca.crt > both.crt && mv both.crt ca.crt");
  Begin(client);  // It loads them.
  EXPECT_FALSE(Resumes(std::move(early)));
  EXPECT_FALSE(Resumes(Begin(client)));
  EXPECT_TRUE(Resumes(Begin(client)));
}

// The parameter is openssl's flag for a version.
class ResumptionOn : public Resumption, public testing::WithParamInterface<const char*> {
 protected:
  static constexpr char kNew[] = "\nNew, ";
  static constexpr char kReused[] = "\nReused, ";

  // What s_client prints of a request. It offers the last session that it was given, if any.
  std::string Visit(std::string_view path = "/who") const {
    return Shell(fmt::format(
        "printf 'GET {} HTTP/1.0\\r\\n\\r\\n' | timeout 30 openssl s_client -ign_eof {} "
        "-CAfile ca.crt -connect 127.0.0.1:{} -sess_out session "
        "$(test -f session && echo -sess_in session) "
        "$(test -f billing.key && echo -cert billing.crt -key billing.key -cert_chain billing.crt)",
        path, GetParam(), Port()));
  }

  // Of these certificates, `brief` lasts for a day, and the others for longer.
  static constexpr std::array kChains{"ca", "server", "billing", "above_server", "above_billing"};
  void IssueChains(std::string_view brief) const {
    const auto issue = [&](const char* name, std::string_view issuer, std::string_view names) {
      Issue(name, issuer, names, name == brief ? 1 : 9);
    };
    issue("ca", "", "");
    issue("above_server", "ca", "");
    issue("above_billing", "ca", "");
    issue("server", "above_server", "IP:127.0.0.1");
    issue("billing", "above_billing", "DNS:billing.test");
    Shell("cat above_server.crt >> server.crt; cat above_billing.crt >> billing.crt");
  }
};

INSTANTIATE_TEST_SUITE_P(Tls, ResumptionOn, testing::Values("-tls1_2", "-tls1_3"),
                         [](const auto& test) { return std::string(test.param + 1); });

TEST_P(ResumptionOn, TheServerKnowsTheSameClientAgainAndTakesNoEarlyData) {
  probe_.server.AddHttpHandler(
      "/all", NewHttpGetHandler([](auto&, HttpResponse* response, HttpServerContext* context) {
        const PeerIdentity& peer = *context->peer_identity;
        response->set_body(fmt::format("<{} {} {} {}>", peer.subject, peer.common_name,
                                       fmt::join(peer.dns_names, ","), fmt::join(peer.uris, ",")));
      }));
  Start(/*mutual=*/true);
  for (const char* kind : {kNew, kReused, kReused}) {
    const std::string output = Visit("/all");
    EXPECT_TRUE(Says(output, kind));
    EXPECT_TRUE(Says(output, "<CN=billing,O=Test billing billing.test spiffe://test/billing>"));
    if (std::string_view(GetParam()) == "-tls1_3") {
      EXPECT_TRUE(Says(output, "Max Early Data: 0\n"));
    }
    Shell("rm -f billing.key");
  }
}

TEST_P(ResumptionOn, ATicketOpensNoOtherPort) {
  const Endpoint guarded = probe_.server.ListenOn(
      EndpointFromIpv4("127.0.0.1", 0), {Path("server.crt"), Path("server.key"), Path("ca.crt")});
  Start();
  Shell("rm billing.key");
  EXPECT_TRUE(Says(Visit(), "hello, stranger"));
  EXPECT_TRUE(Says(Visit(), kReused));
  probe_.address = guarded;
  EXPECT_FALSE(Says(Visit(), "hello"));
}

TEST_P(ResumptionOn, TheServerEndsSessionsWhenItLoadsNewFiles) {
  Issue("other", "");
  Start(/*mutual=*/true);
  EXPECT_TRUE(Says(Visit(), kNew));
  Issue("server", "ca", "IP:127.0.0.1");
  EXPECT_TRUE(Says(Visit(), kNew));
  EXPECT_TRUE(Says(Visit(), kReused));
  Shell("mv other.crt ca.crt");
  const std::string output = Visit();
  EXPECT_TRUE(Says(output, "unknown ca"));
  EXPECT_FALSE(Says(output, "hello"));
}

TEST_P(ResumptionOn, TheServerEndsASessionAnHourAfterItsFullHandshake) {
  Start();
  EXPECT_TRUE(Says(Visit(), kNew));
  minutes_ahead = 50;
  EXPECT_TRUE(Says(Visit(), kReused));
  minutes_ahead = kHour;
  EXPECT_TRUE(Says(Visit(), kNew));
  minutes_ahead = 0;  // The clock is set back.
  EXPECT_TRUE(Says(Visit(), kNew));
}

TEST_P(ResumptionOn, KeysChangeEveryHourAndSessionsOutliveTheChange) {
  Start();
  const auto name_of_key_at = [&](int minutes) {
    minutes_ahead = minutes;
    Shell("rm -f session");
    Visit();
    return Shell("openssl sess_id -in session -text | grep ' 0000 - '");
  };
  const std::string first = name_of_key_at(0);
  EXPECT_EQ(name_of_key_at(50), first);
  Shell("mv session older");
  EXPECT_NE(name_of_key_at(70), first);
  Shell("mv older session");
  EXPECT_TRUE(Says(Visit(), kReused));
}

TEST_P(ResumptionOn, TheServerEndsASessionWhenAnyCertificateExpires) {
  Start(/*mutual=*/true);
  for (const char* brief : kChains) {
    SCOPED_TRACE(brief);
    IssueChains(brief);
    Shell("rm -f session");
    minutes_ahead = kDay - 20;
    EXPECT_TRUE(Says(Visit(), kNew));
    EXPECT_TRUE(Says(Visit(), kReused));
    minutes_ahead = kDay + 1;
    EXPECT_TRUE(Says(Visit(), kNew));
  }
}

TEST_P(ResumptionOn, TheClientEndsASessionAfterAnHourOrWhenItLoadsNewFiles) {
  std::string uri;
  const Pipe server = StartOpenssl(GetParam(), 7, &uri);
  RpcChannel channel;
  channel.Open(uri, {.tls = Trusting("ca", "billing")});
  EXPECT_TRUE(Says(Page(channel), kNew));
  EXPECT_TRUE(Says(Page(channel), kReused));
  minutes_ahead = 50;
  EXPECT_TRUE(Says(Page(channel), kReused));
  minutes_ahead = kHour;
  EXPECT_TRUE(Says(Page(channel), kNew));

  Issue("billing", "ca", "DNS:billing.test");
  EXPECT_TRUE(Says(Page(channel), kNew));
  EXPECT_TRUE(Says(Page(channel), kReused));
  Issue("ca", "");
  EXPECT_TRUE(Says(Page(channel), "the server's certificate is not trusted"));
}

TEST_P(ResumptionOn, TheClientEndsASessionWhenAnyCertificateExpires) {
  for (const char* brief : kChains) {
    SCOPED_TRACE(brief);
    IssueChains(brief);
    std::string uri;
    const Pipe server =
        StartOpenssl(fmt::format("{} -cert_chain above_server.crt", GetParam()), 3, &uri);
    RpcChannel channel;
    channel.Open(uri, {.tls = Trusting("ca", "billing")});
    minutes_ahead = kDay - 20;
    EXPECT_TRUE(Says(Page(channel), kNew));
    EXPECT_TRUE(Says(Page(channel), kReused));
    minutes_ahead = kDay + 1;
    EXPECT_TRUE(Says(Page(channel), kNew));
  }
}

}  // namespace
}  // namespace flare::test
