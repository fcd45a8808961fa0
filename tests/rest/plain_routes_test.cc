// Path parameters and the default handler of plain HTTP.
#include <gtest/gtest.h>

#include <string>

#include "flare/init.h"
#include "flare/rpc/server.h"
#include "tests/rpc/http_peer.h"

namespace flare::test {
namespace {

// Answers with its label and its parameters.
std::unique_ptr<HttpHandler> Says(const std::string& label, HttpMethod method = HttpMethod::Get) {
  return NewHttpHandler(method, [=](auto&, HttpResponse* response, HttpServerContext* context) {
    std::string text = label;
    for (const HttpPathParameter& parameter : context->path_parameters) {
      text.append(" ").append(parameter.name).append("=");
      text.append(context->GetPathParameter(parameter.name));
    }
    response->set_body(text.append(context->GetPathParameter("absent")));
  });
}

class PlainRoutes : public testing::Test {
 protected:
  bool Start() {
    address_ = server_.ListenOn(EndpointFromIpv4("127.0.0.1", 0));
    return server_.Start();
  }

  RawHttpMessage Ask(const std::string& line) {
    return HttpPeer(RawPeer::ConnectTo(address_))
        .Send(line + " HTTP/1.1\r\nHost: h\r\n\r\n")
        .Read();
  }

  Runtime runtime_;
  Server server_;
  Endpoint address_;
};

TEST_F(PlainRoutes, GiveAHandlerTheParametersOfItsOwnPath) {
  server_.AddHttpHandler("/items/{id}", Says("get"));
  server_.AddHttpHandler("/items/{name}", Says("delete", HttpMethod::Delete));
  server_.AddHttpHandler("/items/new", Says("exact"));
  server_.AddHttpHandler("/files/{owner}/{path=**}", Says("file"));
  server_.AddHttpPrefixHandler("/items", Says("prefix"));
  ASSERT_TRUE(Start());
  EXPECT_EQ(Ask("GET /items/a%20b?id=2").body, "get id=a b");
  EXPECT_EQ(Ask("DELETE /items/7").body, "delete name=7");
  EXPECT_EQ(Ask("GET /items/new").body, "exact");
  EXPECT_EQ(Ask("GET /items/7/parts").body, "prefix");
  EXPECT_EQ(Ask("GET /files/me/a/b%2Fc").body, "file owner=me path=a/b%2Fc");
  EXPECT_EQ(Ask("GET /files/me/../you").status(), 404);
  const RawHttpMessage refusal = Ask("PUT /items/7");
  EXPECT_EQ(refusal.status(), 405);
  EXPECT_EQ(refusal.header("allow"), "GET, HEAD, DELETE");
}

TEST_F(PlainRoutes, TakeTheParametersFromThePathThatAFilterLeaves) {
  struct Rewriter : HttpFilter {
    Action OnFilter(HttpRequest* request, HttpResponse*, HttpServerContext*) override {
      request->set_uri("/items" + request->uri());
      return Action::KeepProcessing;
    }
  };
  server_.AddHttpFilter(std::make_unique<Rewriter>());
  server_.AddHttpHandler("/items/{id}", Says("item"));
  server_.AddHttpHandler("/{other}", Says("other"));
  ASSERT_TRUE(Start());
  EXPECT_EQ(Ask("GET /7").body, "item id=7");
}

TEST_F(PlainRoutes, LeaveToTheDefaultHandlerOnlyWhatHasNoRoute) {
  server_.AddProtocol("flare");
  server_.SetDefaultHttpHandler(Says("default"));
  ASSERT_TRUE(Start());
  EXPECT_EQ(Ask("GET /any/thing").body, "default");
  EXPECT_EQ(Ask("GET /healthz").body, "ok\n");
  EXPECT_EQ(Ask("DELETE /healthz").status(), 405);
  EXPECT_EQ(Ask("DELETE /any/thing").status(), 404);
}

TEST_F(PlainRoutes, FailStartIfTwoTemplatesDifferOnlyInNames) {
  server_.AddHttpHandler("/items/{id}", Says("one"));
  server_.AddHttpHandler("/items/{name}", Says("two"));
  EXPECT_FALSE(Start());
}

TEST_F(PlainRoutes, FailStartForABadTemplate) {
  server_.AddHttpHandler("/items/{id", Says("one"));
  EXPECT_FALSE(Start());
}

TEST_F(PlainRoutes, FailStartForAPrefixWithParameters) {
  server_.AddHttpPrefixHandler("/items/{id}", Says("one"));
  EXPECT_FALSE(Start());
}

}  // namespace
}  // namespace flare::test
