// The server's side of HTTP, seen through a socket. HttpExchange is what both versions promise, and
// HttpServer what only HTTP/1 has.
#include <fmt/format.h>
#include <gtest/gtest.h>

#include <atomic>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <map>
#include <memory>
#include <stdexcept>
#include <string>
#include <thread>
#include <vector>

#include "echo.flare.pb.h"
#include "flare/fiber/latch.h"
#include "flare/rpc/http_filter.h"
#include "flare/rpc/http_handler.h"
#include "flare/rpc/server.h"
#include "tests/rpc/any_http_peer.h"
#include "tests/rpc/fixture.h"
#include "tests/rpc/http_peer.h"
#include "tests/rpc/stream_fixture.h"
#include "tests/support/eventually.h"

namespace flare::test {
namespace {

namespace echo = example::protobuf_echo;

constexpr size_t kMaxBodyBytes = 2 << 20;
constexpr std::string_view kEchoPath = "/rpc/example.protobuf_echo.EchoService.Echo";

std::string Get(std::string_view target, std::string_view fields = "") {
  return fmt::format("GET {} HTTP/1.1\r\nHost: h\r\n{}\r\n", target, fields);
}

std::string Post(std::string_view target, std::string_view body, std::string_view fields = "") {
  return fmt::format("POST {} HTTP/1.1\r\nHost: h\r\n{}Content-Length: {}\r\n\r\n{}", target,
                     fields, body.size(), body);
}

std::string Json(std::string_view body) { return fmt::format(R"({{"body":"{}"}})", body); }

std::string Call(std::string_view body, std::string_view fields = "") {
  return Post(kEchoPath, Json(body), fmt::format("Content-Type: application/json\r\n{}", fields));
}

// Echoes, except that some bodies tell it to do something first.
class ScriptedEcho : public echo::SyncEchoService {
 public:
  explicit ScriptedEcho(fiber::Latch* gate) : gate_(gate) {}

  void Echo(const echo::EchoRequest& request, echo::EchoResponse* response,
            RpcServerController* controller) override {
    const std::string& body = request.body();
    if (body == "wait") gate_->wait();
    if (body == "open") gate_->count_down();
    if (body == "fail") controller->SetFailed(12345, "boom");
    if (body == "forge") controller->SetFailed("a\r\nSet-Cookie: b");
    if (body.starts_with("status ")) controller->SetFailed(std::stoi(body.substr(7)), "asked");
    response->set_body(body == "timeout" && controller->GetTimeout() ? "has one" : body);
  }

 private:
  fiber::Latch* const gate_;
};

// Guards /private, and knows an old name of /hi.
class Doorkeeper : public HttpFilter {
  Action OnFilter(HttpRequest* request, HttpResponse* response, HttpServerContext*) override {
    if (request->path() == "/old") request->set_uri("/hi");
    if (request->path() != "/private") return Action::KeepProcessing;
    response->set_status(HttpStatus::Forbidden);
    return Action::EarlyReturn;
  }
};

class HttpServer : public ::testing::Test {
 protected:
  HttpServer() : server_(Limits()) {
    server_.AddService(std::make_unique<ScriptedEcho>(&gate_));
    server_.AddService(&streams_);
    server_.AddHttpFilter(std::make_unique<Doorkeeper>());
    AddHandlers();
    address_ = server_.ListenOn(EndpointFromIpv4("127.0.0.1", 0));
    EXPECT_TRUE(server_.Start());
  }

  const Endpoint& address() const { return address_; }
  StreamService& streams() { return streams_; }
  uint16_t port() const { return address_.Port(); }
  HttpPeer Connect() const { return HttpPeer(RawPeer::ConnectTo(address_)); }
  RawHttpMessage Ask(std::string_view request) const { return Connect().Send(request).Read(); }

  // Sends a request that must be the last of its connection.
  RawHttpMessage AskLast(std::string_view request) const {
    HttpPeer peer = Connect();
    RawHttpMessage response = peer.Send(request).Read();
    EXPECT_EQ(response.header("connection"), "close") << request.substr(0, 100);
    EXPECT_TRUE(peer.Ends()) << request.substr(0, 100);
    return response;
  }

  int counted() const { return counted_; }
  void OpenGate() { gate_.count_down(); }

 private:
  static Server::Options Limits() {
    Server::Options options;
    options.maximum_packet_size = kMaxBodyBytes;
    return options;
  }

  void AddHandlers() {
    const auto on_get = [this](const char* path, auto handle) {
      server_.AddHttpHandler(path,
                             NewHttpGetHandler([handle](const HttpRequest&, HttpResponse* response,
                                                        HttpServerContext*) { handle(response); }));
    };
    on_get("/hi", [](HttpResponse* response) { response->set_body("hi"); });
    on_get("/items", [](HttpResponse* response) { response->set_body("[]"); });
    on_get("/sized",
           [](HttpResponse* response) { response->headers().Set("Content-Length", "5000"); });
    on_get("/throw", [](HttpResponse* response) {
      response->headers().Set("X-Half", "done");
      throw std::runtime_error("a secret");
    });
    on_get("/bye", [](HttpResponse* response) { response->headers().Set("Connection", "close"); });
    on_get("/interim", [](HttpResponse* response) { response->set_status(HttpStatus::Continue); });
    server_.AddHttpHandler(
        "/items", NewHttpPostHandler(
                      [](const HttpRequest& request, HttpResponse* response, HttpServerContext*) {
                        response->set_status(HttpStatus::Created);
                        response->set_body(request.noncontiguous_body());
                      }));
    server_.AddHttpHandler("/note", NewHttpPutHandler([this](const HttpRequest& request,
                                                             HttpResponse*, HttpServerContext*) {
                             gate_.wait();
                             note_ = request.body();
                           }));
    on_get("/note", [this](HttpResponse* response) { response->set_body(note_); });
    on_get("/count", [this](HttpResponse*) { ++counted_; });
    server_.AddHttpPrefixHandler(
        "/show", NewHttpGetHandler([](const HttpRequest& request, HttpResponse* response,
                                      HttpServerContext* context) {
          response->headers().Set("X-Host", request.headers().TryGet("host").value_or(""));
          response->headers().Set("X-Peer", context->remote_peer.ToString());
          response->headers().Set("X-Say", request.TryGetQueryParameter("say").value_or(""));
          response->set_body(request.uri());
        }));
  }

  Runtime runtime_{WithWorkers(2)};
  fiber::Latch gate_{1};
  std::string note_;
  std::atomic<int> counted_{0};
  StreamService streams_;
  Server server_;
  Endpoint address_;
};

class HttpExchange : public HttpServer, public ::testing::WithParamInterface<HttpVersion> {
 protected:
  AnyHttpPeer Connect() const { return AnyHttpPeer(address(), GetParam()); }
  RawHttpMessage Ask(std::string_view request) const { return Connect().Send(request).Read(); }

  // For a response that ends in trailers.
  RawHttpMessage AskAll(std::string_view request) const {
    AnyHttpPeer peer = Connect();
    RawHttpMessage response = peer.Send(request).Read();
    while (peer.ReadChunk(&response)) {
    }
    return response;
  }
};

INSTANTIATE_TEST_SUITE_P(, HttpExchange, ::testing::Values(HttpVersion::V_1_1, HttpVersion::V_2),
                         [](const auto& version) {
                           return version.param == HttpVersion::V_2 ? "Http2" : "Http1";
                         });

TEST_P(HttpExchange, RoutesByPathAndMethod) {
  AnyHttpPeer peer = Connect();
  const RawHttpMessage hi = peer.Send(Get("/hi?x=1")).Read();
  EXPECT_EQ(hi.start_line, "HTTP/1.1 200 OK");
  EXPECT_EQ(hi.body, "hi");
  EXPECT_TRUE(hi.header("date").ends_with(" GMT"));
  EXPECT_EQ(peer.Send(Get("/items")).Read().body, "[]");
  EXPECT_EQ(peer.Send(Post("/items", "x")).Read().status(), 201);
  EXPECT_EQ(peer.Send(Get("/hi/there")).Read().status(), 404);

  const RawHttpMessage shown = peer.Send(Get("/show/a?b")).Read();
  EXPECT_EQ(shown.body, "/show/a?b");
  EXPECT_TRUE(shown.header("x-peer").starts_with("127.0.0.1:"));
}

TEST_P(HttpExchange, SaysWhichMethodsAreAllowed) {
  AnyHttpPeer peer = Connect();
  RawHttpMessage response = peer.Send("DELETE /items HTTP/1.1\r\nHost: h\r\n\r\n").Read();
  EXPECT_EQ(response.status(), 405);
  EXPECT_EQ(response.header("allow"), "GET, HEAD, POST");
  response = peer.Send(Get(kEchoPath)).Read();
  EXPECT_EQ(response.status(), 405);
  EXPECT_EQ(response.header("allow"), "POST");
  EXPECT_EQ(response.header("rpc-error-code"), "101");
  response = peer.Send(Get("/a.B/C", "Content-Type: application/grpc\r\n")).Read();
  EXPECT_EQ(response.status(), 405);
  EXPECT_EQ(response.header("allow"), "POST");
  EXPECT_EQ(peer.Send("PROPFIND /hi HTTP/1.1\r\nHost: h\r\n\r\n").Read().status(), 501);
  EXPECT_EQ(peer.Send("OPTIONS * HTTP/1.1\r\nHost: h\r\n\r\n").Read().status(), 200);
}

TEST_P(HttpExchange, LetsFiltersRewriteAndRefuse) {
  EXPECT_EQ(Ask(Get("/old")).body, "hi");
  EXPECT_EQ(Ask(Get("/private")).status(), 403);
}

TEST_P(HttpExchange, AnswersAFaultyHandlerWithA500ForThatRequestAlone) {
  AnyHttpPeer peer = Connect();
  const RawHttpMessage thrown = peer.Send(Get("/throw") + Get("/interim") + Get("/hi")).Read();
  EXPECT_EQ(thrown.status(), 500);
  EXPECT_EQ(thrown.header("x-half"), "(absent)");
  EXPECT_FALSE(Has(thrown.body, "secret"));
  EXPECT_EQ(peer.Read().status(), 500);
  EXPECT_EQ(peer.Read().body, "hi");
}

TEST_P(HttpExchange, AnswersHeadWithALengthAndNoBody) {
  AnyHttpPeer peer = Connect();
  EXPECT_EQ(peer.Send("HEAD /hi HTTP/1.1\r\nHost: h\r\n\r\n").Read(false).header("content-length"),
            "2");
  EXPECT_EQ(peer.Send("HEAD /no HTTP/1.1\r\nHost: h\r\n\r\n").Read(false).status(), 404);
  EXPECT_EQ(peer.Send("HEAD /rpc/a.B HTTP/1.1\r\nHost: h\r\n\r\n").Read(false).status(), 405);
  EXPECT_EQ(peer.Send(Get("/hi")).Read().start_line, "HTTP/1.1 200 OK");
}

TEST_F(HttpServer, TakesAbsoluteTargets) {
  const RawHttpMessage shown = Ask(Get("HTTP://other:80/show?a"));
  EXPECT_EQ(shown.body, "/show?a");
  EXPECT_EQ(shown.header("x-host"), "other:80");
  EXPECT_EQ(Ask(Get("http://other?/hi")).status(), 404);
  EXPECT_EQ(Ask(Post(fmt::format("http://other{}?trace=1", kEchoPath), Json("a"),
                     "Content-Type: application/json\r\n"))
                .body,
            Json("a"));
}

TEST_F(HttpServer, KeepsAnHttp10ConnectionOnlyOnRequest) {
  HttpPeer peer = Connect();
  for (int i = 0; i != 2; ++i) {
    peer.Send("GET /hi HTTP/1.0\r\nConnection: Keep-Alive\r\n\r\n");
    EXPECT_EQ(peer.Read().header("connection"), "keep-alive");
  }
  EXPECT_EQ(AskLast("GET /hi HTTP/1.0\r\n\r\n").body, "hi");
}

TEST_F(HttpServer, ClosesWhenEitherSideAsks) {
  EXPECT_EQ(AskLast(Get("/hi", "Connection: close\r\n") + Get("/items")).body, "hi");
  EXPECT_EQ(AskLast(Call("a", "Connection: close\r\nRpc-SeqNo: 1\r\n")).body, Json("a"));
  EXPECT_EQ(AskLast(Get("/bye") + Get("/hi")).body, "");
}

TEST_F(HttpServer, RunsPipelinedRequestsAtOnceAndAnswersInOrder) {
  HttpPeer peer = Connect();
  peer.Send(Call("wait") + Get("/hi") + Get("/nowhere") + Call("open"));
  EXPECT_EQ(peer.Read().body, Json("wait"));
  EXPECT_EQ(peer.Read().body, "hi");
  EXPECT_EQ(peer.Read().status(), 404);
  EXPECT_EQ(peer.Read().body, Json("open"));
}

TEST_F(HttpServer, AnswersAPipelineLongerThanItsQueue) {
  constexpr int kRequests = 500;
  std::string requests = Call("wait");
  for (int i = 0; i != kRequests; ++i) requests += Get(fmt::format("/show/{}", i));
  HttpPeer peer = Connect();
  peer.Send(requests).CloseForWriting();
  EXPECT_EQ(Ask(Call("open")).status(), 200);
  EXPECT_EQ(peer.Read().body, Json("wait"));
  for (int i = 0; i != kRequests; ++i) ASSERT_EQ(peer.Read().body, fmt::format("/show/{}", i));
  EXPECT_TRUE(peer.Ends());
}

TEST_F(HttpServer, StartsOnlySoManyRequestsBehindASlowOne) {
  std::string requests = Call("wait");
  for (int i = 0; i != 200; ++i) requests += Get("/count");
  HttpPeer peer = Connect();
  peer.Send(requests);
  EXPECT_TRUE(Eventually([this] { return counted() >= 63; }));
  EXPECT_EQ(Ask(Get("/hi")).body, "hi");
  EXPECT_EQ(counted(), 63);
  OpenGate();
  for (int i = 0; i != 201; ++i) ASSERT_EQ(peer.Read().status(), 200);
}

TEST_F(HttpServer, LetsAPipelinedRequestSeeWhatAnEarlierOneChanged) {
  HttpPeer peer = Connect();
  peer.Send("PUT /note HTTP/1.1\r\nHost: h\r\nContent-Length: 3\r\n\r\nnew" + Get("/note"));
  EXPECT_EQ(Ask(Call("open")).status(), 200);
  EXPECT_EQ(peer.Read().status(), 200);
  EXPECT_EQ(peer.Read().body, "new");
}

TEST_F(HttpServer, LetsCallsWithASequenceNumberOvertake) {
  HttpPeer peer = Connect();
  peer.Send(Call("wait", "Rpc-SeqNo: 18446744073709551615\r\n") + Call("b", "rpc-seqno: 0\r\n"));
  EXPECT_EQ(peer.Read().header("rpc-seqno"), "0");
  OpenGate();
  EXPECT_EQ(peer.Read().header("rpc-seqno"), "18446744073709551615");
}

TEST_F(HttpServer, AnswersAClientThatHasClosedItsHalf) {
  HttpPeer peer = Connect();
  peer.Send(Call("wait") + Get("/hi")).CloseForWriting();
  EXPECT_EQ(Ask(Call("open")).status(), 200);
  EXPECT_EQ(peer.Read().body, Json("wait"));
  EXPECT_EQ(peer.Read().body, "hi");
  EXPECT_TRUE(peer.Ends());
}

TEST_F(HttpServer, SendsContinueInItsTurn) {
  const std::string request = Post("/items", "late", "Expect: 100-Continue\r\n");
  HttpPeer peer = Connect();
  peer.Send(Call("wait") + request.substr(0, request.size() - 4));
  EXPECT_EQ(Ask(Call("open")).status(), 200);
  EXPECT_EQ(peer.Read().body, Json("wait"));
  EXPECT_EQ(peer.Read().start_line, "HTTP/1.1 100 Continue");
  EXPECT_EQ(peer.Send("late").Read().body, "late");
  EXPECT_EQ(peer.Send(Get("/hi", "Expect: miracles\r\n")).Read().status(), 417);
}

// Calls with an id are answered at once, while their interim replies would wait for the first call.
TEST_F(HttpServer, KeepsNoMoreContinuesWaitingThanAPipelineIsLong) {
  constexpr int kCalls = 200;
  const std::string body = Json("late");
  const std::string call = Call("late", "Rpc-SeqNo: 1\r\nExpect: 100-continue\r\n");
  const std::string head = call.substr(0, call.size() - body.size());
  HttpPeer peer = Connect();
  peer.Send(Call("wait") + head);
  for (int i = 1; i < kCalls; ++i) ASSERT_EQ(peer.Send(body + head).Read().body, body);
  ASSERT_EQ(peer.Send(body).Read().body, body);

  OpenGate();
  EXPECT_EQ(peer.Send(Get("/hi")).Read().body, Json("wait"));
  int continues = 0;
  while (peer.Read().status() == 100) ++continues;
  EXPECT_GT(continues, 0);
  EXPECT_LE(continues, 64);
}

TEST_P(HttpExchange, ReadsChunkedBodies) {
  EXPECT_EQ(Ask("POST /items HTTP/1.1\r\nHost: h\r\ntransfer-encoding: Chunked\r\n\r\n"
                "2\r\nab\r\n1;x=y\r\nc\r\n0\r\nX-Sum: 1\r\n\r\n")
                .body,
            "abc");
}

TEST_F(HttpServer, RefusesAMalformedRequestAndCloses) {
  for (const std::string& request : {
           Post("/items", "0\r\n\r\n", "Transfer-Encoding: chunked\r\n") + Get("/hi"),
           Post("/items", "x", "Content-Length: 2\r\n"),
           Get("/hi", "Host: second\r\n"),
           Get("hi"),
           std::string("GET /hi HTTP/1.1\r\n\r\n"),
           std::string("GET /hi HTTP/1.1\nHost: h\n\n"),
           Call("a", "Rpc-SeqNo: one\r\n"),
       }) {
    EXPECT_EQ(AskLast(request).status(), 400) << request;
  }
}

TEST_F(HttpServer, AnswersWhatCameBeforeAMalformedRequest) {
  HttpPeer peer = Connect();
  peer.Send(Call("wait") + "GET /hi HTTP/1.1\r\nno colon\r\n\r\n");
  EXPECT_EQ(Ask(Call("open")).status(), 200);
  EXPECT_EQ(peer.Read().body, Json("wait"));
  EXPECT_EQ(peer.Read().status(), 400);
  EXPECT_TRUE(peer.Ends());
}

TEST_F(HttpServer, RefusalsReachAClientThatIsStillSending) {
  const std::string flood(8 * kMaxBodyBytes, 'x');  // More than the sockets can buffer.
  const RawHttpMessage too_large = AskLast(Post("/items", flood));
  EXPECT_EQ(too_large.status(), 413);
  EXPECT_TRUE(Has(too_large.body, "maximum_packet_size")) << too_large.body;
  EXPECT_EQ(AskLast(Get("/hi", "Cookie: " + flood + "\r\n")).status(), 431);
  EXPECT_EQ(Ask(Post("/items", flood.substr(0, kMaxBodyBytes))).body.size(), kMaxBodyBytes);
}

TEST_F(HttpServer, RefusesALargeBodyInsteadOfInvitingIt) {
  EXPECT_EQ(AskLast("POST /items HTTP/1.1\r\nHost: h\r\nExpect: 100-continue\r\n"
                    "Content-Length: 8589934592\r\n\r\n")
                .status(),
            413);
}

TEST_P(HttpExchange, NeverMakesAHeaderOfUsersText) {
  for (const std::string& request : {Get("/show?say=a%0D%0ASet-Cookie:%20b"), Call("forge")}) {
    const RawHttpMessage response = Ask(request);
    EXPECT_EQ(response.header("set-cookie"), "(absent)");
    EXPECT_TRUE(
        Has(response.header("x-say") + response.header("rpc-error-reason"), "a  Set-Cookie: b"));
  }
}

TEST_P(HttpExchange, AnswersInTheEncodingOfTheRequest) {
  const auto ask = [this](std::string_view type, std::string_view body) {
    return Ask(Post(kEchoPath, body, fmt::format("content-type: {}\r\n", type)));
  };
  EXPECT_EQ(ask("text/x-protobuf", "body: 'a'").body, "body: \"a\"\n");
  const RawHttpMessage json =
      ask("Application/JSON ; charset=UTF-8", "\xEF\xBB\xBF{\r\n\"body\": \"a\"\r\n}\r\n");
  EXPECT_EQ(json.body, Json("a"));
  EXPECT_EQ(json.header("content-type"), "application/json");

  const RawHttpMessage form = ask("application/x-www-form-urlencoded", Json("a"));
  EXPECT_EQ(form.status(), 415);
  EXPECT_TRUE(Has(form.body, "application/json")) << form.body;
  EXPECT_EQ(Ask(Call("a", "Content-Encoding: br\r\n")).status(), 415);

  const RawHttpMessage mismatch = ask("application/json", R"({"body": [1, {}]})");
  EXPECT_EQ(mismatch.status(), 400);
  EXPECT_EQ(mismatch.header("rpc-error-code"), "5");
  EXPECT_TRUE(Has(mismatch.body, "body")) << mismatch.body;
}

TEST_P(HttpExchange, GivesEachFailureItsHttpStatus) {
  AnyHttpPeer peer = Connect();
  for (const auto& [code, status] : std::map<int, int>{{3, 504},
                                                       {5, 400},
                                                       {9, 404},
                                                       {10, 404},
                                                       {11, 503},
                                                       {14, 503},
                                                       {99, 500},
                                                       {-1, 500},
                                                       {303, 400},
                                                       {305, 404},
                                                       {306, 409},
                                                       {307, 403},
                                                       {308, 429},
                                                       {313, 500},
                                                       {316, 401}}) {
    const RawHttpMessage response = peer.Send(Call(fmt::format("status {}", code))).Read();
    EXPECT_EQ(response.status(), status);
    EXPECT_EQ(response.header("rpc-error-code"), std::to_string(code));
    EXPECT_EQ(response.body, "asked\n");
  }
}

TEST_P(HttpExchange, CountsEachOfTheFrameworksCodesUnderItsName) {
  AnyHttpPeer peer = Connect();
  for (const auto& [code, name] : std::map<int, std::string>{
           {3, "timeout"}, {200, "cancelled"}, {305, "not_found"}, {316, "unauthenticated"}}) {
    peer.Send(Call(fmt::format("status {}", code))).Read();
    EXPECT_TRUE(Has(peer.Send(Get("/metrics")).Read().body, fmt::format("status=\"{}\"", name)))
        << name;
  }
}

TEST_P(HttpExchange, PassesTheTimeoutToTheHandler) {
  EXPECT_EQ(Ask(Call("timeout", "Rpc-Timeout: 60000\r\n")).body, Json("has one"));
  EXPECT_EQ(Ask(Call("timeout")).body, Json("timeout"));
  EXPECT_EQ(Ask(Call("timeout", "Rpc-Timeout: 2s\r\n")).status(), 400);
}

// The requests are what Tencent's flare was seen to send, and to be sent.
TEST_P(HttpExchange, AnswersCapturedRequests) {
  struct Exchange {
    std::string method, type, body;
    int status;
    std::string error_code, reply;
  };
  const std::string echo = "EchoService.Echo";
  const std::string binary = "application/x-protobuf";
  std::vector<Exchange> exchanges = {
      {echo, binary, "\n\x05hello", 200, "(absent)", "\x12\x05hello"},
      {echo, binary, "", 200, "(absent)", ""},
      {echo, binary, std::string("\n\x04") + "fail", 500, "12345", "boom"},
      {"RelayService.Relay", binary, "\n\x05hello", 404, "10", "RelayService.Relay"},
  };
  for (const std::string json : {"application/json", "application/x-proto3-json"}) {
    exchanges.push_back({echo, json, Json("hello"), 200, "(absent)", Json("hello")});
    exchanges.push_back({echo, json, "{}", 200, "(absent)", "{}"});
    exchanges.push_back({echo, json, Json("fail"), 500, "12345", "boom"});
    exchanges.push_back({"EchoService.Nope", json, "{}", 404, "10", "EchoService.Nope"});
    exchanges.push_back({echo, json, "{", 400, "5", "cannot parse the request"});
  }
  AnyHttpPeer peer = Connect();
  for (const Exchange& exchange : exchanges) {
    SCOPED_TRACE(exchange.type + " " + exchange.body);
    const bool is_binary = exchange.type == binary;
    peer.Send(fmt::format(
        "POST /rpc/example.protobuf_echo.{} HTTP/1.1\r\n{}\r\nContent-Type: {}\r\n"
        "Content-Length: {}\r\n\r\n{}",
        exchange.method, is_binary ? "Rpc-SeqNo: 1\r\nRpc-Timeout: 2000" : "Host: localhost",
        exchange.type, exchange.body.size(), exchange.body));
    const RawHttpMessage response = peer.Read();
    EXPECT_EQ(response.status(), exchange.status);
    EXPECT_EQ(response.header("rpc-seqno"), is_binary ? "1" : "(absent)");
    EXPECT_EQ(response.header("rpc-error-code"), exchange.error_code);
    if (exchange.status == 200) {
      EXPECT_EQ(response.header("content-type"), exchange.type);
      EXPECT_EQ(response.body, exchange.reply);
    } else {
      EXPECT_TRUE(Has(response.header("rpc-error-reason"), exchange.reply));
    }
  }
}

TEST_P(HttpExchange, InvitesABodyAndRefusesOtherExpectations) {
  const std::string request = Post("/items", "late", "Expect: 100-continue\r\n");
  AnyHttpPeer peer = Connect();
  EXPECT_EQ(peer.Send(request.substr(0, request.size() - 4)).Read().status(), 100);
  EXPECT_EQ(peer.Send("late").Read().body, "late");
  EXPECT_EQ(peer.Send(Get("/hi", "Expect: miracles\r\n")).Read().status(), 417);
}

TEST_P(HttpExchange, DoesNotInviteABodyThatIsTooLarge) {
  const std::string body(kMaxBodyBytes + 1, 'x');
  const std::string request = Post("/items", body, "Expect: 100-continue\r\n");
  EXPECT_EQ(Ask(request.substr(0, request.size() - body.size())).status(), 413);
}

TEST_P(HttpExchange, NeverRunsTheMessagesOfABinaryStreamTogether) {
  const RawHttpMessage response = Ask(Post("/rpc/flare.testing.EchoService.EchoStreamResponse", "",
                                           "Content-Type: application/x-protobuf\r\n"));
  EXPECT_EQ(response.status() == 200, GetParam() == HttpVersion::V_1_1);
}

TEST_F(HttpServer, RefusesAMalformedCallWithASequenceNumberOnlyInItsTurn) {
  HttpPeer peer = Connect();
  peer.Send(Call("wait") + "POST /rpc/a.B.C HTTP/1.1\r\nRpc-SeqNo: 1\r\n" +
            "Transfer-Encoding: chunked\r\n\r\nnot a size\r\n");
  EXPECT_EQ(Ask(Call("open")).status(), 200);
  EXPECT_EQ(peer.Read().body, Json("wait"));
  EXPECT_EQ(peer.Read().status(), 400);
}

TEST_F(HttpServer, ClosesAsItSaysAfterAStreamWhoseRequestGoesOn) {
  streams().upload = [](auto&&...) {};
  HttpPeer peer = Connect();
  peer.Send(
      "POST /flare.testing.EchoService/EchoStreamRequest HTTP/1.1\r\nConnection: close\r\n"
      "Content-Type: application/grpc\r\nTransfer-Encoding: chunked\r\n\r\n");
  RawHttpMessage response = peer.Read();
  while (peer.ReadChunk(&response)) {
  }
  EXPECT_TRUE(peer.Ends());
}

TEST_P(HttpExchange, RefusesInTheDialectOfTheRequest) {
  const RawHttpMessage call = Ask(Call("a", "Rpc-SeqNo: one\r\n"));
  EXPECT_EQ(call.status(), 400);
  EXPECT_EQ(call.header("rpc-error-code"), "102");
  const RawHttpMessage plain = Ask(Post("/items", "not gzip", "Content-Encoding: gzip\r\n"));
  EXPECT_EQ(plain.status(), 400);
  EXPECT_EQ(plain.header("rpc-error-code"), "(absent)");
  const RawHttpMessage grpc = Ask(Post("/a.B/C", "", "Content-Type: application/grpc\r\n"));
  EXPECT_EQ(grpc.status(), 200);
  EXPECT_EQ(grpc.header("grpc-status"), "12");
}

TEST_P(HttpExchange, StartsACallsTimeWhenItsBodyHasArrived) {
  const std::string request = Call("a", "Rpc-Timeout: 400\r\nExpect: 100-continue\r\n");
  const size_t head_bytes = request.size() - Json("a").size();
  AnyHttpPeer peer = Connect();
  ASSERT_EQ(peer.Send(request.substr(0, head_bytes)).Read().status(), 100);
  std::this_thread::sleep_for(std::chrono::milliseconds(450));  // Only so that time passes.
  EXPECT_EQ(peer.Send(Json("a")).Read().body, Json("a"));
}

std::string JsonCall(std::string_view method, std::string_view body) {
  return Post(fmt::format("/rpc/flare.testing.EchoService.{}", method), Json(body),
              "Content-Type: application/json\r\n");
}

TEST_P(HttpExchange, StreamsRepliesWithTheStatusInTrailers) {
  RawHttpMessage response = AskAll(JsonCall("EchoStreamResponse", "ab"));
  EXPECT_EQ(response.status(), 200);
  EXPECT_EQ(response.body, Json("a") + "\n" + Json("b") + "\n");
  EXPECT_EQ(response.trailers["rpc-error-code"], "success");

  response = Ask(JsonCall("EchoStreamResponse", "!"));
  EXPECT_EQ(response.status(), 500);
  EXPECT_EQ(response.header("rpc-error-code"), "12345");
  EXPECT_EQ(response.header("rpc-error-reason"), "boom");

  EXPECT_EQ(Ask(JsonCall("EchoStreamRequest", "a")).header("rpc-error-code"), "101");
}

TEST_P(HttpExchange, FramesAStreamOnRequest) {
  const auto frame = [](char kind, const std::string& bytes) {
    return kind + h2::BigEndian(bytes.size(), 4) + bytes;
  };
  const auto ask = [&](const char* script) {
    return AskAll(Post("/rpc/flare.testing.EchoService.EchoStreamResponse",
                       Saying(script).SerializeAsString(),
                       "Content-Type: application/x-protobuf\r\nRpc-Framing: length\r\n"));
  };
  const std::string a = frame(0, Saying<Response>("a").SerializeAsString());
  const RawHttpMessage response = ask("a_$a");
  EXPECT_EQ(response.header("rpc-framing"), "length");
  EXPECT_EQ(response.body, a + frame(0, "") + a + frame(1, "0 "));
  EXPECT_EQ(ask("a!").body, a + frame(1, "12345 boom"));
}

TEST_F(HttpServer, EndsAFramedStreamOfHttp10ByClosing) {
  RawPeer peer = RawPeer::ConnectTo(address());
  peer.Send(
      "POST /rpc/flare.testing.EchoService.EchoStreamResponse HTTP/1.0\r\nRpc-Framing: length\r\n"
      "Connection: keep-alive\r\nContent-Type: application/x-protobuf\r\n\r\n");
  const std::string all = peer.Read(1000);
  EXPECT_TRUE(all.ends_with("Connection: close\r\n\r\n\x01" + h2::BigEndian(2, 4) + "0 ")) << all;
}

TEST_P(HttpExchange, AStreamThatFailsLaterDoesNotLookCompleteToCurl) {
  const auto curl = [&](std::string_view script) {
    const std::string command = fmt::format(
        "curl -q -sf --noproxy '*' {} -H 'Content-Type: application/json' -d '{}' "
        "http://{}/rpc/flare.testing.EchoService.EchoStreamResponse >/dev/null",
        GetParam() == HttpVersion::V_2 ? "--http2-prior-knowledge" : "", Json(script),
        address().ToString());
    return std::system(command.c_str());  // NOLINT(cert-env33-c,concurrency-mt-unsafe)
  };
  EXPECT_EQ(curl("ab"), 0);
  EXPECT_NE(curl("ab!"), 0);
  EXPECT_NE(curl("!"), 0);
}

TEST_P(HttpExchange, DeliversTheMessagesBeforeAStreamsFailure) {
  AnyHttpPeer peer = Connect();
  RawHttpMessage response = peer.Send(JsonCall("EchoStreamResponse", "ab!")).Read();
  while (!Has(response.body, Json("b")) && peer.ReadChunk(&response)) {
  }
  EXPECT_EQ(response.body, Json("a") + "\n" + Json("b") + "\n");
}

TEST_P(HttpExchange, CarriesResponseMetadata) {
  const auto set = [](const Request& request, auto&&, RpcServerController* controller) {
    controller->SetResponseMetadata("before", "1");
    controller->SetResponseTrailer("after", "2");
    if (request.body() == "!") controller->SetFailed("no");
  };
  streams().unary = set;
  streams().download = set;
  for (const RawHttpMessage& response : {Ask(JsonCall("Echo", "")), Ask(JsonCall("Echo", "!")),
                                         Ask(JsonCall("EchoStreamResponse", "!"))}) {
    EXPECT_EQ(response.header("before"), "1");
    EXPECT_EQ(response.header("rpc-trailer-after"), "2");
  }
  RawHttpMessage stream = AskAll(JsonCall("EchoStreamResponse", ""));
  EXPECT_EQ(stream.header("before"), "1");
  EXPECT_EQ(stream.trailers["after"], "2");
}

TEST_F(HttpServer, SaysThatItMultiplexesOnlyWhenAsked) {
  HttpPeer peer = Connect();
  const std::string ask = "Connection: rpc-multiplex\r\n";
  for (const std::string& request : {Call("a", ask), "OPTIONS /rpc/ HTTP/1.1\r\n" + ask + "\r\n"}) {
    const RawHttpMessage response = peer.Send(request).Read();
    EXPECT_EQ(response.header("connection"), "rpc-multiplex");
    EXPECT_EQ(response.header("keep-alive"), "timeout=900");
  }
  EXPECT_EQ(peer.Send(Call("a")).Read().header("connection"), "(absent)");
}

TEST_F(HttpServer, DoesNotHoldTencentsStreamsToTheirUnaryTimeout) {
  streams().download = [](auto&, Writer& writer, RpcServerController* controller) {
    writer.Write(Saying<Response>(controller->GetTimeout() ? "timed" : "free"));
  };
  for (const auto& [host, outcome] : {std::pair("", "free"), {"Host: h\r\n", "timed"}}) {
    HttpPeer peer = Connect();
    peer.Send(fmt::format(
        "POST /rpc/flare.testing.EchoService.EchoStreamResponse HTTP/1.1\r\n{}Rpc-SeqNo: 1\r\n"
        "Rpc-Timeout: 600000\r\nContent-Type: application/x-protobuf\r\n\r\n",
        host));
    RawHttpMessage response = peer.Read();
    peer.ReadChunk(&response);
    EXPECT_TRUE(Has(response.body, outcome));
  }
}

TEST_P(HttpExchange, KeepsTheLengthThatAHandlerStatesOnlyForHead) {
  EXPECT_EQ(Connect()
                .Send("HEAD /sized HTTP/1.1\r\nHost: h\r\n\r\n")
                .Read(false)
                .header("content-length"),
            "5000");
  EXPECT_EQ(Ask(Get("/sized")).header("content-length"), "0");
}

TEST_P(HttpExchange, StopsAStreamThatItsClientGivesUp) {
  streams().download = [this](auto&&, Writer& writer, auto*) {
    while (writer.Write(Saying<Response>(std::string(1000, 'x')))) {
    }
    OpenGate();
  };
  EXPECT_EQ(Ask(JsonCall("EchoStreamResponse", "")).status(), 200);
  EXPECT_EQ(Ask(Call("wait")).status(), 200);
}

template <class Message = Request>
std::string Record(const std::string& body) {
  const std::string message = Saying<Message>(body).SerializeAsString();
  return h2::BigEndian(message.size(), 5) + message;
}

std::string GrpcCall(std::string_view method, std::string_view body) {
  return Post(fmt::format("/flare.testing.EchoService/{}", method), body,
              "Content-Type: application/grpc\r\n");
}

TEST_P(HttpExchange, TakesExactlyOneFramedMessageForAUnaryCall) {
  RawHttpMessage response = AskAll(GrpcCall("Echo", Record("a")));
  EXPECT_EQ(response.body, Record<Response>("a"));
  EXPECT_EQ(response.trailers["grpc-status"], "0");
  for (const std::string& body : {std::string(), Record("a") + Record("b")}) {
    EXPECT_EQ(Ask(GrpcCall("Echo", body)).header("grpc-status"), "12");
  }
  EXPECT_EQ(Ask(GrpcCall("Echo", Record("a").erase(6))).header("grpc-status"), "13");
  EXPECT_EQ(Ask(GrpcCall("Echo", h2::BigEndian(kMaxBodyBytes + 1, 5))).header("grpc-status"), "8");
}

TEST_P(HttpExchange, StreamsInBothDirectionsAtOnce) {
  const auto chunk = [](std::string_view bytes) {
    return fmt::format("{:x}\r\n{}\r\n", bytes.size(), bytes);
  };
  AnyHttpPeer peer = Connect();
  peer.Send(
      "POST /flare.testing.EchoService/EchoStreamBoth HTTP/1.1\r\nHost: h\r\n"
      "Content-Type: application/grpc\r\nTransfer-Encoding: chunked\r\n\r\n");
  RawHttpMessage response = peer.Send(chunk(Record("a") + Record("b").substr(0, 3))).Read();
  ASSERT_TRUE(peer.ReadChunk(&response));
  EXPECT_EQ(response.body, Record<Response>("a"));
  ASSERT_TRUE(peer.Send(chunk(Record("b").substr(3))).ReadChunk(&response));
  EXPECT_EQ(response.body, Record<Response>("a") + Record<Response>("b"));
  EXPECT_FALSE(peer.Send(chunk("")).ReadChunk(&response));
  EXPECT_EQ(response.trailers["grpc-status"], "0");
  EXPECT_EQ(peer.Send(Get("/hi")).Read().body, "hi");
}

TEST_P(HttpExchange, LimitsEachMessageOfAnUploadAndNotTheWhole) {
  constexpr size_t kMessages = 8;
  streams().upload = [](Reader& reader, Response* response, auto*) {
    response->set_body(std::to_string(ReadAll(reader).size()));
  };
  std::string body;
  for (size_t i = 0; i != kMessages; ++i) body += Record(std::string(kMaxBodyBytes / 4, 'x'));
  EXPECT_EQ(AskAll(GrpcCall("EchoStreamRequest", body)).body,
            Record<Response>(std::to_string(kMessages)));
  EXPECT_EQ(Ask(Post("/items", body)).status(), 413);
}

TEST_F(HttpServer, FailsAStreamedUploadWhoseChunksAreMalformed) {
  HttpPeer peer = Connect();
  peer.Send(
      "POST /flare.testing.EchoService/EchoStreamRequest HTTP/1.1\r\nHost: h\r\n"
      "Content-Type: application/grpc\r\nTransfer-Encoding: chunked\r\n\r\nno size\r\n");
  RawHttpMessage response = peer.Read();
  EXPECT_EQ(response.header("grpc-status"), "13");
  EXPECT_FALSE(peer.ReadChunk(&response));
  EXPECT_TRUE(peer.Ends());
}

std::unique_ptr<HttpHandler> NewIdleHandler() {
  return NewHttpGetHandler([](const HttpRequest&, HttpResponse*, HttpServerContext*) {});
}

TEST(HttpSetUp, FailsOnAPathThatCouldNeverBeReached) {
  const Runtime runtime(WithWorkers(1));
  for (const char* second_path : {"/a", "b", "/b?c"}) {
    Server server;
    server.AddHttpHandler("/a", NewIdleHandler());
    server.AddHttpHandler(second_path, NewIdleHandler());
    server.ListenOn(EndpointFromIpv4("127.0.0.1", 0));
    EXPECT_FALSE(server.Start()) << second_path;
  }
}

TEST(HttpSetUp, ServesHandlersButOnlyTheChosenProtocols) {
  const Runtime runtime(WithWorkers(1));
  ProbeServer plain;
  plain.server.AddProtocol("flare");
  plain.server.AddHttpHandler("/a", NewIdleHandler());
  plain.Start();
  HttpPeer peer(RawPeer::ConnectTo(plain.address));
  EXPECT_EQ(peer.Send(Get("/a")).Read().status(), 200);
  EXPECT_FALSE(CallFirst(Probe_SyncStub(plain.Uri("http+pb")), "a"));

  ProbeServer binary;
  binary.server.AddProtocol("http+pb");
  binary.Start();
  EXPECT_TRUE(CallFirst(Probe_SyncStub(binary.Uri("http+pb")), "a"));
  EXPECT_EQ(CallFirst(Probe_SyncStub(binary.Uri("http+json")), "a").error().code(),
            rpc::STATUS_NOT_SUPPORTED);
}

class HttpServerAndTools : public HttpServer {
 protected:
  static bool Installed(std::string_view tool) {
    return !Run(fmt::format("command -v {}", tool)).empty();
  }

  static std::string Run(const std::string& command) {
    const std::unique_ptr<FILE, int (*)(FILE*)> pipe(popen(command.c_str(), "re"), pclose);
    std::string output;
    for (int c = 0; pipe && (c = fgetc(pipe.get())) != EOF;) output += static_cast<char>(c);
    return output;
  }

  std::string Url(std::string_view path) const {
    return fmt::format("http://127.0.0.1:{}{}", port(), path);
  }
};

TEST_F(HttpServerAndTools, WorkWithCurl) {
  if (!Installed("curl")) GTEST_SKIP() << "curl is not installed";
  const std::string curl = "curl -q -sS --noproxy '*' --max-time 60 ";
  EXPECT_EQ(Run(fmt::format("{} -H 'Content-Type: application/json' -d '{}' {}", curl, Json("a"),
                            Url(kEchoPath))),
            Json("a"));
  EXPECT_EQ(Run(curl + "-w '%{num_connects} ' " + Url("/hi") + " " + Url("/items")), "hi1 []0 ");
  // From a pipe, curl sends Expect and then chunks.
  const std::string upload = " /dev/zero | " + curl + "--expect100-timeout 99 -X POST -T - ";
  EXPECT_EQ(Run("head -c 1000000" + upload + Url("/items")), std::string(1'000'000, '\0'));
  EXPECT_TRUE(Has(Run("head -c 9000000" + upload + Url("/items")), "maximum_packet_size"));
}

TEST_F(HttpServerAndTools, WorkWithApacheBench) {
  if (!Installed("ab")) GTEST_SKIP() << "ab is not installed";
  const std::string kept = Run("ab -q -k -n 500 -c 8 " + Url("/hi"));
  EXPECT_TRUE(Has(kept, "Failed requests:        0\nKeep-Alive requests:    500\n")) << kept;
  const std::string closed = Run("ab -q -n 100 -c 8 " + Url("/hi"));
  EXPECT_TRUE(Has(closed, "Complete requests:      100\nFailed requests:        0\n")) << closed;
}

TEST_F(HttpServerAndTools, WorkWithWrk) {
  if (!Installed("wrk")) GTEST_SKIP() << "wrk is not installed";
  const std::string report = Run("wrk -t1 -c8 -d1s --timeout 60s " + Url("/hi"));
  EXPECT_TRUE(Has(report, " requests in ") && !Has(report, " 0 requests in ")) << report;
  EXPECT_FALSE(Has(report, "Socket errors") || Has(report, "Non-2xx")) << report;
}

}  // namespace
}  // namespace flare::test
