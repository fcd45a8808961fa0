// The rules of google.api.http, over both versions of HTTP.
#include <fmt/core.h>
#include <google/protobuf/text_format.h>
#include <google/protobuf/util/message_differencer.h>
#include <gtest/gtest.h>

#include <atomic>
#include <memory>
#include <string>
#include <utility>

#include "flare/fiber/latch.h"
#include "flare/init.h"
#include "flare/rpc/internal/call/compression.h"
#include "flare/rpc/internal/call/text_encodings.h"
#include "flare/rpc/server.h"
#include "tests/rest/library.h"
#include "tests/rpc/any_http_peer.h"
#include "tests/support/eventually.h"

namespace flare::test {
namespace {

const std::string kJson = "Content-Type: application/json\r\n";

std::string Gzip(const std::string& text) {
  return FlattenSlow(internal::Compress(rpc::COMPRESSION_ALGORITHM_GZIP, CreateBufferSlow(text)));
}

std::unique_ptr<HttpHandler> Says(const std::string& text, HttpMethod method = HttpMethod::Get) {
  return NewHttpHandler(method,
                        [=](auto&, HttpResponse* response, auto*) { response->set_body(text); });
}

// The reply is the Item that `expected` spells in the text format.
::testing::AssertionResult Echoes(const RawHttpMessage& reply, const std::string& expected) {
  Item got;
  Item wanted;
  EXPECT_TRUE(google::protobuf::TextFormat::ParseFromString(expected, &wanted));
  if (reply.status() == 200 && reply.header("content-type") == "application/json" &&
      internal::ParseJson(reply.body, &got).ok() &&
      google::protobuf::util::MessageDifferencer::Equals(got, wanted)) {
    return ::testing::AssertionSuccess();
  }
  return ::testing::AssertionFailure() << reply.start_line << ": " << reply.body;
}

// The reply is a google.rpc.Status, whose message has `words`.
::testing::AssertionResult Fails(const RawHttpMessage& reply, int status, int code,
                                 const std::string& words = "") {
  google::protobuf::Struct error;
  if (reply.status() == status && reply.header("content-type") == "application/json" &&
      internal::ParseJson(reply.body, &error).ok() &&
      error.fields().at("code").number_value() == code &&
      Has(error.fields().at("message").string_value(), words)) {
    return ::testing::AssertionSuccess();
  }
  return ::testing::AssertionFailure() << reply.start_line << ": " << reply.body;
}

class Rest : public ::testing::TestWithParam<HttpVersion> {
 protected:
  // The server is made on first use, and started by the first request.
  Server& server() {
    if (!server_) {
      server_ = std::make_unique<Server>(options_);
      server_->AddService(&service_);
    }
    return *server_;
  }

  bool Start() {
    address_ = server().ListenOn(EndpointFromIpv4("127.0.0.1", 0));
    return started_ = server().Start();
  }

  std::unique_ptr<AnyHttpPeer> Send(const std::string& line, const std::string& body = "",
                                    const std::string& fields = kJson) {
    EXPECT_TRUE(started_ || Start());
    auto peer = std::make_unique<AnyHttpPeer>(address_, GetParam());
    peer->Send(fmt::format("{} HTTP/1.1\r\nHost: h\r\n{}Content-Length: {}\r\n\r\n{}", line, fields,
                           body.size(), body));
    return peer;
  }

  RawHttpMessage Ask(const std::string& line, const std::string& body = "",
                     const std::string& fields = kJson) {
    const auto peer = Send(line, body, fields);
    RawHttpMessage reply = peer->Read(/*has_body=*/!line.starts_with("HEAD"));
    while (!reply.headers.contains("content-length") && peer->ReadChunk(&reply)) {
    }
    return reply;
  }

  Runtime runtime_;
  LibraryService service_;
  Server::Options options_;
  Endpoint address_;

 private:
  std::unique_ptr<Server> server_;
  bool started_ = false;
};

INSTANTIATE_TEST_SUITE_P(Over, Rest, ::testing::Values(HttpVersion::V_1_1, HttpVersion::V_2),
                         [](const auto& info) { return info.index == 0 ? "Http1" : "Http2"; });

// Paths.

TEST_P(Rest, TakesFieldsFromThePathOfEachBinding) {
  EXPECT_TRUE(Echoes(Ask("GET /v1/items/-7", "", ""), "id: -7"));
  EXPECT_TRUE(Echoes(Ask("GET /v1/shelves/1/books/2"), "name: 'shelves/1/books/2'"));
  EXPECT_TRUE(Echoes(Ask("GET /v1/users/me/books/b"), "name: 'me' book { name: 'b' }"));
  EXPECT_TRUE(Echoes(Ask("DELETE /v1/items/x"), "name: 'x'"));
  EXPECT_TRUE(Echoes(Ask("GET /v1/a%20b"), ""));
  EXPECT_TRUE(Echoes(Ask("GET /?id=1"), "id: 1"));
  EXPECT_EQ(Ask("GET /v1/shelves/1/books").status(), 404);
  EXPECT_EQ(Ask("GET /v1/items/1/2").status(), 404);
}

TEST_P(Rest, MatchesZeroOrMoreSegmentsWithTwoStarsAndCapturesNoLeadingSlash) {
  EXPECT_TRUE(Echoes(Ask("GET /v1/x/any"), ""));
  EXPECT_TRUE(Echoes(Ask("GET /v1/x/any/a/b/c"), "name: 'a/b/c'"));
  EXPECT_TRUE(Echoes(Ask("POST /v1/files/a/b:copy", "", ""), "name: 'files/a/b'"));
  EXPECT_EQ(Ask("GET /v1/x/any//a").status(), 404);
}

TEST_P(Rest, DecodesASlashOnlyInAVariableOfOneSegment) {
  EXPECT_TRUE(Echoes(Ask("DELETE /v1/items/a%2Fb%20%C3%A9+"), "name: 'a/b \xC3\xA9+'"));
  EXPECT_TRUE(Echoes(Ask("GET /v1/x/any/a%2Fb%2f/%3F%23"), "name: 'a%2Fb%2f/?#'"));
  EXPECT_TRUE(Echoes(Ask("GET /v1/shelves/%2F/books/%21"), "name: 'shelves/%2F/books/!'"));
}

TEST_P(Rest, TellsAVerbFromAColonInAValue) {
  EXPECT_TRUE(Echoes(Ask("POST /v1/items/3:archive", R"({"name":"n"})"), "id: 3 name: 'n'"));
  EXPECT_TRUE(Echoes(Ask("DELETE /v1/items/12:30"), "name: '12:30'"));
  EXPECT_TRUE(Echoes(Ask("DELETE /v1/items/3%3Aarchive"), "name: '3:archive'"));
  EXPECT_TRUE(Fails(Ask("DELETE /v1/items/3:archive"), 405, 12, "takes only POST"));
}

TEST_P(Rest, PicksTheMostSpecificRouteForTheMethod) {
  EXPECT_TRUE(Echoes(Ask("POST /v1/items/new", "{}"), ""));
  EXPECT_TRUE(Echoes(Ask("DELETE /v1/items/new"), "name: 'new'"));
  const RawHttpMessage refusal = Ask("PATCH /v1/items/new");
  EXPECT_TRUE(Fails(refusal, 405, 12));
  EXPECT_EQ(refusal.header("allow"), "GET, HEAD, POST, PUT, DELETE");
  EXPECT_EQ(refusal.header("rpc-error-code"), std::to_string(rpc::STATUS_NOT_SUPPORTED));
}

TEST_P(Rest, ServesCustomMethods) {
  EXPECT_TRUE(Echoes(Ask("OPTIONS /v1/custom/a"), "name: 'a'"));
  EXPECT_EQ(Ask("GET /v1/custom/a").status(), 405);
  for (const std::string method : {"GET", "POST", "PATCH", "TRACE"}) {
    EXPECT_TRUE(Echoes(Ask(method + " /v1/every/a"), "name: 'a'")) << method;
  }
  EXPECT_EQ(Ask("HEAD /v1/items/1").header("content-length"), "10");
  EXPECT_EQ(Ask("HEAD /v1/watch/a").status(), 405);
}

// Queries.

TEST_P(Rest, TakesEveryOtherFieldFromTheQuery) {
  EXPECT_TRUE(Echoes(
      Ask("GET /v1/items/1?name=a+b%26&book.sequel.title=t&tags=x&tags=&tags=y,z&book.pages=1&"
          "book.pages=2&page_size=-3&small=4294967295&large=18446744073709551615&ratio=0.5&"
          "weight=-Infinity&flag=true&token=-_8&colours=RED&colours=0&colour=7&left&&"),
      "id: 1 name: 'a b&' book { sequel { title: 't' } pages: [1, 2] } tags: ['x', '', 'y,z'] "
      "page_size: -3 small: 4294967295 large: 18446744073709551615 ratio: 0.5 weight: -inf "
      "flag: true token: '\\xFB\\xFF' colours: [RED, COLOUR_UNSPECIFIED] colour: 7 left: ''"));
  EXPECT_TRUE(Echoes(
      Ask("GET /?pageSize=2&time=1970-01-01T01:00:01%2B01:00&wait=1.5s&updateMask=book.title,"
          "pageSize&boxed=0&n%3Cte=x&$alt=json&_=123"),
      "page_size: 2 time { seconds: 1 } wait { seconds: 1 nanos: 500000000 } "
      "update_mask { paths: ['book.title', 'page_size'] } boxed {} note: 'x'"));
}

TEST_P(Rest, NamesABadParameter) {
  std::string deep = "book";
  for (int i = 0; i != 64; ++i) deep += ".sequel";
  const std::pair<std::string, std::string> cases[] = {
      {"/v1/items/x", R"(path parameter "id" is "x", and must be a number of type int64)"},
      {"/v1/x/any/%FF", R"(path parameter "name" is "\xff", and must be UTF-8)"},
      {"/?pageSize=2147483648",
       R"("pageSize" is "2147483648", and must be a number of type int32)"},
      {"/?page_size=1.5", R"("page_size" is "1.5")"},
      {"/?page_size=", R"("page_size" is "")"},
      {"/?small=-1", R"("small" is "-1")"},
      {"/?ratio=1e39", R"("ratio" is "1e39")"},
      {"/?flag=yes", R"("flag" is "yes", and must be true or false)"},
      {"/?token=*", R"("token" is "*", and must be base64)"},
      {"/?colour=BLUE", R"("colour" is "BLUE", and must be a value of flare.test.Colour)"},
      {"/?time=today", R"("time" is "today", and must be like 2030-01-31T12:00:00Z)"},
      {"/?updateMask=%22", R"("updateMask" is """)"},
      {"/?boxed=x", R"("boxed" is "x", and must be a number of type int32)"},
      {"/?nmae=1", R"(query parameter "nmae" is no field of flare.test.Item)"},
      {"/?name.x=1", R"("name.x" is no field)"},
      {"/?%FF=1", R"("\xff" is no field)"},
      {"/?page_size=1&pageSize=1", R"("pageSize" is given twice)"},
      {"/?left=a&right.name=b", R"("right.name" cannot be given together with left)"},
      {"/?book=b", R"("book" is a message)"},
      {"/?books.name=b", R"("books.name" is a map or a list of messages)"},
      {"/?counts=1", R"("counts" is a map or a list of messages)"},
      {"/v1/items/1?id=2", R"("id" belongs in the path)"},
      {"/?" + deep + ".name=n", "nests deeper than 64 levels"}};
  service_.on_echo = [](auto*) { ADD_FAILURE() << "the handler ran"; };
  for (const auto& [target, words] : cases) {
    EXPECT_TRUE(Fails(Ask("GET " + target), 400, 3, words)) << target;
  }
}

TEST_P(Rest, ReadsTheQueryAsTheFiltersLeftIt) {
  struct Filter : HttpFilter {
    Action OnFilter(HttpRequest* request, HttpResponse*, HttpServerContext*) override {
      if (request->TryGetQueryParameter("key")) request->set_uri("/elsewhere?pageSize=1");
      return Action::KeepProcessing;
    }
  };
  server().AddHttpFilter(std::make_unique<Filter>());
  EXPECT_TRUE(Echoes(Ask("GET /v1/items/1?pageSize=9"), "id: 1 page_size: 9"));
  EXPECT_TRUE(Echoes(Ask("GET /v1/items/1?pageSize=9&key=k"), "id: 1 page_size: 1"));
  EXPECT_EQ(Ask("GET /v1/watch/a?key=k").body, "{\"result\":{\"name\":\"a\",\"pageSize\":1}}\n");
}

// Bodies.

TEST_P(Rest, TakesOneFieldFromTheBodyAndTheOthersFromTheQuery) {
  EXPECT_TRUE(Echoes(Ask("PATCH /v1/books/1?flag=1", R"({"title":"t","name":"loses","id":"4"})"),
                     "book { name: 'books/1' title: 't' } flag: true"));
  EXPECT_TRUE(Fails(Ask("PATCH /v1/books/1?book.title=t", "{}"), 400, 3, "belongs in the body"));
}

TEST_P(Rest, TakesAllButThePathFromABodyOfStarAndNothingFromTheQuery) {
  EXPECT_TRUE(Echoes(Ask("PUT /v1/items/1", R"({"id":"2","pageSize":3,"unknown":[{}]})"),
                     "id: 1 page_size: 3"));
  EXPECT_TRUE(Echoes(Ask("PUT /v1/items/1", "", ""), "id: 1"));
  EXPECT_TRUE(Fails(Ask("PUT /v1/items/1?name=n", "{}"), 400, 3, "\"name\" belongs in the body"));
  EXPECT_TRUE(Fails(Ask("PUT /v1/items/1", R"({"pageSize":"x"})"), 400, 3, "page"));
  EXPECT_TRUE(Fails(Ask("PUT /v1/items/1", "{"), 400, 3));
}

TEST_P(Rest, TakesNoBodyWhereTheRuleHasNone) {
  EXPECT_TRUE(Fails(Ask("DELETE /v1/items/a", R"({"flag":true})"), 400, 3, "takes no body"));
  EXPECT_TRUE(Echoes(Ask("DELETE /v1/items/a", "{}\n"), "name: 'a'"));
}

TEST_P(Rest, MapsABodyToAListAMapOrAScalar) {
  const std::string books = R"([{"name":"a\"],}\\","pages":[1,2]},{}])";
  EXPECT_EQ(Ask("POST /v1/books?name=x,%22&flag=1&book.pages=1", books).body, books);
  EXPECT_EQ(Ask("POST /v1/books", "\xEF\xBB\xBF[]").body, "[]");
  EXPECT_EQ(Ask("POST /v1/counts", R"({"a":1})").body, R"({"a":1})");
  EXPECT_EQ(Ask("POST /v1/counts").body, "{}");
  EXPECT_EQ(Ask("POST /v1/name?id=1", R"("n")").body, R"("n")");
  EXPECT_EQ(Ask("POST /v1/name").body, R"("")");
  EXPECT_EQ(Ask("POST /v1/extra", R"({"a":[null]})").body, R"({"a":[null]})");
  EXPECT_TRUE(Fails(Ask("POST /v1/name", R"("n","flag":true)"), 400, 3, "more than one"));
}

TEST_P(Rest, SendsOnlyTheFieldThatResponseBodyNames) {
  EXPECT_EQ(Ask("GET /v1/part/book?book.title=t&id=1").body, R"({"title":"t"})");
  EXPECT_EQ(Ask("GET /v1/part/book").body, "{}");
  EXPECT_EQ(Ask("GET /v1/part/id?id=5&name=%22id%22:6").body, R"("5")");
  EXPECT_EQ(Ask("GET /v1/part/id").body, R"("0")");
  EXPECT_EQ(Ask("GET /v1/part/colour").body, R"("COLOUR_UNSPECIFIED")");
  EXPECT_EQ(Ask("GET /v1/part/note?note=x").body, R"("x")");
  EXPECT_EQ(Ask("GET /v1/part/note").body, "null");
}

TEST_P(Rest, PassesAnHttpBodyAsItIs) {
  const std::string bytes = std::string("\0\xFF{", 3) + std::string(20'000, '[');
  const RawHttpMessage reply = Ask("POST /v1/raw", bytes, "Content-Type: image/png\r\n");
  EXPECT_EQ(reply.body, bytes);
  EXPECT_EQ(reply.header("content-type"), "image/png");
  EXPECT_EQ(Ask("POST /v1/raw", "x", "").header("content-type"), "application/octet-stream");
  EXPECT_TRUE(Echoes(Ask("POST /v1/upload/f?id=1", "a,b", "Content-Type: text/csv\r\n"),
                     "name: 'f' id: 1 file { content_type: 'text/csv' data: 'a,b' }"));
  const RawHttpMessage split = Ask("PUT /v1/upload/f", R"({"file":{"contentType":"a\r\nb: c"}})");
  EXPECT_EQ(split.header("content-type"), "a  b: c");
}

TEST_P(Rest, LetsAHandlerAndAFilterDescribeADownload) {
  struct Filter : HttpFilter {
    Action OnFilter(HttpRequest*, HttpResponse* response, HttpServerContext*) override {
      response->headers().Set("Content-Security-Policy", "sandbox");
      response->headers().Set("Content-Encoding", "br");
      return Action::KeepProcessing;
    }
  };
  server().AddHttpFilter(std::make_unique<Filter>());
  service_.on_echo = [](RpcServerController* call) {
    const auto disposition = call->GetRequestMetadata().TryGet("Content-Disposition");
    call->SetResponseMetadata("Content-Disposition", disposition.value_or(""));
  };
  const RawHttpMessage reply = Ask("PUT /v1/upload/f", "{}", "Content-Disposition: attachment\r\n");
  EXPECT_EQ(reply.header("content-disposition"), "attachment");
  EXPECT_EQ(reply.header("content-security-policy"), "sandbox");
  EXPECT_FALSE(reply.headers.contains("content-encoding"));
}

TEST_P(Rest, RefusesABodyThatIsNotJsonOrTooLarge) {
  options_.maximum_packet_size = 1000;
  EXPECT_TRUE(Fails(Ask("PUT /v1/items/1", "{}", "Content-Type: text/plain\r\n"), 415, 12));
  EXPECT_TRUE(Fails(Ask("PUT /v1/items/1", "{}", "Content-Encoding: br\r\n"), 415, 12));
  EXPECT_TRUE(Fails(Ask("PUT /v1/items/1", std::string(1001, ' ')), 413, 8));
  for (const std::string type :
       {"Application/JSON; charset=utf-8", "application/merge-patch+json"}) {
    EXPECT_TRUE(Echoes(Ask("PUT /v1/items/1", "{}", "Content-Type: " + type + "\r\n"), "id: 1"));
  }
}

TEST_P(Rest, WeighsABodyAsTheFieldThatItIs) {
  options_.maximum_packet_size = 200'000;
  options_.max_buffered_bytes = 2'000'000;
  std::string numbers;
  std::string books;
  for (int i = 0; i != 50'000; ++i) {
    numbers += "1,";
    books += "{},";
  }
  EXPECT_EQ(Ask("PATCH /v1/books/1", R"({"pages":[)" + numbers + "1]}").status(), 200);
  EXPECT_TRUE(Fails(Ask("POST /v1/books", "[" + books + "{}]"), 413, 8, "once parsed"));
}

TEST_P(Rest, CompressesBothWays) {
  service_.on_echo = [](auto* call) {
    call->SetCompressionAlgorithm(rpc::COMPRESSION_ALGORITHM_GZIP);
  };
  const std::string gzipped = kJson + "Content-Encoding: gzip\r\n";
  const RawHttpMessage reply =
      Ask("POST /v1/name", Gzip(R"("n")"), gzipped + "Accept-Encoding: gzip\r\n");
  EXPECT_EQ(reply.header("content-encoding"), "gzip");
  EXPECT_EQ(reply.body, Gzip(R"("n")"));
  EXPECT_EQ(Ask("POST /v1/watch?pageSize=1", Gzip(R"({"name":"n"})"), gzipped).body,
            "{\"result\":{\"name\":\"n\"}}\n");
}

// Failures and streams.

TEST_P(Rest, ReportsAFailureAsGoogleDoes) {
  struct Case {
    int ours, status, google;
  };
  std::atomic<int> code;
  service_.on_echo = [&](auto* call) { call->SetFailed(code, "a \"reason\"\n"); };
  using namespace rpc;
  for (const auto [ours, status, google] : {Case{STATUS_CANCELLED, 499, 1},
                                            {STATUS_FAILED, 500, 2},
                                            {4242, 500, 2},
                                            {STATUS_INVALID_ARGUMENT, 400, 3},
                                            {STATUS_TIMEOUT, 504, 4},
                                            {STATUS_NOT_FOUND, 404, 5},
                                            {STATUS_ALREADY_EXISTS, 409, 6},
                                            {STATUS_PERMISSION_DENIED, 403, 7},
                                            {STATUS_RESOURCE_EXHAUSTED, 429, 8},
                                            {STATUS_FAILED_PRECONDITION, 400, 9},
                                            {STATUS_ABORTED, 409, 10},
                                            {STATUS_OUT_OF_RANGE, 400, 11},
                                            {STATUS_NOT_SUPPORTED, 501, 12},
                                            {STATUS_INTERNAL, 500, 13},
                                            {STATUS_MALFORMED_DATA, 500, 13},
                                            {STATUS_NO_PEER, 503, 14},
                                            {STATUS_DATA_LOSS, 500, 15},
                                            {STATUS_UNAUTHENTICATED, 401, 16}}) {
    code = ours;
    const RawHttpMessage reply = Ask("GET /");
    EXPECT_TRUE(Fails(reply, status, google, "a \"reason\"\n")) << ours;
    EXPECT_EQ(reply.header("rpc-error-code"), std::to_string(ours));
  }
  EXPECT_TRUE(Fails(Ask("GET /v1/unwritten"), 501, 12));
  EXPECT_TRUE(Fails(Ask("POST /v1/collect", "{}"), 501, 12, "no stream from the client"));
}

TEST_P(Rest, SendsTheDetailsOfAFailure) {
  service_.on_echo = [](RpcServerController* call) {
    Book book;
    book.set_title("t");
    Status failure(rpc::STATUS_NOT_FOUND, "no");
    failure.AddDetail(book);
    call->SetFailed(failure);
  };
  EXPECT_EQ(Ask("GET /").body, R"({"code":5,"message":"no","details":[)"
                               R"({"@type":"type.googleapis.com/flare.test.Book","title":"t"}]})");
}

TEST_P(Rest, StreamsALineForEachMessageAndOneForAFailure) {
  const RawHttpMessage reply = Ask("GET /v1/watch/a?pageSize=2");
  const std::string line = "{\"result\":{\"name\":\"a\",\"pageSize\":2}}\n";
  EXPECT_EQ(reply.header("content-type"), "application/x-ndjson");
  EXPECT_EQ(reply.body, line + line);
  EXPECT_EQ(Ask("GET /v1/watch/a").status(), 200);
  EXPECT_EQ(Ask("POST /v1/watch?pageSize=1&flag=1", "{}").body,
            "{\"result\":{}}\n{\"error\":{\"code\":10,\"message\":\"gone\",\"details\":[]}}\n");
  EXPECT_TRUE(Fails(Ask("GET /v1/watch/a?flag=1"), 409, 10, "gone"));
  EXPECT_TRUE(Fails(Ask("GET /v1/watch/a?pageSize=x"), 400, 3, "\"pageSize\""));
}

TEST_P(Rest, TellsASilentStreamThatItsClientHasGone) {
  static std::atomic<int> told;
  told = 0;
  options_.shutdown_timeout = {};
  service_.on_echo = [](RpcServerController* call) { told += call->WaitForCancellation(); };
  const auto leave = [](std::unique_ptr<AnyHttpPeer> peer) {
    RawHttpMessage reply = peer->Read();
    ASSERT_TRUE(peer->ReadChunk(&reply));  // With input unread, closing would reset the connection.
  };
  leave(Send("GET /v1/watch/a?pageSize=1"));
  EXPECT_TRUE(Eventually([] { return told == 1; }));
  if (GetParam() == HttpVersion::V_2) return;
  leave(Send("POST /rpc/flare.test.Library.Watch", R"({"pageSize":1})"));
  EXPECT_TRUE(Eventually([] { return told == 2; }));
}

TEST_P(Rest, JoinsAStreamOfHttpBodies) {
  const RawHttpMessage reply =
      Ask("POST /v1/download?pageSize=3", "ab", "Content-Type: text/csv\r\n");
  EXPECT_EQ(reply.header("content-type"), "text/csv");
  EXPECT_EQ(reply.body, "ababab");
  const RawHttpMessage empty =
      Ask("POST /v1/download?pageSize=3", "", "Content-Type: text/csv\r\n");
  EXPECT_EQ(empty.status(), 200);
  EXPECT_EQ(empty.body, "");
}

// What a call has on every protocol.

TEST_P(Rest, CarriesMetadataAndADeadline) {
  service_.on_echo = [](RpcServerController* call) {
    call->SetResponseMetadata("x-back", call->GetRequestMetadata().TryGet("x-there").value_or(""));
    call->SetResponseTrailer("x-timed", call->GetTimeout() ? "yes" : "no");
  };
  const RawHttpMessage reply = Ask("GET /", "", "X-There: 1\r\nRpc-Timeout: 600000\r\n");
  EXPECT_EQ(reply.header("x-back"), "1");
  EXPECT_EQ(reply.header("rpc-trailer-x-timed"), "yes");
  EXPECT_TRUE(Fails(Ask("GET /", "", "Rpc-Timeout: soon\r\n"), 400, 3, "Rpc-Timeout"));
}

TEST_P(Rest, PassesTheFiltersTheAuthenticatorAndTheInterceptorsOnce) {
  static std::atomic<int> steps;  // A decimal digit for each.
  static constexpr auto note = [](int step) { steps = steps * 10 + step; };
  struct Filter : HttpFilter {
    Action OnFilter(HttpRequest* request, HttpResponse* response, HttpServerContext*) override {
      note(1);
      if (!request->headers().contains("X-Stop")) return Action::KeepProcessing;
      response->set_status(HttpStatus::Forbidden);
      response->set_body("stopped");
      return Action::EarlyReturn;
    }
  };
  struct Guard : Authenticator {
    Expected<std::string> Authenticate(const Call& call) override {
      note(2);
      if (call.metadata.contains("Authorization")) return std::string("ann");
      return Status(rpc::STATUS_UNAUTHENTICATED, "who?");
    }
  };
  struct Interceptor : ServerInterceptor {
    Status OnCallStart(const google::protobuf::MethodDescriptor&, RpcServerController*) override {
      note(3);
      return {};
    }
  };
  server().AddHttpFilter(std::make_unique<Filter>());
  server().SetAuthenticator(std::make_unique<Guard>());
  server().AddInterceptor(std::make_unique<Interceptor>());
  steps = 0;
  EXPECT_TRUE(
      Echoes(Ask("PUT /v1/items/1", R"({"name":"n"})", "Authorization: a\r\n"), "id: 1 name: 'n'"));
  EXPECT_EQ(steps.exchange(0), 123);
  EXPECT_TRUE(Fails(Ask("GET /v1/items/x"), 401, 16, "who?"));
  EXPECT_EQ(steps.exchange(0), 12);
  EXPECT_EQ(Ask("GET /v1/watch/a", "", "X-Stop: 1\r\n").body, "stopped");
  EXPECT_EQ(Ask("PATCH /v1/items/1", "", "X-Stop: 1\r\n").body, "stopped");
  EXPECT_TRUE(Fails(Ask("PATCH /v1/items/1"), 405, 12));
  EXPECT_EQ(Ask("GET /openapi.json").status(), 401);
}

TEST_P(Rest, SharesTheLimitAndTheMetricsOfItsMethod) {
  options_.method_limits["flare.test.Library.Echo"].max_ongoing_requests = 1;
  fiber::Latch entered(1);
  fiber::Latch released(1);
  service_.on_echo = [&](auto*) {
    entered.count_down();
    released.wait();
  };
  const auto first = Send("POST /rpc/flare.test.Library.Echo", "{}");
  entered.wait();
  const RawHttpMessage refusal = Ask("GET /");
  EXPECT_TRUE(Fails(refusal, 503, 14, "max_ongoing_requests"));
  EXPECT_EQ(refusal.header("rpc-never-started"), "1");
  released.count_down();
  EXPECT_EQ(first->Read().status(), 200);
  EXPECT_TRUE(
      Has(Ask("GET /metrics").body, R"(method="flare.test.Library.Echo",status="overloaded"})"));
}

// Beside plain handlers.

TEST_P(Rest, SharesItsPathsWithPlainHandlers) {
  server().AddHttpHandler("/v1/items/{item}", Says("same", HttpMethod::Patch));
  server().AddHttpHandler("/v1/items/0", Says("closer"));
  server().AddHttpPrefixHandler("/v1/custom", Says("wider"));
  server().SetDefaultHttpHandler(Says("default"));
  EXPECT_TRUE(Echoes(Ask("GET /v1/items/1"), "id: 1"));
  EXPECT_EQ(Ask("PATCH /v1/items/1").body, "same");
  EXPECT_EQ(Ask("POST /v1/items/1").header("allow"), "GET, HEAD, PUT, DELETE, PATCH");
  EXPECT_EQ(Ask("GET /v1/items/0").body, "closer");
  EXPECT_EQ(Ask("GET /v1/custom/a").body, "wider");
  EXPECT_TRUE(Echoes(Ask("OPTIONS /v1/custom/a"), "name: 'a'"));
  EXPECT_EQ(Ask("GET /v2").body, "default");
  EXPECT_EQ(Ask("GET /v1/raw").header("allow"), "POST");
}

TEST_P(Rest, FailsStartIfAPlainHandlerTakesTheSameRequests) {
  server().AddHttpHandler("/v1/items/{item}", Says("clash"));
  EXPECT_FALSE(Start());
}

TEST_P(Rest, IsNotServedUnlessJsonIs) {
  server().AddProtocols({"http", "http+pb", "grpc"});
  EXPECT_EQ(Ask("GET /v1/items/1").status(), 404);
  EXPECT_EQ(Ask("GET /openapi.json").status(), 404);
}

}  // namespace
}  // namespace flare::test
