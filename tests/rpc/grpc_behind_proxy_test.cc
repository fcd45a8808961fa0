// gRPC between our client and our servers, through a real nginx with grpc_pass.
#include <array>
#include <atomic>
#include <chrono>
#include <optional>
#include <string>
#include <vector>

#include "flare/fiber/fiber.h"
#include "flare/rpc/rpc_channel.h"
#include "tests/rpc/stream_fixture.h"
#include "tests/support/eventually.h"
#include "tests/support/nginx.h"

namespace flare::test {
namespace {

// Returns why one failed, or nothing.
std::string MakeEveryKindOfCall(Stub stub, const std::string& text) {
  RpcClientController controller;
  controller.SetTimeout(kPatience);
  const auto failure = [&](const char* kind) { return kind + (": " + controller.ErrorText()); };

  const auto echoed = stub.Echo(Saying(text), &controller);
  if (!echoed || echoed->body() != text) return failure("unary");

  auto download = stub.EchoStreamResponse(Saying("ab"), &controller);
  if (ReadAll(download) != Strings{"a", "b"} || controller.Failed()) return failure("download");

  auto [sum, upload] = stub.EchoStreamRequest(&controller);
  upload.Write(Saying(text));
  upload.WriteLast(Saying("b"));
  if (ReadAll(sum) != Strings{text + "b"} || controller.Failed()) return failure("upload");

  auto [reader, writer] = stub.EchoStreamBoth(&controller);
  writer.Write(Saying(text));
  const auto first = reader.Read();
  writer.Close();
  if (!ReadAll(reader).empty() || !first || controller.Failed()) return failure("both");
  return {};
}

class GrpcBehindNginx : public ::testing::Test {
 protected:
  static Server::Options NeverShedding() { return {.shed_after = {}}; }

 private:
  Runtime runtime_{WithWorkers(2)};
};

TEST_F(GrpcBehindNginx, EveryKindOfCallPasses) {
  StreamServer host(NeverShedding());
  host.Start();
  const Nginx nginx({.pass = Nginx::Pass::kGrpc, .servers = {host.address}});
  for (const size_t size : {1, 500'000}) {
    EXPECT_EQ(MakeEveryKindOfCall(Stub(nginx.Uri("grpc")), std::string(size, 'x')), "");
  }
}

TEST_F(GrpcBehindNginx, AFailureKeepsItsCodeAndACancellationReachesItsHandler) {
  Event cancelled;
  StreamServer host(NeverShedding());
  host.service.both = [&](Reader& reader, Writer& writer, auto*) {
    writer.Write(Saying<Response>("x"));
    ReadAll(reader);
    if (!reader.status().ok()) cancelled.Happen();
  };
  host.Start();
  const Nginx nginx({.pass = Nginx::Pass::kGrpc, .servers = {host.address}});
  Stub stub(nginx.Uri("grpc"));
  for (const char* script : {"!", "a!"}) {
    auto reader = stub.EchoStreamResponse(Saying(script), nullptr);
    ReadAll(reader);
    EXPECT_EQ(reader.status().code(), 12345) << reader.status().ToString();
  }
  {
    auto [reader, writer] = stub.EchoStreamBoth(nullptr);
    writer.Write(Saying("x"));
    EXPECT_TRUE(reader.Read());
  }
  EXPECT_TRUE(cancelled.Await());
}

// nginx limits a connection's streams, and sends GOAWAY after so many requests.
TEST_F(GrpcBehindNginx, ABurstRunsEachCallOnce) {
  std::atomic<int> runs = 0;
  StreamServer host(NeverShedding());
  host.service.unary = [&](auto&&...) { ++runs; };
  host.Start();
  const Nginx nginx({.pass = Nginx::Pass::kGrpc,
                     .servers = {host.address},
                     .directives = "http2_max_concurrent_streams 16; keepalive_requests 25;"});
  Stub stub(nginx.Uri("grpc"));
  std::vector<Fiber> callers(400);
  for (Fiber& caller : callers) {
    caller = Fiber([&] {
      RpcClientController controller;
      controller.SetTimeout(kPatience);
      controller.SetMaxRetries(0);
      EXPECT_TRUE(stub.Echo(Saying("x"), &controller)) << controller.ErrorText();
    });
  }
  for (Fiber& caller : callers) caller.join();
  EXPECT_EQ(runs, callers.size());
}

// With connections that nginx keeps, on which calls cross a server's GOAWAY. nginx sends no gRPC
// call twice, so each of those must be served.
TEST_F(GrpcBehindNginx, RollingRestartsLoseNoCall) {
  std::array<std::optional<StreamServer>, 2> hosts;
  std::vector<Endpoint> addresses;
  for (auto& host : hosts) {
    host.emplace(NeverShedding());
    addresses.push_back(host->server.ListenOn(EndpointFromIpv4(OwnLoopbackIp(), 0)));
    ASSERT_TRUE(host->server.Start());
  }
  // Or nginx would shun a server for ten seconds after it has been down.
  std::string upstream = "keepalive 16;";
  for (const Endpoint& one : addresses)
    upstream.insert(0, "server " + one.ToString() + " max_fails=0;");
  const Nginx nginx({.pass = Nginx::Pass::kGrpc, .upstream_directives = upstream});

  const Stub stub(nginx.Uri("grpc"));
  std::atomic<int> rounds = 0;
  std::atomic<bool> done = false;
  std::vector<Fiber> callers(8);
  for (Fiber& caller : callers) {
    caller = Fiber([&] {
      for (; !done; ++rounds) EXPECT_EQ(MakeEveryKindOfCall(stub, "x"), "");
    });
  }
  for (size_t restart = 0; restart != 6; ++restart) {
    EXPECT_TRUE(Eventually([&, enough = rounds + 30] { return rounds >= enough; }));
    auto& host = hosts[restart % 2];
    host->server.Stop();
    host->server.Join();
    host.emplace(NeverShedding());
    host->server.ListenOn(addresses[restart % 2]);
    EXPECT_TRUE(host->server.Start());
  }
  done = true;
  for (Fiber& caller : callers) caller.join();
}

}  // namespace
}  // namespace flare::test
