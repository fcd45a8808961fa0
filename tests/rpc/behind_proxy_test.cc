// Our client and our server over http+pb://, with a real nginx between them.
#include <gtest/gtest.h>

#include <mutex>
#include <optional>
#include <set>
#include <string>
#include <tuple>
#include <vector>

#include "flare/fiber/fiber.h"
#include "flare/rpc/rpc_channel.h"
#include "tests/rpc/http_peer.h"
#include "tests/rpc/stream_fixture.h"
#include "tests/support/nginx.h"

namespace flare::test {
namespace {

Server::Options Patient() {
  Server::Options options;
  options.shed_after = {};  // A slow machine may well be overloaded.
  return options;
}

Expected<Response, Status> Echo(Stub& stub, std::string body) {
  RpcClientController controller;
  controller.SetTimeout(kPatience);
  return stub.Echo(Saying(std::move(body)), &controller);
}

template <class Job>
void AtOnce(int count, Job job) {
  std::vector<Fiber> fibers;
  fibers.reserve(count);
  for (int i = 0; i != count; ++i) fibers.emplace_back([&job, i] { job(i); });
  for (Fiber& fiber : fibers) fiber.join();
}

// The parameter says whether nginx keeps its connections to the server.
class BehindNginx : public ::testing::TestWithParam<bool> {
 protected:
  static Nginx Before(const Endpoint& server, const std::string& directives = "") {
    if (!GetParam()) return Nginx({.servers = {server}, .directives = directives});
    return Nginx(
        {.servers = {server},
         .directives = directives + "proxy_http_version 1.1; proxy_set_header Connection '';",
         .upstream_directives = "keepalive 8;"});
  }

 private:
  Runtime runtime_{WithWorkers(2)};
};

INSTANTIATE_TEST_SUITE_P(KeepAlive, BehindNginx, ::testing::Bool());

TEST_P(BehindNginx, CallsRunAtOnce) {
  std::optional<fiber::Latch> all_here(50);
  StreamServer server(Patient());
  server.service.unary = [&](auto&, auto*, auto*) {
    all_here->count_down();
    EXPECT_TRUE(all_here->wait_for(kPatience));
  };
  server.Start();
  const Nginx nginx = Before(server.address);
  Stub stub(nginx.Uri("http+pb"));
  AtOnce(50, [&](int) { EXPECT_TRUE(Echo(stub, "")); });
  all_here.emplace(50);  // And again, now that there have been replies.
  AtOnce(50, [&](int) { EXPECT_TRUE(Echo(stub, "")); });
}

TEST_P(BehindNginx, NoCallIsLostAtItsLimitOfRequests) {
  StreamServer server(Patient());
  server.Start();
  const Nginx nginx = Before(server.address, "keepalive_requests 3;");
  Stub stub(nginx.Uri("http+pb"));
  AtOnce(8, [&](int caller) {
    for (int i = 0; i != 20; ++i) {
      const std::string text = std::to_string(100 * caller + i);
      const auto reply = Echo(stub, text);
      EXPECT_EQ(reply ? reply->body() : reply.error().ToString(), text);
    }
  });
}

TEST_P(BehindNginx, ItsErrorPageFailsOneCall) {
  StreamServer server(Patient());
  server.Start();
  const Nginx nginx = Before(server.address, "client_max_body_size 1k;");
  Stub stub(nginx.Uri("http+pb"));
  const Status failure = Echo(stub, std::string(2000, 'x')).error();
  EXPECT_EQ(failure.code(), rpc::STATUS_RESOURCE_EXHAUSTED);
  EXPECT_TRUE(Has(failure.message(), "HTTP 413")) << failure.ToString();
  EXPECT_TRUE(Echo(stub, "a"));
}

TEST_P(BehindNginx, StreamsKeepTheirMessagesAndTheirStatus) {
  StreamServer server(Patient());
  server.Start();
  const Nginx nginx = Before(server.address);
  for (const char* scheme : {"http+pb", "http+json"}) {
    Stub stub(nginx.Uri(scheme));
    for (const auto& [script, messages, code] :
         {std::tuple("a_b", Strings{"a", "", "b"}, 0), std::tuple("ab!", Strings{"a", "b"}, 12345),
          std::tuple("!", Strings{}, 12345), std::tuple(".", Strings{}, 0)}) {
      EXPECT_TRUE(Echo(stub, "a"));  // Which must not spoil a connection for streams.
      auto reader = stub.EchoStreamResponse(Saying(script));
      EXPECT_EQ(ReadAll(reader), messages);
      EXPECT_EQ(reader.status().code(), code) << reader.status().ToString();
    }
  }
}

TEST_P(BehindNginx, ResponseMetadataArrives) {
  StreamServer server(Patient());
  server.service.unary = [](auto&, auto*, RpcServerController* controller) {
    controller->SetResponseMetadata("x-shard", "7");
    controller->SetResponseTrailer("x-cost", "3");
  };
  server.Start();
  const Nginx nginx = Before(server.address);
  RpcClientController controller;
  controller.SetTimeout(kPatience);
  EXPECT_TRUE(Stub(nginx.Uri("http+pb")).Echo({}, &controller));
  EXPECT_EQ(controller.GetResponseMetadata().TryGet("x-shard"), "7");
  EXPECT_EQ(controller.GetResponseTrailers().TryGet("x-cost"), "3");
}

TEST_P(BehindNginx, AMessageArrivesBeforeItsStreamEnds) {
  Event read;
  StreamServer server(Patient());
  server.service.download = [&](auto&, Writer& writer, auto*) {
    writer.Write(Saying<Response>("a"));
    EXPECT_TRUE(read.Await());
    writer.Write(Saying<Response>(std::string(1 << 20, 'x')));
  };
  server.Start();
  const Nginx nginx = Before(server.address);
  auto reader = Stub(nginx.Uri("http+pb")).EchoStreamResponse({});
  EXPECT_TRUE(reader.Read());
  read.Happen();
  EXPECT_TRUE(ReadAll(reader) == Strings{std::string(1 << 20, 'x')});
  EXPECT_TRUE(reader.status().ok()) << reader.status().ToString();
}

TEST(WithoutAProxy, CallsOverHttpShareAConnection) {
  const Runtime runtime(WithWorkers(2));
  constexpr int kCalls = 200;
  std::optional<fiber::Latch> all_here;
  std::mutex mutex;
  std::set<std::string> peers;
  StreamServer server(Patient());
  server.service.unary = [&](auto&, auto*, RpcServerController* controller) {
    all_here->count_down();
    EXPECT_TRUE(all_here->wait_for(kPatience));
    const std::lock_guard lock(mutex);
    peers.insert(controller->GetRemotePeer().ToString());
  };
  Stub stub(server.Start("http+pb"));
  // At first some have one each, but the rest need not wait for those to be answered.
  for (const size_t connections : {33, 1}) {
    all_here.emplace(kCalls);
    peers.clear();
    AtOnce(kCalls, [&](int) { EXPECT_TRUE(Echo(stub, "")); });
    EXPECT_EQ(peers.size(), connections);
  }
}

}  // namespace
}  // namespace flare::test
