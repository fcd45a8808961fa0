// The client's side of HTTP/1.1, against a scripted peer and against our own server.
#include <fmt/format.h>
#include <gtest/gtest.h>

#include <chrono>
#include <string>
#include <vector>

#include "echo.flare.pb.h"
#include "flare/fiber/async.h"
#include "flare/fiber/fiber.h"
#include "flare/fiber/future.h"
#include "flare/rpc/rpc_channel.h"
#include "tests/rpc/fixture.h"
#include "tests/rpc/http_peer.h"

namespace flare::test {
namespace {

namespace echo = example::protobuf_echo;

std::string Ok(std::string_view body, std::string_view fields = "") {
  return fmt::format("HTTP/1.1 200 OK\r\n{}Content-Length: {}\r\n\r\n{}", fields, body.size(),
                     body);
}

class HttpClient : public testing::Test {
 protected:
  void Open(std::string_view scheme) {
    ASSERT_TRUE(channel_.Open(fmt::format("{}://{}", scheme, host())));
  }
  std::string host() const { return fmt::format("localhost:{}", listener_.address().Port()); }
  HttpPeer Accept() { return HttpPeer(listener_.Accept()); }

  // Each call has a fiber, while the test plays the server.
  auto StartEcho(const std::string& body) {
    return fiber::Async([this, body] {
      echo::EchoRequest request;
      request.set_body(body);
      RpcClientController controller;
      controller.SetTimeout(kPatience);
      return echo::EchoService_SyncStub(&channel_).Echo(request, &controller);
    });
  }
  auto StartHttp(const HttpRequest& request = {}, std::chrono::milliseconds timeout = kPatience) {
    return fiber::Async([this, request, timeout] {
      RpcClientController controller;
      controller.SetTimeout(timeout);
      return channel_.CallHttp(request, &controller);
    });
  }

  // The outcome as one string.
  template <class Response>
  static std::string Finish(Future<Expected<Response, Status>> call) {
    const auto response = fiber::BlockingGet(std::move(call));
    return response ? std::string(response->body()) : response.error().ToString();
  }

 private:
  Runtime runtime_{WithWorkers(2)};
  RawListener listener_;
  RpcChannel channel_;
};

// The replies are what Tencent's flare was seen to send.
TEST_F(HttpClient, UnderstandsCapturedReplies) {
  struct Exchange {
    std::string scheme, type, text, request, status, fields, reply, outcome;
  };
  const std::string failed = "500 Internal Server Error";
  const std::string boom = "Rpc-Error-Code: 12345\r\nRpc-Error-Reason: boom\r\n";
  const std::string unknown =
      "Method [example.protobuf_echo.RelayService.Relay] is not recognized.";
  const std::string binary = "application/x-protobuf";
  const std::string json = "application/json";
  const std::string json3 = "application/x-proto3-json";
  const std::string hello = R"({"body":"hello"})";
  const std::string fail = R"({"body":"fail"})";
  const std::vector<Exchange> exchanges = {
      {"http+pb", binary, "hello", "\n\x05hello", "200 OK", "", "\x12\x05hello", "hello"},
      {"http+pb", binary, "", "", "200 OK", "", "", ""},
      {"http+pb", binary, "fail", "\n\004fail", failed, boom, "", "error 12345: boom"},
      {"http+pb", binary, "hello", "\n\x05hello", "404 Not Found",
       "Rpc-Error-Code: 10\r\nRpc-Error-Reason: " + unknown + "\r\n", "", "error 10: " + unknown},
      {"http+json", json, "hello", hello, "200 OK", "", hello + "\n", "hello"},
      {"http+json", json, "", "{}", "200 OK", "", "{}\n", ""},
      {"http+json", json, "fail", fail, failed, boom, "", "error 12345: boom"},
      {"http+proto3-json", json3, "hello", hello, "200 OK", "", hello, "hello"},
      {"http+proto3-json", json3, "", "{}", "200 OK", "", "{}", ""},
      {"http+proto3-json", json3, "fail", fail, failed, boom, "", "error 12345: boom"},
  };
  for (const Exchange& exchange : exchanges) {
    SCOPED_TRACE(exchange.scheme + " " + exchange.text);
    Open(exchange.scheme);
    auto call = StartEcho(exchange.text);
    HttpPeer peer = Accept();
    const RawHttpMessage request = peer.Read();
    EXPECT_EQ(request.start_line, "POST /rpc/example.protobuf_echo.EchoService.Echo HTTP/1.1");
    EXPECT_EQ(request.headers, (std::map<std::string, std::string>{
                                   {"host", host()},
                                   {"accept-encoding", "gzip"},
                                   {"rpc-seqno", "1"},
                                   {"rpc-timeout", "30000"},
                                   {"content-type", exchange.type},
                                   {"content-length", std::to_string(exchange.request.size())}}));
    EXPECT_EQ(request.body, exchange.request);
    peer.Send(fmt::format(
        "HTTP/1.1 {}\r\nContent-Type: {}\r\nRpc-SeqNo: 1\r\n{}Content-Length: {}\r\n\r\n{}",
        exchange.status, exchange.type, exchange.fields, exchange.reply.size(), exchange.reply));
    EXPECT_EQ(Finish(std::move(call)), exchange.outcome);
  }
}

TEST_F(HttpClient, MatchesRepliesByTheirSequenceNumbers) {
  Open("http+pb-text");
  auto first = StartEcho("a");
  HttpPeer peer = Accept();
  EXPECT_EQ(peer.Read().body, "body: \"a\"\n");
  auto second = StartEcho("b");
  EXPECT_EQ(peer.Read().header("rpc-seqno"), "2");
  peer.Send(Ok("body: 'stray'", "Rpc-SeqNo: 9\r\n") + Ok("body: 'two'", "Rpc-SeqNo: 2\r\n"));
  EXPECT_EQ(Finish(std::move(second)), "two");
  peer.Send(Ok("body: 'one'", "Rpc-SeqNo: 1\r\nRpc-Error-Code: 0\r\n"));
  EXPECT_EQ(Finish(std::move(first)), "one");
}

TEST_F(HttpClient, QuotesAServerThatKnowsNoRpc) {
  Open("http+pb");
  auto call = StartEcho("a");
  HttpPeer peer = Accept();
  peer.Read();
  peer.Send("HTTP/1.1 502 Bad Gateway\r\nContent-Length: 11\r\n\r\nno upstream");
  const std::string outcome = Finish(std::move(call));
  EXPECT_TRUE(Has(outcome, "HTTP 502 Bad Gateway: no upstream")) << outcome;
}

TEST_F(HttpClient, RefusesTheWrongKindOfCallForItsScheme) {
  Open("http+pb");
  EXPECT_TRUE(Has(Finish(StartHttp()), "http://"));
  Open("http");
  EXPECT_TRUE(Has(Finish(StartEcho("a")), "http+pb://"));
}

TEST_F(HttpClient, ReusesOneConnectionForEveryKindOfResponse) {
  Open("http");
  HttpRequest request;
  request.set_method(HttpMethod::Post);
  request.set_uri("/items?a=b");
  request.headers().Append("X-A", "b");
  request.set_body("item");
  auto post = StartHttp(request);
  HttpPeer peer = Accept();
  const RawHttpMessage sent = peer.Read();
  EXPECT_EQ(sent.start_line, "POST /items?a=b HTTP/1.1");
  EXPECT_EQ(sent.header("host"), host());
  EXPECT_EQ(sent.header("x-a"), "b");
  EXPECT_EQ(sent.body, "item");
  peer.Send(
      "HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 404 Not Found\r\nX-B: c\r\n"
      "Transfer-Encoding: chunked\r\n\r\n1\r\nn\r\n1\r\no\r\n0\r\n\r\n");
  const auto response = fiber::BlockingGet(std::move(post));
  ASSERT_TRUE(response) << response.error().ToString();
  EXPECT_EQ(response->status(), HttpStatus::NotFound);
  EXPECT_EQ(response->headers().TryGet("x-b"), "c");
  EXPECT_EQ(response->body(), "no");

  request = {};
  request.set_method(HttpMethod::Head);
  auto head = StartHttp(request);
  EXPECT_EQ(peer.Read().start_line, "HEAD / HTTP/1.1");
  peer.Send("HTTP/1.1 200 OK\r\nContent-Length: 5\r\n\r\n");
  EXPECT_EQ(Finish(std::move(head)), "");

  auto get = StartHttp();
  peer.Read();
  peer.Send("HTTP/1.0 200 OK\r\n\r\nto the end").CloseForWriting();
  EXPECT_EQ(Finish(std::move(get)), "to the end");
}

TEST_F(HttpClient, GivesEachPlainCallAConnectionOfItsOwn) {
  Open("http");
  auto first = StartHttp();
  HttpPeer first_peer = Accept();
  first_peer.Read();
  auto second = StartHttp();
  HttpPeer second_peer = Accept();
  second_peer.Read();
  second_peer.Send(Ok("two"));
  EXPECT_EQ(Finish(std::move(second)), "two");
  first_peer.Send(Ok("one"));
  EXPECT_EQ(Finish(std::move(first)), "one");
}

TEST_F(HttpClient, ClosesAConnectionThatItCanNoLongerTrust) {
  Open("http");
  for (const std::string& reply : {Ok("a", "Connection: close\r\n"), Ok("a") + "HTTP/1.1 2"}) {
    auto call = StartHttp();
    HttpPeer peer = Accept();
    peer.Read();
    peer.Send(reply);
    EXPECT_EQ(Finish(std::move(call)), "a");
    EXPECT_TRUE(peer.Ends());
  }
}

TEST_F(HttpClient, ClosesAConnectionWhoseCallTimedOut) {
  Open("http");
  auto call = StartHttp({}, std::chrono::milliseconds(50));
  HttpPeer peer = Accept();
  EXPECT_TRUE(Finish(std::move(call)).starts_with("error 3:"));
  peer.Read();
  EXPECT_TRUE(peer.Ends());
}

TEST_F(HttpClient, FailsOnAResponseThatIsCutShortOrAmbiguous) {
  Open("http");
  for (const char* reply :
       {"HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\npart",
        "HTTP/1.1 200 OK\r\nContent-Length: 1\r\nContent-Length: 2\r\n\r\nab",
        "HTTP/1.1 200 OK\r\nContent-Length: 8589934592\r\n\r\n", "SSH-2.0\r\n"}) {
    auto call = StartHttp();
    HttpPeer peer = Accept();
    peer.Read();
    peer.Send(reply).CloseForWriting();
    EXPECT_TRUE(Finish(std::move(call)).starts_with("error 104:")) << reply;
  }
}

class HttpBothSides : public testing::TestWithParam<const char*> {
 protected:
  Runtime runtime_{WithWorkers(2)};
};

TEST_P(HttpBothSides, CarryManyCallsAtOnce) {
  Server::Options options;
  options.shed_after = {};  // A slow machine may well be overloaded by this.
  ProbeServer probe(options);
  probe.Start();
  std::vector<Fiber> callers;
  callers.reserve(16);
  for (int i = 0; i != 16; ++i) {
    callers.emplace_back([&, i] {
      for (const size_t size : {0, 1, 5000, 100'000}) {
        const std::string text = fmt::format("é{}{}", i, std::string(size, 'x'));
        const auto note = CallFirst(Probe_SyncStub(probe.Uri(GetParam())), text);
        EXPECT_TRUE(note && note->text() == text);
      }
    });
  }
  for (Fiber& caller : callers) caller.join();
}

TEST_P(HttpBothSides, CarryAFailureWhole) {
  const std::string reason = "two\nlines" + std::string(100'000, 'x');
  ProbeServer probe;
  probe.service.first = [&](const Note&, Note*, RpcServerController* controller) {
    controller->SetFailed(1234, reason);
  };
  probe.Start();
  const Status failure = CallFirst(Probe_SyncStub(probe.Uri(GetParam())), "a").error();
  EXPECT_EQ(failure.code(), 1234);
  EXPECT_TRUE(failure.message() == reason);
}

TEST_P(HttpBothSides, SayThatARequestIsTooLarge) {
  Server::Options options;
  options.maximum_packet_size = 1000;
  ProbeServer probe(options);
  probe.Start();
  const Status failure =
      CallFirst(Probe_SyncStub(probe.Uri(GetParam())), std::string(100'000, 'x')).error();
  EXPECT_TRUE(Has(failure.message(), "maximum_packet_size")) << failure.ToString();
  EXPECT_TRUE(CallFirst(Probe_SyncStub(probe.Uri(GetParam())), "a"));
}

TEST_P(HttpBothSides, NeverDropAnAttachmentSilently) {
  ProbeServer probe;
  probe.service.first = [](const Note&, Note*, RpcServerController* controller) {
    controller->SetResponseAttachment(CreateBufferSlow("a"));
  };
  probe.Start();
  EXPECT_EQ(CallFirst(Probe_SyncStub(probe.Uri(GetParam())), "a").error().code(),
            rpc::STATUS_NOT_SUPPORTED);
  RpcClientController controller;
  controller.SetRequestAttachment(CreateBufferSlow("a"));
  EXPECT_EQ(Probe_SyncStub(probe.Uri(GetParam())).Second({}, &controller).error().code(),
            rpc::STATUS_NOT_SUPPORTED);
}

INSTANTIATE_TEST_SUITE_P(Schemes, HttpBothSides,
                         testing::Values("http+pb", "http+pb-text", "http+json",
                                         "http+proto3-json"));

}  // namespace
}  // namespace flare::test
