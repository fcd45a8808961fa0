// The client's side of HTTP/1.1, against a scripted peer and against our own server.
#include <fmt/format.h>
#include <gtest/gtest.h>

#include <chrono>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "echo.flare.pb.h"
#include "flare/fiber/async.h"
#include "flare/fiber/fiber.h"
#include "flare/fiber/future.h"
#include "flare/rpc/internal/client/plain_http.h"
#include "flare/rpc/rpc_channel.h"
#include "tests/rpc/fixture.h"
#include "tests/rpc/http_peer.h"
#include "tests/rpc/store.flare.pb.h"

namespace flare::test {
namespace {

namespace echo = example::protobuf_echo;

std::string Ok(std::string_view body, std::string_view fields = "") {
  return fmt::format("HTTP/1.1 200 OK\r\n{}Content-Length: {}\r\n\r\n{}", fields, body.size(),
                     body);
}

// A reply of http+pb-text://.
std::string Says(std::string_view body, std::string_view fields = "") {
  return Ok(fmt::format("body: '{}'", body),
            fmt::format("Content-Type: text/x-protobuf\r\n{}", fields));
}

std::string Frame(char kind, std::string_view bytes) {
  return std::string{kind, 0, 0, 0, static_cast<char>(bytes.size())} + std::string(bytes);
}

std::string Chunk(std::string_view bytes) {
  return fmt::format("{:x}\r\n{}\r\n", bytes.size(), bytes);
}

constexpr std::string_view kProof = "Connection: rpc-multiplex\r\n";
constexpr std::string_view kFramedHead =
    "HTTP/1.1 200 OK\r\nRpc-Framing: length\r\nTransfer-Encoding: chunked\r\n\r\n";
constexpr size_t kOverTheLimit = (size_t{64} << 20) + 1;

class HttpClient : public ::testing::Test {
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

  // Yields the messages, each followed by a comma, and then the status.
  auto StartStream() {
    return fiber::Async([this] {
      auto reader = Probe_SyncStub(&channel_).Streams({});
      std::string outcome;
      while (const auto note = reader.Read()) outcome += note->text() + ",";
      return outcome + (reader.status().ok() ? "ok" : reader.status().ToString());
    });
  }

  // A connection that has carried one call, which was answered with `fields`.
  HttpPeer AcceptAndAnswer(std::string_view fields) {
    auto call = StartEcho("a");
    HttpPeer peer = Accept();
    peer.Read();
    peer.Send(Says("first", fields));
    EXPECT_EQ(Finish(std::move(call)), "first");
    return peer;
  }

  RpcChannel* channel() { return &channel_; }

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
                                   {"connection", "rpc-multiplex"},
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

TEST_F(HttpClient, MatchesRepliesByTheirSequenceNumbersOnceItHasProof) {
  Open("http+pb-text");
  HttpPeer peer = AcceptAndAnswer(kProof);
  auto first = StartEcho("a");
  EXPECT_EQ(peer.Read().body, "body: \"a\"\n");
  auto second = StartEcho("b");
  EXPECT_EQ(peer.Read().header("rpc-seqno"), "3");
  peer.Send(Says("stray", "Rpc-SeqNo: 9\r\n") + Says("two", "Rpc-SeqNo: 3\r\n"));
  EXPECT_EQ(Finish(std::move(second)), "two");
  peer.Send(Says("one", "Rpc-SeqNo: 2\r\nRpc-Error-Code: 0\r\n"));
  EXPECT_EQ(Finish(std::move(first)), "one");
}

TEST_F(HttpClient, TakesNothingThatAProxyPassesOnForProof) {
  Open("http+pb-text");
  HttpPeer peer = AcceptAndAnswer("Rpc-SeqNo: 1\r\nconnection: rpc-multiplex\r\n");
  auto first = StartEcho("a");
  peer.Read();
  AcceptAndAnswer("");
  peer.Send(Says("one"));
  EXPECT_EQ(Finish(std::move(first)), "one");
}

TEST_F(HttpClient, TakesNoWebPageForAReply) {
  Open("http+pb");
  auto call = StartEcho("a");
  HttpPeer peer = Accept();
  peer.Read();
  peer.Send(Ok("", "Content-Type: text/html\r\n"));
  EXPECT_TRUE(Finish(std::move(call)).starts_with("error 102:"));
}

TEST_F(HttpClient, PassesOnTheFieldsThatAreMetadata) {
  Open("http+pb-text");
  RpcClientController controller;
  controller.SetTimeout(kPatience);
  auto call =
      fiber::Async([&] { return echo::EchoService_SyncStub(channel()).Echo({}, &controller); });
  HttpPeer peer = Accept();
  peer.Read();
  peer.Send(Says("a", "Date: today\r\nX-Shard: 7\r\nRpc-Other: 1\r\nKeep-Alive: max=9\r\n"));
  EXPECT_EQ(Finish(std::move(call)), "a");
  std::string seen;
  for (const auto& [name, value] : controller.GetResponseMetadata())
    seen += fmt::format("{}={};", name, value);
  EXPECT_EQ(seen, "X-Shard=7;");
}

TEST_F(HttpClient, FailsOnlyTheCallWhoseReplyIsOverTheLimit) {
  Open("http+pb-text");
  HttpPeer peer = AcceptAndAnswer(kProof);
  auto large = StartEcho("a");
  peer.Read();
  auto small = StartEcho("b");
  peer.Read();
  peer.Send(
      fmt::format("HTTP/1.1 200 OK\r\nRpc-SeqNo: 2\r\nContent-Length: {}\r\n\r\n", kOverTheLimit));
  EXPECT_TRUE(Finish(std::move(large)).starts_with("error 308:"));
  AcceptAndAnswer("");  // New calls do not wait for the rest of it.
  peer.Send(std::string(kOverTheLimit, 'x')).Send(Says("two", "Rpc-SeqNo: 3\r\n"));
  EXPECT_EQ(Finish(std::move(small)), "two");
  EXPECT_TRUE(peer.Ends());
}

TEST_F(HttpClient, AppliesTheLimitToTheBodyThatComes) {
  Open("http");
  const std::string announced =
      fmt::format("HTTP/1.1 200 OK\r\nContent-Length: {}\r\n\r\n", kOverTheLimit);
  HttpRequest request;
  request.set_method(HttpMethod::Head);
  auto head = StartHttp(request);
  HttpPeer peer = Accept();
  peer.Read();
  peer.Send(announced);
  EXPECT_EQ(Finish(std::move(head)), "");

  for (const std::string& reply :
       {announced, "HTTP/1.0 200 OK\r\n\r\n" + std::string(kOverTheLimit, 'x')}) {
    auto get = StartHttp();
    if (reply != announced) peer = Accept();
    peer.Read();
    peer.Send(reply);
    EXPECT_TRUE(Finish(std::move(get)).starts_with("error 308:"));
  }
}

TEST_F(HttpClient, FindsTheFramesOfAStreamWhereverItsChunksEnd) {
  Open("http+pb");
  const std::string frames =
      Frame(0, "\n\1a") + Frame(0, "") + Frame(0, "\n\1b") + Frame(1, "1234 two\nlines");
  std::optional<HttpPeer> peer;
  for (const size_t step : {size_t{1}, size_t{7}, frames.size()}) {
    auto stream = StartStream();
    if (!peer) peer = Accept();
    EXPECT_EQ(peer->Read().header("rpc-framing"), "length");
    peer->Send(kFramedHead);
    for (size_t at = 0; at < frames.size(); at += step) peer->Send(Chunk(frames.substr(at, step)));
    peer->Send(Chunk(""));
    EXPECT_EQ(fiber::BlockingGet(&stream), "a,,b,error 1234: two\nlines");
  }
}

TEST_F(HttpClient, LetsOnlyItsEndFrameCompleteAStream) {
  const std::string message = Chunk(Frame(0, "\n\1a"));
  const std::pair<std::string, std::string> endings[] = {
      {Chunk(Frame(1, "0 ")), "a,ok"},
      {"", "a,error 104:"},
      {"0\r\nRpc-Error-Code: success\r\n\r\n", "a,error 104:"},
      {Chunk(Frame(1, "fine")) + Chunk(""), "a,error 102:"},
      {Chunk(Frame(1, "0 ") + "x"), "a,error 102:"},
      {Chunk(Frame(3, "")), "a,error 102:"},
      {Chunk(std::string("\0\4\0\0\1", 5)), "a,error 308:"},
  };
  for (const auto& [ending, expected] : endings) {
    Open("http+pb");
    auto stream = StartStream();
    HttpPeer peer = Accept();
    peer.Read();
    peer.Send(fmt::format("{}{}{}", kFramedHead, message, ending)).CloseForWriting();
    EXPECT_EQ(fiber::BlockingGet(&stream).substr(0, expected.size()), expected);
  }
}

TEST_F(HttpClient, SendsOnlyAnIdempotentRequestAgainAfterAnIdleClose) {
  for (const HttpMethod method : {HttpMethod::Get, HttpMethod::Put, HttpMethod::Post}) {
    Open("http");
    // Two idle connections. The older one is not worth a try.
    auto first = StartHttp();
    HttpPeer older = Accept();
    auto second = StartHttp();
    HttpPeer newer = Accept();
    older.Read();
    older.Send(Ok("a"));
    EXPECT_EQ(Finish(std::move(first)), "a");
    newer.Read();
    newer.Send(Ok("b"));
    EXPECT_EQ(Finish(std::move(second)), "b");

    HttpRequest request;
    request.set_method(method);
    auto call = StartHttp(request);
    newer.Read();
    newer.CloseForWriting();
    if (method == HttpMethod::Post) {
      EXPECT_TRUE(Finish(std::move(call)).starts_with("error 104:"));
      continue;
    }
    HttpPeer fresh = Accept();
    fresh.Read();
    fresh.Send(Ok("again"));
    EXPECT_EQ(Finish(std::move(call)), "again");
  }
}

TEST_F(HttpClient, SendsAnIdempotentMethodAgainAfterAnIdleCloseWithoutARetry) {
  Open("http+pb-text");
  HttpPeer idle = AcceptAndAnswer("");
  auto call = fiber::Async([this] {
    RpcClientController controller;
    controller.SetTimeout(kPatience);
    controller.SetMaxRetries(0);
    const auto note = Store_SyncStub(channel()).Get({}, &controller);
    return note ? note->text() : note.error().ToString();
  });
  idle.Read();
  idle.CloseForWriting();
  HttpPeer fresh = Accept();
  fresh.Read();
  fresh.Send(Ok("text: 'again'", "Content-Type: text/x-protobuf\r\n"));
  EXPECT_EQ(fiber::BlockingGet(&call), "again");
}

TEST_F(HttpClient, SendsAStreamedGetAgainAfterAnIdleClose) {
  const auto channel =
      std::make_shared<internal::Channel>("http://" + host(), RpcChannel::Options());
  const auto get = [&] {
    internal::HttpResponseReader reader(channel, "HTTP", {}, nullptr);
    std::string body;
    for (NoncontiguousBuffer piece;
         reader.ReadBody(&piece) == internal::Stream::Arrival::kMessage;) {
      body += FlattenSlow(piece);
    }
    return body;
  };
  auto both = fiber::Async([&] {
    const std::string first = get();
    return first + get();
  });
  HttpPeer idle = Accept();
  idle.Read();
  idle.Send(Ok("a")).Read();
  idle.CloseForWriting();
  HttpPeer fresh = Accept();
  fresh.Read();
  fresh.Send(Ok("b"));
  EXPECT_EQ(fiber::BlockingGet(&both), "ab");
}

TEST_F(HttpClient, TakesNoOtherCloseForAnIdleOne) {
  Open("http");
  auto on_a_new_one = StartHttp();
  Accept().Read();
  EXPECT_TRUE(Finish(std::move(on_a_new_one)).starts_with("error 104:"));

  auto first = StartHttp();
  HttpPeer peer = Accept();
  peer.Read();
  peer.Send(Ok("a"));
  EXPECT_EQ(Finish(std::move(first)), "a");
  auto half_answered = StartHttp();
  peer.Read();
  peer.Send("HTTP/1.1 2").CloseForWriting();
  EXPECT_TRUE(Finish(std::move(half_answered)).starts_with("error 104:"));
}

// The test's patience is shorter than the time that a client keeps other connections.
TEST_F(HttpClient, ClosesAnIdleConnectionBeforeItsServerDoes) {
  Open("http+pb-text");
  EXPECT_TRUE(AcceptAndAnswer("Keep-Alive: max=5, Timeout=0\r\n").Ends());
  // A longer time replaces the default for silent servers, and a shorter one replaces that.
  HttpPeer peer = AcceptAndAnswer(fmt::format("{}Keep-Alive: timeout=900\r\n", kProof));
  auto call = StartEcho("a");
  peer.Read();
  peer.Send(Says("b", "Rpc-SeqNo: 2\r\nKeep-Alive: timeout=1\r\n"));
  EXPECT_EQ(Finish(std::move(call)), "b");
  EXPECT_TRUE(peer.Ends());
  EXPECT_TRUE(AcceptAndAnswer("").Ends());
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
        "HTTP/1.1 200 OK\r\nContent-Length: 1\r\nContent-Length: 2\r\n\r\nab", "SSH-2.0\r\n"}) {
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
