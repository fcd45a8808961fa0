// Handlers whose bodies stream, over both versions of HTTP, and HttpClient's transfers.
#include <fmt/core.h>
#include <gtest/gtest.h>
#include <unistd.h>

#include <atomic>
#include <chrono>
#include <functional>
#include <memory>
#include <stdexcept>
#include <string>
#include <thread>
#include <utility>

#include "flare/fiber/fiber.h"
#include "flare/fiber/future.h"
#include "flare/fiber/latch.h"
#include "flare/fiber/this_fiber.h"
#include "flare/rpc/http_stream.h"
#include "flare/rpc/in_process_channel.h"
#include "tests/plain_http/site.h"
#include "tests/rpc/any_http_peer.h"
#include "tests/support/eventually.h"
#include "tests/support/nginx.h"

namespace flare::test {
namespace {

using namespace std::chrono_literals;

constexpr size_t kMiB = size_t{1} << 20;
// More than all buffers between a writer and its reader hold, the kernel's included.
constexpr size_t kBeyondBuffers = 64 * kMiB;

using Handler = std::function<void(HttpResponse*, HttpStream*)>;

void Serve(Server& server, std::string_view path, const Handler& handler) {
  for (const HttpMethod method : {HttpMethod::Get, HttpMethod::Put}) {
    server.AddHttpHandler(
        path, NewHttpStreamHandler(method, [=](auto&, auto* response, auto* stream, auto*) {
          handler(response, stream);
        }));
  }
}

void Echo(HttpResponse* /*response*/, HttpStream* stream) {
  while (auto piece = stream->Read()) stream->Write(std::move(*piece));
}

void Count(HttpResponse* response, HttpStream* stream) {
  size_t bytes = 0;
  while (const auto piece = stream->Read()) bytes += piece->ByteSize();
  response->set_body(std::to_string(bytes));
}

// Writes kBeyondBuffers, and counts what has been accepted.
template <class Writer>
void Flood(Writer& writer, std::atomic<size_t>& written) {
  const NoncontiguousBuffer piece = CreateBufferSlow(std::string(kMiB, 'x'));
  while (written < kBeyondBuffers && writer.Write(piece)) written += kMiB;
}

// What a count that has begun to rise comes to rest at. A slow machine can only make that lower.
size_t Settled(const std::atomic<size_t>& count) {
  EXPECT_TRUE(Eventually([&] { return count != 0; }));
  for (size_t seen = 0; std::exchange(seen, count) != count;) std::this_thread::sleep_for(100ms);
  return count;
}

template <class Reader>
std::string ReadBytes(Reader& reader, size_t at_least) {
  std::string text;
  while (text.size() < at_least) {
    const auto piece = reader.Read();
    if (!piece) break;
    text += FlattenSlow(*piece);
  }
  return text;
}

TEST(ServerSentEvent, KeepsEachTextInItsField) {
  EXPECT_EQ(ServerSentEvent().Serialize(), "data: \n\n");
  EXPECT_EQ((ServerSentEvent{.data = " a\n\nevent: b\r\rid: c\r\n"}).Serialize(),
            "data:  a\ndata: \ndata: event: b\ndata: \ndata: id: c\ndata: \n\n");
  const std::string_view with_nul("1\r\0", 3);
  EXPECT_EQ((ServerSentEvent{"d", "t\n\ndata: x", with_nul, 2s}).Serialize(),
            "event: t  data: x\nid: 1  \nretry: 2000\ndata: d\n\n");
}

class HttpStreams : public ::testing::Test {
 protected:
  void Start(const Handler& handler, Server::Options options = {}) {
    site_ = std::make_unique<Site>(std::move(options));
    Serve(site_->server, "/", handler);
    site_->Start();
  }
  std::string Url() const { return site_->Url("/"); }
  HttpTransfer Put(const char* length = nullptr) const {
    HttpRequest request = RequestOf(HttpMethod::Put);
    if (length) request.headers().Set("Content-Length", length);
    return client_.Upload(Url(), request);
  }

  // A handler says how its stream has ended, and the test waits for that.
  void Report(const HttpStream* stream) { ending_.SetValue(stream->status()); }
  int AwaitEnding() { return fiber::BlockingGet(&ended_).code(); }

  const Runtime runtime_{{.concurrency_hint = 2}};
  Promise<Status> ending_;
  Future<Status> ended_ = ending_.GetFuture();
  fiber::Latch go_on_{1};
  std::atomic<size_t> written_{0};
  const HttpClient client_{Patient()};
  std::unique_ptr<Site> site_;
};

class HttpStreamsOn : public HttpStreams, public ::testing::WithParamInterface<HttpVersion> {
 protected:
  AnyHttpPeer Connect() const { return {site_->address, GetParam()}; }
  std::string Curl(std::string_view path = "/") const {
    return fmt::format("curl -q -sS --noproxy '*' -m 60 {} {}",
                       GetParam() == HttpVersion::V_2 ? "--http2-prior-knowledge" : "",
                       site_->Url(path));
  }
  static std::string ReadChunk(AnyHttpPeer& peer) {
    RawHttpMessage message;
    peer.ReadChunk(&message);
    return message.body;
  }
};

INSTANTIATE_TEST_SUITE_P(Version, HttpStreamsOn,
                         ::testing::Values(HttpVersion::V_1_1, HttpVersion::V_2),
                         [](const auto& info) { return info.index == 0 ? "Http1" : "Http2"; });

constexpr std::string_view kGet = "GET / HTTP/1.1\r\nHost: h\r\n\r\n";
constexpr std::string_view kPut = "PUT / HTTP/1.1\r\nHost: h\r\nTransfer-Encoding: chunked\r\n\r\n";

TEST_P(HttpStreamsOn, EachPieceGoesOnAsItComesAndTheConnectionLasts) {
  Start(Echo);
  AnyHttpPeer peer = Connect();
  EXPECT_EQ(peer.Send(kPut).Send("3\r\none\r\n").Read().status(), 200);
  EXPECT_EQ(ReadChunk(peer), "one");
  EXPECT_EQ(ReadChunk(peer.Send("3\r\ntwo\r\n")), "two");
  EXPECT_EQ(ReadChunk(peer.Send("0\r\n\r\n")), "");
  EXPECT_EQ(peer.Send(kGet).Read().header("content-length"), "0");
}

TEST_P(HttpStreamsOn, CurlSendsAndGetsMoreThanAPacket) {
  Start([](auto*, HttpStream* stream) { stream->Write(ReadBytes(*stream, SIZE_MAX)); },
        {.maximum_packet_size = 1024});
  EXPECT_EQ(Shell(fmt::format("seq 500000 | {} -T - | cksum", Curl())).output,
            Shell("seq 500000 | cksum").output);
}

TEST_P(HttpStreamsOn, AHandlerThatDoesNotReadHoldsItsClientBack) {
  Start([&](HttpResponse* response, HttpStream* stream) {
    go_on_.wait();
    Count(response, stream);
  });
  std::thread client([&] {
    AnyHttpPeer peer = Connect();
    peer.Send(kPut);
    const std::string chunk = "100000\r\n" + std::string(kMiB, 'x') + "\r\n";
    for (; written_ != kBeyondBuffers; written_ += kMiB) peer.Send(chunk);
    EXPECT_EQ(peer.Send("0\r\n\r\n").Read().body, std::to_string(kBeyondBuffers));
  });
  EXPECT_LT(Settled(written_), kBeyondBuffers);
  go_on_.count_down();
  client.join();
}

TEST_P(HttpStreamsOn, AClientThatDoesNotReadHoldsItsHandlerBackUntilItGoes) {
  Start([&](auto*, HttpStream* stream) {
    ++written_;  // HTTP/2's first window is less than one of the pieces.
    Flood(*stream, written_);
    Report(stream);
  });
  {
    AnyHttpPeer peer = Connect();
    peer.Send(kGet);
    EXPECT_LT(Settled(written_), kBeyondBuffers);
  }
  EXPECT_EQ(AwaitEnding(), rpc::STATUS_CANCELLED);
}

TEST_P(HttpStreamsOn, AClientThatNeverReadsIsGivenUp) {
  Start(
      [&](auto*, HttpStream* stream) {
        Flood(*stream, written_);
        Report(stream);
      },
      {.idle_timeout = 1s});
  AnyHttpPeer peer = Connect();
  peer.Send(kGet);
  EXPECT_EQ(AwaitEnding(), rpc::STATUS_TIMEOUT);
}

TEST_P(HttpStreamsOn, AnUploadThatStallsGets408) {
  Start(Count, {.request_read_timeout = 200ms});
  const RawHttpMessage response = Connect().Send(kPut).Send("1\r\nx\r\n").Read();
  EXPECT_EQ(response.status(), 408);
  EXPECT_TRUE(Has(response.body, "request_read_timeout"));
}

TEST_P(HttpStreamsOn, AnUploadThatBreaksOffDoesNotLookComplete) {
  Start([&](HttpResponse* response, HttpStream* stream) {
    go_on_.count_down();
    Count(response, stream);
    Report(stream);
  });
  {
    AnyHttpPeer peer = Connect();
    peer.Send(kPut).Send("1\r\nx\r\n");
    go_on_.wait();
  }
  EXPECT_NE(AwaitEnding(), 0);
}

TEST_P(HttpStreamsOn, CurlGetsAnEarlyAnswer) {
  Start([](HttpResponse* response, auto*) { response->set_status(HttpStatus::Forbidden); });
  const ShellResult curl =
      Shell(fmt::format("head -c 5000000 /dev/zero | {} -T - -w '%{{http_code}}'", Curl()));
  EXPECT_EQ(curl.output, "403");
  EXPECT_EQ(curl.status, 0);
}

TEST_P(HttpStreamsOn, AResponseThatFailsDoesNotLookCompleteToCurl) {
  const std::pair<const char*, Handler> failures[] = {
      {nullptr, [](auto*, auto*) { throw std::runtime_error("broken"); }},
      {nullptr, [](auto*, HttpStream* stream) { stream->Abort(); }},
      {"5", [](auto*, auto*) {}},
      {"5", [](auto*, HttpStream* stream) { EXPECT_FALSE(stream->Write("more")); }}};
  for (const auto& failure : failures) {
    Start([&](HttpResponse* response, HttpStream* stream) {
      if (failure.first) response->headers().Set("Content-Length", failure.first);
      stream->Write("some");
      failure.second(response, stream);
    });
    const int partial_file_or_stream_error = GetParam() == HttpVersion::V_2 ? 92 : 18;
    EXPECT_EQ(Shell(Curl()).status, partial_file_or_stream_error);
  }
}

TEST_P(HttpStreamsOn, AResponseThatFailsIsCountedAndLoggedAsItWasSent) {
  const std::string log = fmt::format("{}/streams.{}.log", ::testing::TempDir(), getpid());
  const std::string path = GetParam() == HttpVersion::V_2 ? "/counted2" : "/counted1";
  site_ = std::make_unique<Site>(Server::Options{.access_log = log});
  Serve(site_->server, path + "short", [](HttpResponse* response, HttpStream* stream) {
    response->headers().Set("Content-Length", "5");
    stream->Write("some");
  });
  Serve(site_->server, path + "aborted", [](auto*, HttpStream* stream) { stream->Abort(); });
  site_->server.AddHttpHandler(path + "interim",
                               NewHttpGetHandler([](auto&&, HttpResponse* response, auto&&) {
                                 response->set_status(HttpStatus{103});
                               }));
  site_->Start();
  for (const auto& [name, status] :
       {std::pair("short", "serialize_response"), std::pair("aborted", "failed"),
        std::pair("interim", "failed")}) {
    Shell(Curl(path + name));
    const std::string row =
        fmt::format(R"(method="HTTP {}{}",status="{}"}} 1)", path, name, status);
    EXPECT_TRUE(Has(TextOf(client_.Get(site_->Url("/metrics"))), row)) << row;
  }
  site_.reset();
  EXPECT_TRUE(Has(Shell("grep short " + log).output, R"("http_status":200)"));
  EXPECT_TRUE(Has(Shell("grep aborted " + log).output, R"("http_status":500)"));
  unlink(log.c_str());
}

TEST_P(HttpStreamsOn, HeadEndsAnEndlessHandler) {
  Start([&](auto*, HttpStream* stream) {
    EXPECT_FALSE(stream->WriteEvent({}));
    stream->WaitForCancellation();
    Report(stream);
  });
  AnyHttpPeer peer = Connect();
  const RawHttpMessage head = peer.Send("HEAD / HTTP/1.1\r\nHost: h\r\n\r\n").Read(false);
  EXPECT_EQ(head.header("content-type"), "text/event-stream");
  EXPECT_NE(AwaitEnding(), 0);
  EXPECT_EQ(peer.Send("GET /none HTTP/1.1\r\nHost: h\r\n\r\n").Read().status(), 404);
}

TEST_P(HttpStreamsOn, ASilentHandlerOfEventsLearnsThatItsClientHasGone) {
  Start([&](auto*, HttpStream* stream) {
    stream->BeginEvents(0s);
    stream->WaitForCancellation();
    Report(stream);
  });
  EXPECT_EQ(Connect().Send(kGet).Read().header("cache-control"), "no-cache");
  EXPECT_EQ(AwaitEnding(), rpc::STATUS_CANCELLED);
}

TEST_P(HttpStreamsOn, SilentEventsHaveAHeartbeat) {
  Start([](auto*, HttpStream* stream) {
    stream->BeginEvents(1ms);
    stream->WaitForCancellation();
  });
  AnyHttpPeer peer = Connect();
  peer.Send(kGet).Read();
  for (int i = 0; i != 3; ++i) EXPECT_TRUE(ReadChunk(peer).starts_with(":\n\n"));
}

TEST_F(HttpStreams, NoHeartbeatSplitsAnEventThatIsRelayedInPieces) {
  Start([](auto*, HttpStream* stream) {
    stream->BeginEvents(1ms);
    for (const char* piece : {"data: o", "ne\r\n", "data: two\r\n\r", "\n"}) {
      stream->Write(piece);
      this_fiber::SleepFor(20ms);
    }
    stream->WaitForCancellation();
  });
  HttpTransfer events = client_.Download(Url());
  std::string text;
  while (!Has(text, "two") || !text.ends_with(":\n\n")) {
    const auto piece = events.Read();
    ASSERT_TRUE(piece);
    text += FlattenSlow(*piece);
  }
  EXPECT_TRUE(Has(text, "data: one\r\ndata: two\r\n\r\n:\n\n")) << text;
}

TEST_P(HttpStreamsOn, StopEndsEventsAtOnceAndCleanly) {
  Start(
      [&](auto*, HttpStream* stream) {
        stream->WriteEvent({.data = "hello"});
        go_on_.count_down();
        stream->WaitForCancellation();
      },
      {.shutdown_timeout = 1h});
  std::thread client([&] {
    const ShellResult curl = Shell(Curl());
    EXPECT_EQ(curl.output, "data: hello\n\n");
    EXPECT_EQ(curl.status, 0);
  });
  go_on_.wait();
  site_->server.Stop();
  EXPECT_TRUE(site_->server.Join());
  client.join();
}

TEST_P(HttpStreamsOn, HaveTheDeadlineThatIsAskedFor) {
  Start([](auto*, HttpStream* stream) { stream->WaitForCancellation(); });
  EXPECT_EQ(Connect().Send("GET / HTTP/1.1\r\nHost: h\r\nRpc-Timeout: 20\r\n\r\n").Read().status(),
            504);
}

TEST_F(HttpStreams, AnOrdinaryHandlerPassesItsDeadlineOnAsWell) {
  const RawListener silent;
  site_ = std::make_unique<Site>();
  const auto relay = [&](auto&, auto*, auto*) {
    RpcClientController onward;
    onward.SetTimeout(10s);
    EXPECT_FALSE(client_.Get("http://" + silent.address().ToString(), &onward));
    EXPECT_LT(onward.GetTimestampReceived() - onward.GetTimestampSent(), 10s);
  };
  site_->server.AddHttpHandler("/", NewHttpGetHandler(relay));
  site_->Start();
  HttpRequest request;
  request.headers().Set("Rpc-Timeout", "100");
  EXPECT_TRUE(client_.Send(Url(), request));
  request.headers().Set("Rpc-Timeout", "soon");
  EXPECT_TRUE(Has(TextOf(client_.Send(Url(), request)), "Rpc-Timeout is not a number"));
}

class Doorman final : public HttpFilter {
  Action OnFilter(HttpRequest* request, HttpResponse* response, HttpServerContext*) override {
    response->headers().Set("Seen", "yes");
    if (const auto to = request->TryGetQueryParameter("to")) request->set_uri(*to);
    if (request->query() != "stranger") return Action::KeepProcessing;
    response->set_status(HttpStatus::Unauthorized);
    return Action::EarlyReturn;
  }
};

TEST_P(HttpStreamsOn, PassFiltersLimitsAndMetrics) {
  site_ = std::make_unique<Site>(Server::Options{.method_limits = {{"/held", {1}}}});
  site_->server.AddHttpFilter(std::make_unique<Doorman>());
  site_->server.AddHttpHandler("/whole", NewHttpGetHandler([](auto&&...) {}));
  site_->server.AddHttpPrefixHandler(
      "/held", NewHttpStreamHandler(HttpMethod::Get, [](auto& request, auto*, auto* stream, auto*) {
        stream->Write(request.path());
        stream->WaitForCancellation();
      }));
  site_->Start();
  const auto get = [&](std::string_view target) {
    return fmt::format("GET {} HTTP/1.1\r\nHost: h\r\n\r\n", target);
  };
  EXPECT_EQ(Connect().Send(get("/held/1?stranger")).Read().status(), 401);
  EXPECT_EQ(Connect().Send(get("/whole?to=/held/1")).Read().status(), 500);

  AnyHttpPeer holder = Connect();
  EXPECT_EQ(holder.Send(get("/held/1?to=/held/7")).Read().header("seen"), "yes");
  EXPECT_EQ(ReadChunk(holder), "/held/7");
  EXPECT_EQ(Connect().Send(get("/held/2")).Read().status(), 503);
  const std::string metrics = TextOf(client_.Get(site_->Url("/metrics")));
  EXPECT_TRUE(Has(metrics, R"(method="HTTP /held",status="401"} 1)")) << metrics;
}

TEST_P(HttpStreamsOn, AFilterMayLeadToAHandlerOfTheOtherKind) {
  site_ = std::make_unique<Site>(Server::Options{.maximum_packet_size = 1024});
  site_->server.AddHttpFilter(std::make_unique<Doorman>());
  Serve(site_->server, "/echo", Echo);
  Serve(site_->server, "/events", [](auto*, HttpStream* stream) {
    stream->WriteEvent({.data = "one"});
    stream->WaitForCancellation();
  });
  site_->server.AddHttpHandler(
      "/whole", NewHttpPutHandler([](const HttpRequest& request, auto* response, auto* context) {
        EXPECT_FALSE(context->stream);
        response->set_body(request.body());
      }));
  site_->Start();
  const auto put = [&](const std::string& target, std::string_view source = "printf abc",
                       std::string_view more = "") {
    return Shell(fmt::format("{} | {} -T - -w ' %{{http_code}}' {}", source, Curl(target), more))
        .output;
  };
  for (const std::string from : {"/api", "/echo"}) {
    EXPECT_EQ(put(from + "?to=/echo"), "abc 200");
    EXPECT_EQ(put(from + "?to=/whole"), "abc 200");
    EXPECT_EQ(put(from + "?to=/whole", "printf abc | gzip", "-H Content-Encoding:gzip"), "abc 200");
    EXPECT_TRUE(put(from + "?to=/whole", "seq 1000").ends_with("(maximum_packet_size)\n 413"));
    EXPECT_TRUE(put(from + "?to=/none").ends_with(" 404"));
  }
  AnyHttpPeer peer = Connect();
  EXPECT_EQ(peer.Send("GET /api?to=/events HTTP/1.1\r\nHost: h\r\n\r\n").Read().status(), 200);
  EXPECT_EQ(ReadChunk(peer), "data: one\n\n");
}

TEST_F(HttpStreams, AClientThatClosesItsSendingHalfIsStillAnswered) {
  Start(Count);
  HttpPeer peer(RawPeer::ConnectTo(site_->address));
  peer.Send("PUT / HTTP/1.1\r\nHost: h\r\nContent-Length: 3\r\n\r\nabc").CloseForWriting();
  EXPECT_EQ(peer.Read().body, "3");
}

TEST_F(HttpStreams, StopLetsAnUploadFinish) {
  Start(Echo);
  HttpTransfer transfer = Put();
  transfer.Write("one");
  EXPECT_EQ(ReadBytes(transfer, 3), "one");
  site_->server.Stop();
  transfer.Write("two");
  EXPECT_EQ(TextOf(transfer.Finish()), "two");
}

TEST_F(HttpStreams, TheShutdownTimeoutCutsADownloadShort) {
  Start(
      [](auto*, HttpStream* stream) {
        stream->Write("some");
        stream->WaitForCancellation();
      },
      {.shutdown_timeout = 10ms});
  HttpTransfer download = client_.Download(Url());
  site_->server.Stop();
  EXPECT_TRUE(site_->server.Join());
  EXPECT_EQ(CodeOf(download.Finish()), rpc::STATUS_IO_ERROR);
}

// The parameter has nginx's directives. By default it speaks HTTP/1.0 to its servers.
class HttpStreamsBehindNginx : public HttpStreams,
                               public ::testing::WithParamInterface<const char*> {
 protected:
  Nginx Proxy() const { return Nginx({.servers = {site_->address}, .directives = GetParam()}); }
};

INSTANTIATE_TEST_SUITE_P(Version, HttpStreamsBehindNginx,
                         ::testing::Values("client_max_body_size 0;",
                                           "client_max_body_size 0; proxy_http_version 1.1; "
                                           "proxy_set_header Connection ''; "
                                           "proxy_request_buffering off;"),
                         [](const auto& info) { return info.index == 0 ? "Http10" : "Http11"; });

TEST_P(HttpStreamsBehindNginx, EventsAreNotHeldBackAndTheHandlerSeesItsClientGo) {
  Start([&](auto*, HttpStream* stream) {
    stream->WriteEvent({.data = "one"});
    stream->WaitForCancellation();
    Report(stream);
  });
  const Nginx nginx = Proxy();
  {
    HttpTransfer events = client_.Download(nginx.Uri("http"));
    EXPECT_EQ(ReadBytes(events, 11), "data: one\n\n");
  }
  EXPECT_EQ(AwaitEnding(), rpc::STATUS_CANCELLED);
}

TEST_P(HttpStreamsBehindNginx, AnUploadArrivesWhole) {
  Start(Count, {.maximum_packet_size = 1024});
  const Nginx nginx = Proxy();
  HttpTransfer upload = client_.Upload(nginx.Uri("http"), RequestOf(HttpMethod::Put, "a"));
  EXPECT_TRUE(upload.Write(std::string(3 * kMiB, 'x')));
  EXPECT_EQ(TextOf(upload.Finish()), std::to_string(3 * kMiB + 1));
}

TEST_P(HttpStreamsBehindNginx, AResponseThatFailsDoesNotLookComplete) {
  Start([&](auto*, HttpStream* stream) {
    stream->Write("some");
    go_on_.wait();
    stream->Abort();
  });
  const Nginx nginx = Proxy();
  HttpTransfer download = client_.Download(nginx.Uri("http"));
  EXPECT_EQ(ReadBytes(download, 4), "some");
  go_on_.count_down();
  EXPECT_EQ(CodeOf(download.Finish()), rpc::STATUS_IO_ERROR);
}

using Transfer = HttpStreams;

TEST_F(Transfer, WritesWhileItReadsAlsoInProcess) {
  Server server;
  Serve(server, "/", Echo);
  HttpClient client;
  ASSERT_TRUE(StartInProcess(&server, &client));
  std::string text;
  for (int i = 0; text.size() < 8 * kMiB; ++i) text += std::to_string(i);
  HttpTransfer transfer = client.Upload("http://localhost", RequestOf(HttpMethod::Put));
  Fiber writer([&] { EXPECT_TRUE(transfer.Write(text) && transfer.EndRequest()); });
  EXPECT_TRUE(ReadBytes(transfer, SIZE_MAX) == text);
  EXPECT_TRUE(transfer.status().ok());
  writer.join();
}

TEST_F(Transfer, ThatIsNotReadHoldsItsServerBack) {
  Start([&](auto*, HttpStream* stream) { Flood(*stream, written_); });
  HttpTransfer download = HttpClient({.max_reply_bytes = 1024}).Download(Url());
  EXPECT_LT(Settled(written_), kBeyondBuffers);
  EXPECT_EQ(ReadBytes(download, SIZE_MAX).size(), kBeyondBuffers);
  EXPECT_TRUE(download.status().ok());
}

TEST_F(Transfer, IsHeldBackByAServerThatDoesNotRead) {
  Start([&](HttpResponse* response, HttpStream* stream) {
    go_on_.wait();
    Count(response, stream);
  });
  HttpTransfer upload = Put();
  Fiber writer([&] { Flood(upload, written_); });
  EXPECT_LT(Settled(written_), kBeyondBuffers);
  go_on_.count_down();
  writer.join();
  EXPECT_EQ(TextOf(upload.Finish()), std::to_string(kBeyondBuffers));
}

TEST_F(Transfer, KeepsToItsContentLength) {
  Start(Count);
  HttpTransfer exact = Put("3");
  EXPECT_TRUE(exact.Write("abc"));
  EXPECT_EQ(TextOf(exact.Finish()), "3");
  for (const char* text : {"ab", "abcd"}) {
    HttpTransfer wrong = Put("3");
    wrong.Write(text);
    EXPECT_TRUE(Has(TextOf(wrong.Finish()), "whose Content-Length is 3"));
  }
}

TEST_F(Transfer, ThatIsDroppedDoesNotLookComplete) {
  Start([&](HttpResponse* response, HttpStream* stream) {
    Echo(response, stream);
    Report(stream);
  });
  {
    HttpTransfer upload = Put();
    upload.Write("half");
    EXPECT_TRUE(upload.ReadHead());
  }
  EXPECT_NE(AwaitEnding(), 0);
}

TEST_F(Transfer, StopsWritingAtAnEarlyAnswer) {
  Start([](HttpResponse* response, auto*) { response->set_status(HttpStatus::Forbidden); });
  HttpTransfer upload = Put();
  EXPECT_TRUE(Eventually([&] { return !upload.Write("more"); }));
  EXPECT_EQ(upload.Finish()->status(), HttpStatus::Forbidden);
  EXPECT_EQ(client_.Get(Url())->status(), HttpStatus::Forbidden);
}

TEST_F(Transfer, FailsWhenNothingMoves) {
  const RawListener silent;
  const std::string url = "http://" + silent.address().ToString();
  const HttpClient client({.stall_timeout = 100ms});
  RpcClientController controller;
  EXPECT_EQ(client.Download(url, {}, &controller).status().code(), rpc::STATUS_TIMEOUT);
  EXPECT_EQ(controller.ErrorCode(), rpc::STATUS_TIMEOUT);
  HttpTransfer upload = client.Upload(url, RequestOf(HttpMethod::Put));
  Flood(upload, written_);
  EXPECT_EQ(upload.status().code(), rpc::STATUS_TIMEOUT);
}

TEST_F(Transfer, FollowsRedirectsUnlessItUploadsAndBoundsWhatItHoldsWhole) {
  Site front;
  Start([](auto*, HttpStream* stream) { stream->Write("the file"); });
  Serve(front.server, "/", [&](HttpResponse* response, auto*) {
    response->set_status(HttpStatus::TemporaryRedirect);
    response->headers().Set("Location", Url());
    response->set_body("elsewhere");
  });
  front.Start();
  EXPECT_EQ(TextOf(client_.Download(front.Url("/")).Finish()), "the file");
  EXPECT_EQ(TextOf(client_.Upload(front.Url("/"), RequestOf(HttpMethod::Put)).Finish()),
            "elsewhere");
  EXPECT_EQ(CodeOf(HttpClient({.max_reply_bytes = 7}).Download(Url()).Finish()),
            rpc::STATUS_RESOURCE_EXHAUSTED);
}

}  // namespace
}  // namespace flare::test
