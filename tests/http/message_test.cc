#include <gtest/gtest.h>

#include <string>
#include <vector>

#include "flare/http/internal/h1/writer.h"
#include "flare/http/request.h"
#include "flare/http/response.h"

namespace flare::internal {
namespace {

std::string Written(const HttpRequest& request) {
  HttpHeadWriter writer;
  return std::string(WriteRequestHead(request, "example", writer));
}

std::string Written(HttpResponse response,
                    HttpPersistence persistence = HttpPersistence::kImplied) {
  response.headers().Set("Date", "today");
  HttpHeadWriter writer;
  return std::string(WriteResponseHead(HeadOf(response), persistence, writer));
}

TEST(HttpHeaders, MatchNamesInAnyCaseAndKeepTheirOrder) {
  HttpHeaders headers;
  headers.Append("Accept", "a");
  headers.Append("Empty", "");
  headers.Append("ACCEPT", "b: c");
  EXPECT_EQ(headers.TryGet("accept"), "a");
  EXPECT_EQ(headers.TryGet("empty"), "");
  EXPECT_EQ(headers.TryGet("Accep"), std::nullopt);
  EXPECT_EQ(headers.TryGetMultiple("accept"), (std::vector<std::string_view>{"a", "b: c"}));

  headers.Set("accept", "d");
  EXPECT_EQ(headers.TryGetMultiple("Accept"), std::vector<std::string_view>{"d"});
  EXPECT_TRUE(headers.Remove("aCCept"));
  EXPECT_FALSE(headers.Remove("Accept"));
  EXPECT_EQ(std::distance(headers.begin(), headers.end()), 1);
}

TEST(HttpHeaders, TakeViewsOfThemselves) {
  const std::string value(100, 'v');
  HttpHeaders headers;
  headers.Append("A", value);
  headers.Append("B", headers.begin()->value);
  headers.Set(headers.begin()->name, headers.begin()->value);
  EXPECT_EQ(headers.TryGet("A"), value);
  EXPECT_EQ(headers.TryGet("B"), value);
}

TEST(HttpRequest, SplitsAndDecodesItsQuery) {
  HttpRequest request;
  request.set_uri("/a%20b?q=dark+r%C3%A9d%26&flag&q=2&odd%20name=%zz%4&to=/x?y=z");
  EXPECT_EQ(request.path(), "/a%20b");
  EXPECT_TRUE(request.query().starts_with("q=dark+"));
  EXPECT_EQ(request.TryGetQueryParameter("q"), "dark réd&");
  EXPECT_EQ(request.TryGetQueryParameter("flag"), "");
  EXPECT_EQ(request.TryGetQueryParameter("odd name"), "%zz%4");
  EXPECT_EQ(request.TryGetQueryParameter("to"), "/x?y=z");
  EXPECT_EQ(request.TryGetQueryParameter("absent"), std::nullopt);
}

TEST(HttpWriter, NeverLetsTextStartALineOfItsOwn) {
  HttpRequest request;
  request.set_uri("a b\r\nX: é");
  request.headers().Append("A\r\nB: c", "d\r\n\r\nGET /");
  EXPECT_EQ(Written(request),
            "GET /a%20b%0D%0AX:%20%C3%A9 HTTP/1.1\r\nHost: example\r\nA__B__c: d    GET /\r\n\r\n");
}

TEST(HttpWriter, FramesMessagesItself) {
  HttpResponse response;
  response.headers().Append("content-length", "99");
  response.headers().Append("Transfer-Encoding", "chunked");
  response.set_body("hi");
  EXPECT_EQ(Written(response), "HTTP/1.1 200 OK\r\nDate: today\r\nContent-Length: 2\r\n\r\n");
  EXPECT_EQ(Written(response, HttpPersistence::kClose),
            "HTTP/1.1 200 OK\r\nDate: today\r\nConnection: close\r\nContent-Length: 2\r\n\r\n");
  response.set_status(HttpStatus::NoContent);
  EXPECT_EQ(Written(response), "HTTP/1.1 204 No Content\r\nDate: today\r\n\r\n");

  HttpRequest request;
  request.set_method(HttpMethod::Post);
  request.headers().Append("host", "other");
  EXPECT_EQ(Written(request), "POST / HTTP/1.1\r\nhost: other\r\nContent-Length: 0\r\n\r\n");
}

TEST(HttpWriter, WritesHeadsOfAnySize) {
  const std::string value(300'000, 'v');
  HttpRequest request;
  request.headers().Append("A", value);
  EXPECT_EQ(Written(request), "GET / HTTP/1.1\r\nHost: example\r\nA: " + value + "\r\n\r\n");
}

TEST(HttpWriter, FormatsDatesAsTheStandardShows) {
  EXPECT_EQ(FormatHttpDate(784111777), "Sun, 06 Nov 1994 08:49:37 GMT");
}

}  // namespace
}  // namespace flare::internal
