// Connect, gRPC-Web and CORS, byte by byte, over both versions of HTTP.
#include <fmt/core.h>
#include <gtest/gtest.h>

#include <atomic>
#include <cstddef>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "flare/base/internal/base64.h"
#include "flare/init.h"
#include "flare/rpc/internal/call/compression.h"
#include "flare/rpc/server.h"
#include "tests/rpc/any_http_peer.h"
#include "tests/support/eventually.h"
#include "tests/web/cart.flare.pb.h"
#include "tests/web/shop.h"

namespace flare::web {
namespace {

using test::Has;
using test::RawHttpMessage;

constexpr char kJson[] = "Content-Type: application/json\r\n";
constexpr char kStreamJson[] = "Content-Type: application/connect+json\r\n";
constexpr char kWebJson[] = "Content-Type: application/grpc-web+json\r\n";
constexpr char kWebText[] = "Content-Type: application/grpc-web-text\r\n";
constexpr char kTea[] = R"({"itemName":"tea"})";
constexpr char kBuy[] = "POST /flare.web.Shop/Buy";
constexpr char kList[] = "POST /flare.web.Shop/List";
constexpr char kLook[] = "GET /flare.web.Shop/Look?encoding=json&message={}";
constexpr char kAbsent[] = "(absent)";

std::string Record(std::string_view bytes, char flags = 0) {
  return flags + test::h2::BigEndian(bytes.size(), 4) + std::string(bytes);
}

std::string WebEnd(std::string_view trailers = "grpc-status: 0\r\n") {
  return Record(trailers, '\x80');
}

std::string Padded(std::string_view bytes) {
  std::string text = internal::EncodeBase64(bytes);
  return text.append((4 - text.size() % 4) % 4, '=');
}

std::string Gzip(std::string_view bytes) {
  return FlattenSlow(internal::Compress(rpc::COMPRESSION_ALGORITHM_GZIP, CreateBufferSlow(bytes)));
}

class Web : public ::testing::TestWithParam<HttpVersion> {
 protected:
  Server& Make(Server::Options options = {}) {
    server_.emplace(std::move(options));
    server_->AddService(&shop_);
    server_->AddHttpHandler("/form",
                            NewHttpPostHandler([this](auto&, auto*, auto*) { ++shop_.calls; }));
    address_ = server_->ListenOn(EndpointFromIpv4("127.0.0.1", 0));
    return *server_;
  }
  Server& MakeFor(std::vector<std::string> origins) {
    return Make({.cors_origins = std::move(origins)});
  }

  RawHttpMessage Ask(std::string_view start, std::string_view fields = "",
                     std::string_view body = "") {
    test::AnyHttpPeer peer(address_, GetParam());
    peer.Send(fmt::format("{} HTTP/1.1\r\nHost: h\r\n{}Content-Length: {}\r\n\r\n{}", start, fields,
                          body.size(), body));
    RawHttpMessage reply = peer.Read();
    if (reply.status() != 200 || reply.headers.contains("content-length")) return reply;
    while (peer.ReadChunk(&reply)) {
    }
    return reply;
  }

  const Runtime runtime_;
  ShopService shop_;
  std::optional<Server> server_;
  Endpoint address_;
};

INSTANTIATE_TEST_SUITE_P(, Web, ::testing::Values(HttpVersion::V_1_1, HttpVersion::V_2),
                         [](const auto& version) {
                           return version.index == 0 ? "Http1" : "Http2";
                         });

// Connect.

TEST_P(Web, ConnectIgnoresUnknownJsonFieldsAndRpcDoesNot) {
  ASSERT_TRUE(Make().Start());
  const std::string newer = R"({"itemName":"tea","size":[{"a":1}]})";
  const RawHttpMessage reply =
      Ask(kBuy, "Content-Type: application/json; charset=utf-8\r\n", newer);
  EXPECT_EQ(reply.body, kTea);
  EXPECT_EQ(reply.header("content-type"), "application/json");
  EXPECT_EQ(Ask(kBuy, kWebJson, Record(newer)).body, Record(kTea) + WebEnd());
  EXPECT_EQ(Ask("POST /rpc/flare.web.Shop.Buy", kJson, newer).status(), 400);
}

TEST_P(Web, BrpcsStubsGetTheTypesAndNamesThatTheyKnow) {
  ASSERT_TRUE(Make().Start());
  const std::string agent = "User-Agent: brpc/1.0 curl/7.0\r\n";
  EXPECT_EQ(Ask(kBuy, agent + kJson, R"({"item_name":"tea"})").body, R"({"item_name":"tea"})");
  for (const std::string type : {"application/proto", "application/x-protobuf"}) {
    const auto reply = Ask(kBuy, fmt::format("{}Content-Type: {}\r\n", agent, type), "\x10\x07");
    EXPECT_EQ(reply.body, "\x10\x07");
    EXPECT_EQ(reply.header("content-type"), type);
  }
}

TEST_P(Web, AConnectErrorHasItsTextDetailsAndMetadata) {
  ASSERT_TRUE(Make().Start());
  const std::string tags = "X-Tag: blue\r\nX-Tag-Bin: AP8=\r\n";
  const std::string error = R"({"code":"not_found","message":"no \"café\"\n100%",)"
                            R"("details":[{"type":"flare.web.Item","value":"CgdtaXNzaW5n"}]})";
  const RawHttpMessage reply = Ask(kBuy, tags + kJson, R"({"itemName":"missing"})");
  EXPECT_EQ(reply.status(), 404);
  EXPECT_EQ(reply.body, error);
  EXPECT_EQ(reply.header("x-tag"), "blue");
  EXPECT_EQ(reply.header("trailer-x-tag-bin"), "AP8");

  const std::string metadata = R"({"rpc-error-code":["305"],"x-tag-bin":["AP8"]})";
  EXPECT_EQ(Ask(kList, tags + kStreamJson, Record(R"({"itemName":"missing"})")).body,
            Record(fmt::format(R"({{"error":{},"metadata":{}}})", error, metadata), 2));
}

TEST_P(Web, AFaultyConnectRequestIsToldWhyAndRunsNothing) {
  ASSERT_TRUE(Make({.maximum_packet_size = 100}).Start());
  const std::string json = kJson;
  const std::string stream = kStreamJson;
  const std::string look = "GET /flare.web.Shop/Look?";
  const std::string large = fmt::format(R"({{"itemName":"{}"}})", std::string(200, 'a'));
  const struct {
    std::string start, fields, body;
    int status;
    const char* text;
  } cases[] = {
      {kBuy, json, R"({"count":"x"})", 400, "invalid_argument"},
      {kBuy, json + "Connect-Timeout-Ms: 1s\r\n", "{}", 400, "Connect-Timeout-Ms"},
      {kBuy, json + "Connect-Protocol-Version: 2\r\n", "{}", 400, "must be 1"},
      {kBuy, json + "X-Tag-Bin: !\r\n", "{}", 400, "base64"},
      {kBuy, json + "Content-Encoding: br\r\n", "{}", 501, "gzip"},
      {kBuy, json, large, 429, "resource_exhausted"},
      {kBuy, json + "Content-Encoding: gzip\r\n", Gzip(large), 429, "resource_exhausted"},
      {kBuy, "", "{}", 415, "application/json"},
      {kBuy, stream, Record("{}"), 415, "application/json"},
      {kList, json, "{}", 415, "application/connect+json"},
      {kList, stream, "", 200, "unimplemented"},
      {kList, stream, Record("{}") + Record("{}"), 200, "unimplemented"},
      {kList, stream, Record("{}", 1), 200, "internal"},
      {kList, stream, Record("{}").substr(0, 6), 200, "inside a message"},
      {kList, stream, Record(large), 200, "resource_exhausted"},
      {kList, stream + "Connect-Content-Encoding: gzip\r\n", Record(Gzip(large), 1), 200,
       "resource_exhausted"},
      {"PUT /flare.web.Shop/Buy", json, "{}", 405, "POST"},
      {"GET /flare.web.Shop/Buy?encoding=json&message={}", "", "", 405, "NO_SIDE_EFFECTS"},
      {look + "encoding=json", "", "", 400, "message"},
      {look + "encoding=xml&message=", "", "", 415, "encoding"},
      {look + "encoding=proto&base64=1&message=!", "", "", 400, "base64"},
      {look + "encoding=proto&message=&connect=v2", "", "", 400, "v1"},
      {"POST /flare.web.Shop/Sell", json, "{}", 404, "/flare.web.Shop/Sell"},
      {"POST /flare.web/Shop.Buy", json, "{}", 404, "nothing is served"},
  };
  for (const auto& [start, fields, body, status, text] : cases) {
    const RawHttpMessage reply = Ask(start, fields, body);
    EXPECT_EQ(reply.status(), status) << start << '\n' << fields;
    EXPECT_TRUE(Has(reply.body, text)) << start << '\n' << fields << reply.body;
  }
  EXPECT_EQ(shop_.calls, 0);
}

TEST_P(Web, AGetIsAnsweredByItsQueryAlone) {
  ASSERT_TRUE(Make().Start());
  const std::string look = "GET /flare.web.Shop/Look?connect=v1&other=1&";
  EXPECT_EQ(Ask(look + "encoding=json&message=%7B%22itemName%22:%22tea%22%7D").body, kTea);
  EXPECT_EQ(Ask(look + "encoding=proto&base64=1&message=EP8B", "", "\x10\x01").body,
            "\x10\xFF\x01");
  EXPECT_EQ(Ask(look + "encoding=proto&message=").status(), 200);
}

TEST_P(Web, ATimeoutReachesTheHandler) {
  ASSERT_TRUE(Make().Start());
  const std::string request = R"({"itemName":"timeout"})";
  const std::string reply = R"({"itemName":"timeout","count":90000})";
  EXPECT_EQ(Ask(kBuy, std::string("Connect-Timeout-Ms: 90000\r\n") + kJson, request).body, reply);
  EXPECT_EQ(Ask(kBuy, std::string("grpc-timeout: 90S\r\n") + kWebJson, Record(request)).body,
            Record(reply) + WebEnd());
}

TEST_P(Web, RepliesAreCompressedOnlyForAClientThatCanReadThem) {
  ASSERT_TRUE(Make().Start());
  const std::string gzip = std::string("Content-Encoding: gzip\r\n") + kJson;
  EXPECT_EQ(Ask(kBuy, gzip, Gzip(kTea)).body, Gzip(kTea));
  EXPECT_EQ(Ask(kBuy, gzip + "Accept-Encoding: br\r\n", Gzip(kTea)).body, kTea);
  const std::string one = R"({"count":1})";
  const std::string stream = kStreamJson;
  EXPECT_EQ(Ask(kList, stream + "Accept-Encoding: gzip\r\n", Record(one)).body,
            Record(one) + Record("{}", 2));
  const RawHttpMessage reply =
      Ask(kList, stream + "Connect-Accept-Encoding: gzip\r\n", Record(one));
  EXPECT_EQ(reply.body, Record(Gzip(one), 1) + Record("{}", 2));
  EXPECT_EQ(reply.header("connect-content-encoding"), "gzip");
}

TEST_P(Web, AStreamRunsBothWaysAtOnce) {
  ASSERT_TRUE(Make().Start());
  test::AnyHttpPeer peer(address_, GetParam());
  const std::string record = Record(kTea);
  peer.Send(
      fmt::format("POST /flare.web.Shop/Trade HTTP/1.1\r\nHost: h\r\n{}"
                  "Transfer-Encoding: chunked\r\n\r\n{:x}\r\n{}\r\n",
                  kStreamJson, record.size(), record));
  RawHttpMessage reply = peer.Read();
  ASSERT_TRUE(peer.ReadChunk(&reply));
  EXPECT_EQ(reply.body, record);
  EXPECT_EQ(reply.header("x-accel-buffering"), "no");
  peer.Send("0\r\n\r\n").ReadChunk(&reply);
  EXPECT_EQ(reply.body, record + Record("{}", 2));
}

// gRPC-Web.

TEST_P(Web, GrpcWebHasItsTrailersInTheBody) {
  ASSERT_TRUE(Make().Start());
  const std::string fields = "Content-Type: application/grpc-web\r\nX-Tag: a\r\nX-Tag-Bin: AP8\r\n";
  const RawHttpMessage reply = Ask(kList, fields, Record("\x10\x02"));
  EXPECT_EQ(reply.body, Record("\x10\x01") + Record("\x10\x02") +
                            WebEnd("x-tag-bin: AP8\r\ngrpc-status: 0\r\n"));
  EXPECT_EQ(reply.header("content-type"), "application/grpc-web+proto");
  EXPECT_EQ(reply.header("x-tag"), "a");
  EXPECT_TRUE(reply.trailers.empty());
  const std::string failure = Ask(kBuy, fields, Record("\x0A\x07missing")).body;
  EXPECT_EQ(failure, WebEnd(failure.substr(5)));
  EXPECT_TRUE(Has(failure, "grpc-status: 5\r\ngrpc-message: no \"caf%C3%A9\"%0A100%25\r\n"));
  EXPECT_TRUE(Has(failure, "grpc-status-details-bin: "));
}

TEST_P(Web, GrpcWebTextMayBePaddedAndCutAnywhere) {
  ASSERT_TRUE(Make().Start());
  const std::string record = Record("\x0A\x03tea");
  for (size_t cut = 0; cut != record.size(); ++cut) {
    const std::string text = Padded(record.substr(0, cut)) + Padded(record.substr(cut));
    std::string request = fmt::format(
        "{} HTTP/1.1\r\nHost: h\r\n{}Transfer-Encoding: chunked\r\n\r\n", kBuy, kWebText);
    for (const char c : text) request += fmt::format("1\r\n{}\r\n", c);
    const auto reply = test::AnyHttpPeer(address_, GetParam()).Send(request + "0\r\n\r\n").Read();
    EXPECT_EQ(reply.body, Padded(record + WebEnd())) << text;
    EXPECT_EQ(reply.header("content-type"), "application/grpc-web-text+proto");
  }
  const std::string one = Record("\x10\x01");
  EXPECT_EQ(Ask(kList, kWebText, Padded(one)).body, Padded(one) + Padded(WebEnd()));
  for (const char* start : {kBuy, kList}) {
    const std::string end = internal::DecodeBase64(Ask(start, kWebText, "AA!A").body).value_or("");
    EXPECT_TRUE(Has(end, "the body is not base64")) << end;
  }
}

// The server around them.

TEST_P(Web, AHandlerForTheMethodOrItsServiceKeepsItsPath) {
  const auto mine = [] {
    return NewHttpPostHandler(
        [](auto&, HttpResponse* response, auto*) { response->set_body(std::string("mine")); });
  };
  Make().AddHttpHandler("/flare.web.Shop/Buy", mine());
  server_->AddHttpPrefixHandler("/", mine());
  ASSERT_TRUE(server_->Start());
  EXPECT_EQ(Ask(kBuy, kJson, kTea).body, "mine");
  EXPECT_EQ(Ask(kBuy, kWebJson, Record(kTea)).body, "mine");
  EXPECT_EQ(Ask("POST /flare.web.Shop/Look", kJson, kTea).body, kTea);

  Make().AddHttpPrefixHandler("/flare.web.Shop", mine());
  ASSERT_TRUE(server_->Start());
  EXPECT_EQ(Ask("POST /flare.web.Shop/Look", kJson, kTea).body, "mine");
}

TEST_P(Web, ANarrowedServerSpeaksOnlyWhatItNames) {
  for (const std::string protocol : {"connect", "grpc-web", "http+json", "grpc"}) {
    Make().AddProtocol(protocol);
    ASSERT_TRUE(server_->Start());
    EXPECT_EQ(Ask(kBuy, kJson, kTea).status() == 200, protocol == "connect") << protocol;
    EXPECT_EQ(Ask(kBuy, kWebJson, Record(kTea)).status() == 200, protocol == "grpc-web")
        << protocol;
  }
  EXPECT_FALSE(RpcChannel().Open("connect://" + address_.ToString()));
}

// Lets through those with a key, and grants preflights by itself if it is told to.
class KeyFilter final : public HttpFilter {
 public:
  explicit KeyFilter(bool does_cors) : does_cors_(does_cors) {}

  Action OnFilter(HttpRequest* request, HttpResponse* response, HttpServerContext*) override {
    if (does_cors_) response->headers().Set("Access-Control-Allow-Origin", "https://mine.test");
    if (does_cors_ && request->method() == HttpMethod::Options) return Action::EarlyReturn;
    if (request->headers().contains("Key")) return Action::KeepProcessing;
    response->set_status(HttpStatus::Unauthorized);
    response->set_body(std::string("no key"));
    return Action::EarlyReturn;
  }

 private:
  const bool does_cors_;
};

TEST_P(Web, FiltersAndInterceptorsSeeEachCallOnce) {
  struct Counter final : ServerInterceptor {
    explicit Counter(std::atomic<int>& started) : count(started) {}
    Status OnCallStart(const google::protobuf::MethodDescriptor&, RpcServerController*) override {
      ++count;
      return {};
    }
    std::atomic<int>& count;
  };
  std::atomic<int> started = 0;
  Make().AddHttpFilter(std::make_unique<KeyFilter>(/*does_cors=*/false));
  server_->AddInterceptor(std::make_unique<Counter>(started));
  ASSERT_TRUE(server_->Start());
  EXPECT_EQ(Ask(kBuy, kJson, kTea).body, R"({"code":"unauthenticated","message":"no key"})");
  EXPECT_TRUE(Has(Ask(kList, kStreamJson, Record("{}")).body, "unauthenticated"));
  EXPECT_TRUE(Has(Ask(kBuy, kWebJson, Record("{}")).body, "grpc-status: 16"));
  const std::string key = "Key: 1\r\n";
  EXPECT_EQ(Ask(kBuy, key + kJson, kTea).body, kTea);
  EXPECT_EQ(Ask(kLook, key).body, "{}");
  EXPECT_EQ(Ask(kList, key + kStreamJson, Record("{}")).body, Record("{}", 2));
  EXPECT_EQ(Ask(kBuy, key + kWebJson, Record("{}")).body, Record("{}") + WebEnd());
  EXPECT_EQ(started, 4);
}

TEST_P(Web, ACallOverALimitIsUnavailableAndMarkedAsNeverStarted) {
  Server::Options options;
  options.shutdown_timeout = {};
  options.method_limits["flare.web.Shop.List"].max_ongoing_requests = 1;
  ASSERT_TRUE(Make(options).Start());
  test::AnyHttpPeer holder(address_, GetParam());
  const std::string wait = Record(R"({"itemName":"wait","count":1})");
  holder.Send(fmt::format("{} HTTP/1.1\r\nHost: h\r\n{}Content-Length: {}\r\n\r\n{}", kList,
                          kStreamJson, wait.size(), wait));
  ASSERT_EQ(holder.Read().status(), 200);
  const std::string end = Ask(kList, kStreamJson, Record("{}")).body;
  EXPECT_TRUE(Has(end, R"("code":"unavailable")") && Has(end, "rpc-never-started")) << end;
}

TEST_P(Web, AStreamWhoseClientHasGoneIsCancelled) {
  ASSERT_TRUE(Make().Start());
  const std::string wait = Record(R"({"itemName":"wait","count":1})");
  for (const char* type : {kStreamJson, kWebJson}) {
    test::AnyHttpPeer page(address_, GetParam());
    page.Send(fmt::format("{} HTTP/1.1\r\nHost: h\r\n{}Content-Length: {}\r\n\r\n{}", kList, type,
                          wait.size(), wait));
    RawHttpMessage reply = page.Read();
    ASSERT_TRUE(page.ReadChunk(&reply));  // With input unread, closing would reset the connection.
  }
  EXPECT_TRUE(test::Eventually([&] { return shop_.cancelled == 2; }));
}

// CORS.

constexpr char kApp[] = "Origin: https://app.test\r\nSec-Fetch-Site: cross-site\r\n";
constexpr char kStranger[] = "Origin: https://app.test.example\r\nSec-Fetch-Site: cross-site\r\n";
constexpr char kAllowOrigin[] = "access-control-allow-origin";

std::string Preflight(const std::string& page) {
  return page + "Access-Control-Request-Method: PUT\r\nAccess-Control-Request-Headers: key,x-a\r\n";
}

TEST_P(Web, ANamedOriginsPreflightIsGrantedOnEveryPathBeforeAnyFilter) {
  MakeFor({"HTTPS://App.test:443"}).AddHttpFilter(std::make_unique<KeyFilter>(false));
  ASSERT_TRUE(server_->Start());
  for (const std::string path : {"/flare.web.Shop/Buy", "/rpc/flare.web.Shop.List", "/form"}) {
    const RawHttpMessage reply = Ask("OPTIONS " + path, Preflight(kApp));
    EXPECT_EQ(reply.status(), 204) << path;
    EXPECT_EQ(reply.header(kAllowOrigin), "https://app.test");
    EXPECT_EQ(reply.header("access-control-allow-methods"), "PUT");
    EXPECT_EQ(reply.header("access-control-allow-headers"), "key,x-a");
    EXPECT_EQ(Ask("OPTIONS " + path, Preflight(kStranger)).header(kAllowOrigin), kAbsent);
  }
  EXPECT_EQ(shop_.calls, 0);
}

TEST_P(Web, ANamedOriginCanReadEveryAnswerButTheBuiltinPages) {
  ASSERT_TRUE(MakeFor({"https://app.test"}).Start());
  const std::string app = kApp;
  for (const RawHttpMessage& reply :
       {Ask(kBuy, app + kJson, kTea), Ask(kBuy, app + kJson, "{"), Ask(kLook, app),
        Ask(kList, app + kWebJson, Record(R"({"count":2})")), Ask("POST /form", app),
        Ask("POST /rpc/flare.web.Shop.Buy", app + kJson, kTea), Ask("GET /nothing", app)}) {
    EXPECT_EQ(reply.header(kAllowOrigin), "https://app.test") << reply.body;
    EXPECT_EQ(reply.header("access-control-allow-credentials"), "true");
    EXPECT_TRUE(Has(reply.header("vary"), "Origin"));
  }
  EXPECT_EQ(shop_.calls, 5);
  EXPECT_EQ(Ask(kBuy, app + kJson + "X-Tag: a\r\nX-Tag-Bin: AA\r\n", kTea)
                .header("access-control-expose-headers"),
            "X-Tag, Trailer-X-Tag-Bin");
  EXPECT_EQ(Ask(kLook).header("vary"), "Accept-Encoding, Origin");  // Or a page gets it cached.
  EXPECT_EQ(Ask("GET /metrics", app).header(kAllowOrigin), kAbsent);
  EXPECT_EQ(Ask("OPTIONS /inspect", Preflight(app)).header(kAllowOrigin), kAbsent);
}

TEST_P(Web, NoSimpleRequestFromAnotherOriginCausesACall) {
  for (const std::vector<std::string>& origins :
       {std::vector<std::string>(), {"https://app.test"}}) {
    ASSERT_TRUE(MakeFor(origins).Start());
    for (const std::string page :
         {kStranger, "Sec-Fetch-Site: same-site\r\n", "Origin: null\r\n", "Origin: http://h:81\r\n",
          "Origin: file://\r\n", "Origin: http://h\r\nSec-Fetch-Site: cross-site\r\n"}) {
      for (const char* type : {"", "Content-Type: Text/Plain ;application/json\r\n",
                               "Content-Type: application/x-www-form-urlencoded\r\n",
                               "Content-Type: multipart/form-data; boundary=a\r\n"}) {
        EXPECT_EQ(Ask("POST /form", page + type).status(), 403) << page << type;
        EXPECT_EQ(Ask(kBuy, page + type, "{}").status(), 415);
        EXPECT_EQ(Ask("POST /rpc/flare.web.Shop.Buy", page + type, "{}").status(), 415);
      }
      const RawHttpMessage reply = Ask(kLook, page);
      EXPECT_EQ(reply.status(), 403);
      EXPECT_TRUE(Has(reply.body, "cors_origins")) << reply.body;
      EXPECT_EQ(Ask("GET /healthz", page).status(), 200);  // A link to a page still works.
    }
  }
  EXPECT_EQ(shop_.calls, 0);
}

TEST_P(Web, RestRoutesAreOpenToNamedOriginsAlone) {
  struct Cart final : SyncCart {};
  MakeFor({"https://app.test"}).AddService(std::make_unique<Cart>());
  ASSERT_TRUE(server_->Start());
  for (const char* start : {"POST /cart:empty", "GET /cart"}) {
    EXPECT_EQ(Ask(start, kStranger).status(), 403) << start;
    const RawHttpMessage reply = Ask(start, kApp);
    EXPECT_EQ(reply.status(), 501) << start;
    EXPECT_EQ(reply.header(kAllowOrigin), "https://app.test");
  }
  EXPECT_EQ(Ask("GET /openapi.json", kApp).header(kAllowOrigin), "https://app.test");
}

TEST_P(Web, ANamedOriginsImagesAndLinksReachRestRoutes) {
  struct Cart final : SyncCart {};
  MakeFor({"https://app.test"}).AddService(std::make_unique<Cart>());
  ASSERT_TRUE(server_->Start());
  const auto from = [](std::string_view page) {
    return fmt::format("Sec-Fetch-Site: same-site\r\nCookie: a=1\r\nReferer: {}\r\n", page);
  };
  EXPECT_EQ(Ask("GET /cart", from("https://app.test/")).status(), 501);
  EXPECT_EQ(Ask("GET /cart", from("https://app.test/a?b")).status(), 501);
  for (const char* page : {"https://app.test.example/", "https://a.test/https://app.test/", "*"}) {
    EXPECT_EQ(Ask("GET /cart", from(page)).status(), 403) << page;
  }
  // As from a sandboxed frame of that site.
  EXPECT_EQ(Ask("GET /cart", from("https://app.test/") + "Origin: null\r\n").status(), 403);
  EXPECT_EQ(Ask("POST /cart:empty", from("https://app.test/")).status(), 403);
}

TEST_P(Web, ARequestThatTheBrowserSentUnaskedIsSimpleWhateverItsType) {
  ASSERT_TRUE(Make().Start());
  const std::string page = std::string(kStranger) + kJson;
  for (const char* mode : {"Sec-Fetch-Mode: no-cors\r\n", "Sec-Fetch-Mode: navigate\r\n"}) {
    EXPECT_EQ(Ask(kBuy, page + mode, kTea).status(), 403) << mode;
    EXPECT_EQ(Ask("POST /form", page + mode).status(), 403) << mode;
  }
  EXPECT_EQ(shop_.calls, 0);
  // A proxy has granted its preflight.
  EXPECT_EQ(Ask(kBuy, page + "Sec-Fetch-Mode: cors\r\n", kTea).body, kTea);
}

TEST_P(Web, ASitesOwnPagesWorkBehindAProxy) {
  ASSERT_TRUE(Make().Start());
  const std::string site = "Origin: https://shop.test\r\n";
  for (const std::string& page :
       {site + "Sec-Fetch-Site: same-origin\r\n", site + "X-Forwarded-Host: shop.test:443, b\r\n",
        std::string("Origin: http://h\r\n"), std::string("Sec-Fetch-Site: none\r\n")}) {
    EXPECT_EQ(Ask("POST /form", page).status(), 200) << page;
    EXPECT_EQ(Ask(kLook, page).status(), 200) << page;
  }
  EXPECT_EQ(Ask(kBuy, site + kJson, kTea).body, kTea);  // Even if the proxy hides the host.
}

TEST_P(Web, AStarAdmitsAnyPageButNotItsUsersCookies) {
  ASSERT_TRUE(MakeFor({"*"}).Start());
  const std::string page = kStranger;
  const RawHttpMessage reply = Ask("POST /form", page + "Authorization: Bearer a\r\n");
  EXPECT_EQ(reply.status(), 200);
  EXPECT_EQ(reply.header(kAllowOrigin), "*");
  EXPECT_EQ(reply.header("access-control-allow-credentials"), kAbsent);
  EXPECT_EQ(Ask(kLook, page + "Authorization: Token a\r\n").status(), 200);  // The page's own.
  EXPECT_EQ(Ask("POST /form", page + "Cookie: a=1\r\n").status(), 403);
  EXPECT_EQ(Ask("POST /form", page + "Authorization: Basic YTph\r\n").status(), 403);
}

TEST_P(Web, AFilterThatDoesCorsItselfStillCan) {
  Make().AddHttpFilter(std::make_unique<KeyFilter>(/*does_cors=*/true));
  ASSERT_TRUE(server_->Start());
  for (const std::string path : {"/flare.web.Shop/Buy", "/flare.web.Shop/List", "/form"}) {
    const RawHttpMessage reply = Ask("OPTIONS " + path, Preflight(kApp));
    EXPECT_EQ(reply.status(), 200) << path;
    EXPECT_EQ(reply.header(kAllowOrigin), "https://mine.test");
  }
  EXPECT_EQ(Ask(kBuy, std::string(kApp) + kJson + "Key: 1\r\n", kTea).body, kTea);
}

TEST_P(Web, AnOriginThatNoBrowserSendsFailsStart) {
  for (const char* origin : {"app.test", "https://app.test/", "https://*.app.test", "null", ""}) {
    EXPECT_FALSE(MakeFor({origin}).Start()) << origin;
  }
}

}  // namespace
}  // namespace flare::web
