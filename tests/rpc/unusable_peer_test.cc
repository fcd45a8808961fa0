// Servers and connections that seem to work, and serve no call.
#include <fmt/core.h>
#include <netinet/in.h>
#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <chrono>
#include <string>

#include "flare/base/internal/metric_report.h"
#include "flare/fiber/async.h"
#include "flare/fiber/future.h"
#include "tests/rpc/feed.flare.pb.h"
#include "tests/rpc/http_peer.h"
#include "tests/rpc/stream_fixture.h"

namespace flare::test {
namespace {

using namespace std::chrono_literals;

constexpr int kCalls = 300;

bool MetricsHave(const std::string& line) {
  return Has(internal::MetricReport::OfProcess().ToText(), line + "\n");
}

bool WasNeverEjected(const Endpoint& server) {
  return MetricsHave(
      fmt::format("flare_client_target_ejections_total{{target=\"{}\"}} 0", server.ToString()));
}

class TwoServers : public ::testing::Test {
 protected:
  Stub Open(const std::string& scheme, const std::string& balancer) {
    for (StreamServer& server : servers_) server.Start();
    EXPECT_TRUE(channel_.Open(fmt::format("{}://{},{}", scheme, servers_[0].address.ToString(),
                                          servers_[1].address.ToString()),
                              {.override_nslb = balancer}));
    controller_.SetTimeout(kPatience);
    return Stub(&channel_);
  }

  Runtime runtime_{WithWorkers(2, 2)};
  std::array<StreamServer, 2> servers_;
  RpcChannel channel_;
  RpcClientController controller_;
};

TEST_F(TwoServers, OneWhoseRepliesCannotBeParsedIsEjected) {
  servers_[1].service.unary = [](auto&, Response* response, auto*) {
    response->set_body("\xff is not UTF-8");
  };
  Stub stub = Open("flare", "+rr");
  int failures = 0;
  for (int i = 0; i != kCalls; ++i) {
    if (stub.Echo({}, &controller_)) continue;
    EXPECT_EQ(controller_.ErrorCode(), rpc::STATUS_PARSE_RESPONSE);
    ++failures;
  }
  EXPECT_GT(failures, 0);
  EXPECT_LT(failures, kCalls / 5);
  // The call's own metrics count them too.
  const std::string metrics = internal::MetricReport::OfProcess().ToText();
  EXPECT_TRUE(Has(metrics, "parse_response")) << metrics;
}

TEST_F(TwoServers, AKeyThatFailsOnBothEjectsNeither) {
  for (StreamServer& server : servers_) {
    server.service.unary = [](const Request& request, auto*, auto* controller) {
      if (request.body() == "0") controller->SetFailed("no such user");
    };
  }
  Stub stub = Open("flare", "+hash");
  for (int i = 0; i != kCalls; ++i) {
    const std::string key = std::to_string(i % 2 * i);
    controller_.SetBalancingKey(key);
    EXPECT_EQ(stub.Echo(Saying(key), &controller_).has_value(), key != "0");
  }
  for (const StreamServer& server : servers_) EXPECT_TRUE(WasNeverEjected(server.address));
}

TEST_F(TwoServers, OneThatFailsForEveryKeyIsEjected) {
  servers_[1].service.unary = [](auto&, auto*, auto* controller) { controller->SetFailed("sick"); };
  Stub stub = Open("flare", "+hash");
  int failures = 0;
  for (int i = 0; i != kCalls; ++i) {
    controller_.SetBalancingKey(std::to_string(i));
    failures += !stub.Echo({}, &controller_);
  }
  EXPECT_LT(failures, kCalls / 5);
}

// A listener whose backlog is full drops SYNs, as a host that is switched off does.
TEST_F(TwoServers, NoCallIsLostToTheProbeOfAHostThatIsDown) {
  const internal::UniqueFd host(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0));
  const Endpoint any = EndpointFromIpv4("127.0.0.1", 0);
  ASSERT_EQ(bind(host.get(), any.Get(), any.Length()), 0);
  sockaddr_in bound{};
  socklen_t length = sizeof bound;
  ASSERT_EQ(getsockname(host.get(), reinterpret_cast<sockaddr*>(&bound), &length), 0);
  const Endpoint down = EndpointFromIpv4("127.0.0.1", ntohs(bound.sin_port));
  ASSERT_TRUE(channel_.Open(servers_[0].Start() + "," + down.ToString(), {.override_nslb = "+rr"}));
  controller_.SetTimeout(4s);  // Less than a connect may take.
  while (WasNeverEjected(down)) ASSERT_TRUE(Stub(&channel_).Echo({}, &controller_));

  ASSERT_EQ(listen(host.get(), 0), 0);
  const RawPeer filler = RawPeer::ConnectTo(down);
  do {
    ASSERT_TRUE(Stub(&channel_).Echo({}, &controller_)) << controller_.ErrorText();
  } while (controller_.GetTimestampReceived() - controller_.GetTimestampSent() < 400ms);
}

class ScriptedServer : public ::testing::Test {
 protected:
  void Open(const std::string& scheme, const RpcChannel::Options& options = {}) {
    ASSERT_TRUE(channel_.Open(scheme + "://" + listener_.address().ToString(), options));
  }
  int CodeOfCall(std::chrono::milliseconds timeout) {
    RpcClientController controller;
    controller.SetTimeout(timeout);
    (void)Probe_SyncStub(&channel_).First({}, &controller);
    return controller.ErrorCode();
  }

  Runtime runtime_{WithWorkers(2, 2)};
  RawListener listener_;
  RpcChannel channel_;
};

TEST_F(ScriptedServer, AConnectionThatStaysSilentWhileCallsTimeOutIsLeft) {
  Open("flare");
  EXPECT_EQ(CodeOfCall(300ms), rpc::STATUS_TIMEOUT);
  RawPeer deaf = listener_.Accept();
  EXPECT_EQ(CodeOfCall(800ms), rpc::STATUS_TIMEOUT);
  EXPECT_TRUE(Has(ReadFrame(deaf), "Probe.First"));
  EXPECT_TRUE(Has(ReadFrame(deaf), "Probe.First"));  // The first timeout was too short to tell.
  EXPECT_TRUE(deaf.Ends());
}

// The test's patience is shorter than the default.
TEST_F(ScriptedServer, IdleConnectionsCloseWhenTheChannelSays) {
  for (const char* scheme : {"flare", "baidu-std", "grpc"}) {
    Open(scheme, {.idle_timeout = 20ms});
    EXPECT_EQ(CodeOfCall(100ms), rpc::STATUS_TIMEOUT);
    const RawPeer peer = listener_.Accept();
    std::array<char, 256> bytes;
    ssize_t got = 0;
    while ((got = read(peer.fd(), bytes.data(), bytes.size())) > 0) {
    }
    EXPECT_EQ(got, 0) << scheme;
  }
}

TEST_F(ScriptedServer, OnlyAMarkedStreamIsSentAgainAfterAnIdleClose) {
  const std::string empty_stream =
      "HTTP/1.1 200 OK\r\nRpc-Framing: length\r\nContent-Length: 6\r\n\r\n" +
      FromHex("010000000130");
  for (const bool marked : {false, true}) {
    Open("http+pb");
    auto second = fiber::Async([&] {
      const auto call = [&] {
        Feed_SyncStub stub(&channel_);
        auto reader = marked ? stub.Watch({}) : stub.Drain({});
        EXPECT_FALSE(reader.Read());
        return reader.status();
      };
      EXPECT_EQ(call().message(), "");
      return call().code();
    });
    HttpPeer idle(listener_.Accept());
    idle.Read();
    idle.Send(empty_stream).Read();
    idle.CloseForWriting();
    if (marked) {
      HttpPeer fresh(listener_.Accept());
      fresh.Read();
      fresh.Send(empty_stream);
    }
    EXPECT_EQ(fiber::BlockingGet(&second), marked ? rpc::STATUS_SUCCESS : rpc::STATUS_IO_ERROR);
  }
}

// An overloaded server behind a proxy answers so.
TEST_F(ScriptedServer, RefusalsOverHttpDoNotTakeAConnectionEach) {
  Open("http+pb");
  auto codes = fiber::Async([&] {
    for (int i = 0; i != 2; ++i) EXPECT_EQ(CodeOfCall(kPatience), rpc::STATUS_OVERLOADED);
  });
  HttpPeer proxy(listener_.Accept());
  for (int i = 0; i != 2; ++i) {
    EXPECT_NE(proxy.Read().start_line, "");
    proxy.Send(
        fmt::format("HTTP/1.1 503 No\r\nRpc-Error-Code: {}\r\nRpc-Never-Started: "
                    "1\r\nContent-Length: 0\r\n\r\n",
                    static_cast<int>(rpc::STATUS_OVERLOADED)));
  }
  fiber::BlockingGet(&codes);
}

}  // namespace
}  // namespace flare::test
