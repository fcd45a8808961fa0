// Who gets in, and what gets out: filters, the authenticator, exceptions and the status page.
#include <fmt/core.h>
#include <gflags/gflags.h>
#include <glog/logging.h>

#include <atomic>
#include <functional>
#include <memory>
#include <mutex>
#include <stdexcept>
#include <string>

#include "flare/fiber/this_fiber.h"
#include "tests/rpc/any_http_peer.h"
#include "tests/rpc/stream_fixture.h"

DEFINE_string(pg_dsn, "host=db password=hunter2", "Holds a secret that its name does not suggest.");
DEFINE_string(region, "north", "Harmless.");
DEFINE_int32(batch, 4711, "Harmless.");
DEFINE_int32(card_pin, 8642, "A number that is a secret.");

namespace flare::test {
namespace {

using Verdict = Expected<std::string, Status>;
using Action = HttpFilter::Action;

constexpr const char* kStreamingSchemes[] = {"flare", "http+pb", "http+json", "grpc"};
constexpr const char* kHttpSchemes[] = {"http+pb", "grpc"};
constexpr HttpVersion kVersions[] = {HttpVersion::V_1_1, HttpVersion::V_2};
constexpr char kEcho[] = "/rpc/flare.testing.EchoService.Echo";
constexpr char kJson[] = "Content-Type: application/json\r\n";

class Guards : public ::testing::Test, private google::LogSink {
 protected:
  Guards() { google::AddLogSink(this); }
  ~Guards() override { google::RemoveLogSink(this); }

  void Make(Server::Options options = {}) {
    server_ = std::make_unique<StreamServer>(std::move(options));
    server_->server.AddHttpHandler(
        "/who", NewHttpGetHandler([](auto&, HttpResponse* response, HttpServerContext* context) {
          response->set_body(context->principal);
        }));
  }

  void Filter(std::function<Action(HttpRequest&, HttpResponse&)> filter) {
    struct Adapter : HttpFilter {
      Action OnFilter(HttpRequest* request, HttpResponse* response, HttpServerContext*) override {
        return run(*request, *response);
      }
      std::function<Action(HttpRequest&, HttpResponse&)> run;
    };
    auto adapter = std::make_unique<Adapter>();
    adapter->run = std::move(filter);
    server_->server.AddHttpFilter(std::move(adapter));
  }

  void Authenticate(std::function<Verdict(const Authenticator::Call&)> judge) {
    struct Adapter : Authenticator {
      Verdict Authenticate(const Call& call) override { return run(call); }
      std::function<Verdict(const Call&)> run;
    };
    auto adapter = std::make_unique<Adapter>();
    adapter->run = std::move(judge);
    server_->server.SetAuthenticator(std::move(adapter));
  }

  // Each returns the reply, or else the code and the text of the failure.
  std::string Unary(const std::string& scheme, const char* user = nullptr) {
    const auto reply = StubFor(scheme, user).Echo(Saying("a"), &controller_);
    return reply ? reply->body() : Describe(reply.error());
  }
  std::string Download(const std::string& scheme, const char* user = nullptr) {
    auto reader = StubFor(scheme, user).EchoStreamResponse(Saying("a"), &controller_);
    const Strings bodies = ReadAll(reader);
    return reader.status().ok() ? bodies.at(0) : Describe(reader.status());
  }

  static RawHttpMessage Ask(const Endpoint& port, std::string_view line, std::string_view fields,
                            HttpVersion version = HttpVersion::V_1_1, std::string_view body = "") {
    return AnyHttpPeer(port, version)
        .Send(fmt::format("{} HTTP/1.1\r\n{}{}Content-Length: {}\r\n\r\n{}", line, fields,
                          Has(fields, "Host") ? "" : "Host: localhost\r\n", body.size(), body))
        .Read();
  }
  RawHttpMessage Get(const std::string& path, std::string_view fields = "") const {
    return Ask(server_->address, "GET " + path, fields);
  }
  std::string Query() const { return "?token=" + server_->server.GetInspectToken(); }

  // The first line of the log that has `part`.
  std::string Logged(const std::string& part) {
    const std::lock_guard lock(mutex_);
    for (const std::string& line : log_) {
      if (Has(line, part)) return line;
    }
    return "";
  }

  // The caller's `answer` hides the exception, and leads to it.
  void ExpectReference(const std::string& answer, const std::string& thrown) {
    EXPECT_FALSE(Has(answer, thrown)) << answer;
    const size_t at = answer.find("(reference ");
    ASSERT_NE(at, std::string::npos) << answer;
    EXPECT_TRUE(Has(Logged(answer.substr(at, answer.find(')', at) - at)), thrown)) << answer;
  }

  std::mutex mutex_;
  Strings log_;
  Runtime runtime_{WithWorkers(2)};
  RpcClientController controller_;
  std::unique_ptr<StreamServer> server_;

 private:
  static std::string Describe(const Status& failure) {
    return fmt::format("{} {}", failure.code(), failure.message());
  }

  Stub StubFor(const std::string& scheme, const char* user) {
    controller_.Reset();
    controller_.SetTimeout(kPatience);
    if (user) controller_.SetRequestMetadata("user", user);
    return Stub(scheme + "://" + server_->address.ToString());
  }

  void send(google::LogSeverity, const char*, const char*, int, const google::LogMessageTime&,
            const char* message, size_t length) override {
    const std::lock_guard lock(mutex_);
    log_.emplace_back(message, length);
  }
};

std::string Failure(int code, std::string_view text) { return fmt::format("{} {}", code, text); }

Action RequireUser(HttpRequest& request, HttpResponse& response) {
  response.headers().Set("x-seen", "yes");
  if (request.headers().contains("user")) return Action::KeepProcessing;
  response.set_status(HttpStatus::Unauthorized);
  response.set_body("who are you?");
  return Action::EarlyReturn;
}

TEST_F(Guards, AFilterRefusesCallsAndStreamsInTheirOwnDialects) {
  Make();
  Filter(RequireUser);
  server_->Start();
  const std::string refused = Failure(rpc::STATUS_UNAUTHENTICATED, "who are you?");
  for (const char* scheme : kHttpSchemes) {
    SCOPED_TRACE(scheme);
    EXPECT_EQ(Unary(scheme), refused);
    EXPECT_EQ(Download(scheme), refused);
    EXPECT_EQ(Unary(scheme, "ann"), "a");
    EXPECT_EQ(Download(scheme, "ann"), "a");
  }
  EXPECT_EQ(Unary("flare"), "a");
  for (const HttpVersion version : kVersions) {
    const auto post = [&](const std::string& path, const std::string& fields) {
      return Ask(server_->address, "POST " + path, fields, version, "{}");
    };
    const RawHttpMessage call = post(kEcho, std::string(kJson) + "Rpc-SeqNo: 7\r\n");
    EXPECT_EQ(call.status(), 401);
    EXPECT_EQ(call.body, "who are you?");
    EXPECT_EQ(call.header("rpc-seqno"), "7");
    EXPECT_EQ(call.header("x-seen"), "yes");
    EXPECT_EQ(post(kEcho, std::string(kJson) + "user: ann\r\n").header("x-seen"), "yes");
    EXPECT_EQ(post("/a.B/C", "Content-Type: application/grpc\r\n").header("x-seen"), "yes");
  }
}

TEST_F(Guards, AFilterSeesWhatTheDialectWouldRefuse) {
  Make();
  Filter(RequireUser);
  server_->Start();
  for (const HttpVersion version : kVersions) {
    const auto status = [&](const std::string& line, const std::string& fields) {
      return Ask(server_->address, line, fields, version).status();
    };
    for (const auto& [line, usual] :
         {std::pair("POST /rpc/no.Such.Method", 404),
          {"OPTIONS /rpc/flare.testing.EchoService.Echo", 405},
          {"GET /rpc/flare.testing.EchoService.EchoStreamResponse", 405}}) {
      EXPECT_EQ(status(line, kJson), 401) << line;
      EXPECT_EQ(status(line, std::string(kJson) + "user: ann\r\n"), usual) << line;
    }
  }
}

TEST_F(Guards, AFilterThatAnswersWithAnEmpty200HasNotCalledTheMethod) {
  Make();
  Filter([](auto&, auto&) { return Action::EarlyReturn; });
  server_->Start();
  for (const char* scheme : {"http+pb", "http+pb", "grpc"}) {
    EXPECT_TRUE(Unary(scheme).starts_with("99 ")) << scheme;
  }
}

TEST_F(Guards, AFiltersChangesReachTheHandler) {
  Make();
  Filter([](HttpRequest& request, HttpResponse&) {
    request.headers().Set("user", "checked");
    request.set_body(Saying(std::to_string(request.body_size())).SerializeAsString());
    return Action::KeepProcessing;
  });
  server_->service.unary = [](const Request& request, Response* response, auto* controller) {
    response->set_body(request.body() +
                       std::string(*controller->GetRequestMetadata().TryGet("user")));
  };
  server_->Start();
  for (const char* scheme : kHttpSchemes) EXPECT_EQ(Unary(scheme, "forged"), "3checked");
}

Verdict NameTheUser(const Authenticator::Call& call) {
  EXPECT_NE(!call.method, !call.http_request);
  this_fiber::SleepFor(std::chrono::milliseconds(1));
  if (const auto user = call.metadata.TryGet("user")) return std::string(*user);
  call.controller->SetResponseMetadata("WWW-Authenticate", "User");
  return Status(rpc::STATUS_UNAUTHENTICATED, "no user");
}

TEST_F(Guards, TheAuthenticatorJudgesEveryCallAndNamesItsCaller) {
  Make();
  Authenticate(NameTheUser);
  server_->service.unary = [](auto&, Response* response, RpcServerController* controller) {
    response->set_body(std::string(controller->GetPrincipal()));
  };
  server_->Start();
  const std::string refused = Failure(rpc::STATUS_UNAUTHENTICATED, "no user");
  EXPECT_EQ(Unary("baidu-std"), refused);
  EXPECT_EQ(Unary("baidu-std", "ann"), "ann");
  for (const char* scheme : kStreamingSchemes) {
    SCOPED_TRACE(scheme);
    EXPECT_EQ(Unary(scheme), refused);
    EXPECT_EQ(Download(scheme), refused);
    EXPECT_EQ(Unary(scheme, "ann"), "ann");
    EXPECT_EQ(Download(scheme, "ann"), "a");
  }
  for (const HttpVersion version : kVersions) {
    EXPECT_EQ(Ask(server_->address, "GET /who", "user: ann\r\n", version).body, "ann");
    // Neither body could be read, and that is not found out.
    for (const std::string path : {"/who", kEcho}) {
      const RawHttpMessage answer =
          Ask(server_->address, "POST " + path, std::string(kJson) + "Content-Encoding: gzip\r\n",
              version, "?");
      EXPECT_EQ(answer.status(), 401);
      EXPECT_EQ(answer.header("www-authenticate"), "User");
    }
  }
}

TEST_F(Guards, TheAuthenticatorLetsProbesAndTheAdminPortBe) {
  Make({.admin_address = "127.0.0.1:0"});
  Authenticate(NameTheUser);
  Filter([](HttpRequest& request, auto&) {
    if (request.query() == "detour") request.set_uri("/who");
    return Action::KeepProcessing;
  });
  server_->Start();
  EXPECT_EQ(Get("/healthz").status(), 200);
  EXPECT_EQ(Get("/readyz").status(), 200);
  EXPECT_EQ(Ask(server_->address, "POST /rpc/grpc.health.v1.Health.Check", kJson,
                HttpVersion::V_1_1, "{}")
                .status(),
            200);
  EXPECT_EQ(Get("/healthz?detour").status(), 401);
  EXPECT_EQ(Get("/metrics").status(), 401);
  EXPECT_EQ(Get("/inspect" + Query()).status(), 401);
  EXPECT_EQ(Ask(server_->server.GetAdminAddress(), "GET /metrics", "").status(), 200);
}

TEST_F(Guards, EveryExceptionHasItsLineInTheLogAndStaysThere) {
  std::atomic<int> thrown{0};
  const auto fail = [&](auto&&...) {
    throw std::runtime_error(fmt::format("secret-{}.", ++thrown));
  };
  const auto last = [&] { return fmt::format("secret-{}.", thrown.load()); };
  const auto fail_for = [fail](const HttpHeaders& fields, std::string_view user) {
    if (fields.TryGet("user") == user) fail();
  };
  struct Throwing : ServerInterceptor {
    Status OnCallStart(const google::protobuf::MethodDescriptor&,
                       RpcServerController* controller) override {
      run(controller->GetRequestMetadata().http_fields(), "interceptor");
      return {};
    }
    std::function<void(const HttpHeaders&, std::string_view)> run;
  };
  Make();
  auto interceptor = std::make_unique<Throwing>();
  interceptor->run = fail_for;
  server_->server.AddInterceptor(std::move(interceptor));
  Filter([=](HttpRequest& request, auto&) {
    fail_for(request.headers(), "filter");
    return Action::KeepProcessing;
  });
  Authenticate([=](const Authenticator::Call& call) {
    fail_for(call.metadata, "authenticator");
    return Verdict("anybody");
  });
  server_->service.unary = fail;
  server_->service.download = fail;
  server_->server.AddHttpHandler("/throw", NewHttpGetHandler(fail));
  server_->Start();

  const auto check = [&](const std::string& answer) { ExpectReference(answer, last()); };
  check(Unary("baidu-std"));
  for (const char* user : {"handler", "interceptor", "authenticator", "filter"}) {
    for (const char* scheme : kStreamingSchemes) {
      check(Unary(scheme, user));
      check(Download(scheme, user));
    }
    check(Get("/throw", fmt::format("user: {}\r\n", user)).body);
  }
  EXPECT_FALSE(Has(Get("/inspect/calls" + Query()).body, "secret-"));
}

TEST_F(Guards, AStormOfOneExceptionSharesItsLines) {
  Make();
  server_->service.unary = [](auto&&...) { throw std::runtime_error("the same"); };
  server_->Start();
  constexpr size_t kCalls = 200;
  for (size_t i = 0; i != kCalls; ++i) ExpectReference(Unary("flare"), "the same");
  const std::lock_guard lock(mutex_);
  EXPECT_LT(log_.size(), kCalls);
}

TEST_F(Guards, TheStatusPageNeedsTheTokenThatIsLogged) {
  Make();
  server_->Start();
  const std::string& token = server_->server.GetInspectToken();
  EXPECT_NE(token, Server().GetInspectToken());
  EXPECT_NE(Logged("http://" + server_->address.ToString() + "/inspect" + Query()), "");
  for (const std::string path :
       {"/inspect", "/inspect/page.js", "/inspect/flags", "/inspect/calls"}) {
    for (const std::string& query : {std::string(), std::string("?token="), Query() + "0"}) {
      const RawHttpMessage refusal = Get(path + query);
      EXPECT_EQ(refusal.status(), 403);
      EXPECT_FALSE(Has(refusal.body, token));
    }
    const RawHttpMessage page = Get(path + Query(), "Host: example.com\r\n");
    EXPECT_EQ(page.status(), 200);
    EXPECT_EQ(page.header("referrer-policy"), "no-referrer");
    EXPECT_EQ(Get(path, "Authorization: Bearer " + token + "\r\n").status(), 200);
  }
}

TEST_F(Guards, TheAdminPortIsOpenButNotToAnotherSitesPage) {
  Make({.admin_address = "127.0.0.1:0"});
  server_->Start();
  const auto get = [&](const std::string& path, const char* fields) {
    return Ask(server_->server.GetAdminAddress(), "GET " + path, fields);
  };
  EXPECT_EQ(get("/inspect/flags", "Host: 10.0.0.7:9090\r\n").status(), 200);
  EXPECT_FALSE(Has(get("/inspect", "").body, server_->server.GetInspectToken()));
  EXPECT_EQ(get("/inspect/flags", "Host: example.com\r\n").status(), 403);
  EXPECT_EQ(get("/inspect/flags", "Origin: http://example.com\r\n").status(), 403);
  EXPECT_EQ(get("/inspect/flags" + Query(), "Host: example.com\r\n").status(), 200);
  EXPECT_EQ(get("/metrics", "Host: example.com\r\n").status(), 200);
  EXPECT_EQ(get("/metrics", "Host: example.com\r\nAccept-Language: en\r\n").status(), 403);
  const char* like_node = "Host: example.com\r\nAccept-Language: *\r\nSec-Fetch-Mode: cors\r\n";
  EXPECT_EQ(get("/metrics", like_node).status(), 200);
}

TEST_F(Guards, TheStatusPageShowsOnlyFlagsThatAreKnownToBeHarmless) {
  Server::Options options;
  options.inspect_shown_flags = {"region"};
  Make(options);
  server_->Start();
  const std::string flags = Get("/inspect/flags" + Query()).body;
  EXPECT_TRUE(Has(flags, "pg_dsn") && Has(flags, "north") && Has(flags, "4711"));
  EXPECT_TRUE(Has(flags, R"("flare_server_admin_address","value":"")"));
  EXPECT_FALSE(Has(flags, "hunter2") || Has(flags, "8642"));
}

TEST_F(Guards, TheStatusPageMasksSecretsInFailures) {
  Make();
  server_->service.unary = [](auto&, auto*, RpcServerController* controller) {
    controller->SetFailed(
        "no pg://ann:hunter2@db/x, nor host=db password=hunter2 or {\"api_key\": \"a hunter2\"} as "
        "Bearer hunter2");
  };
  server_->Start();
  Unary("flare");
  const std::string calls = Get("/inspect/calls" + Query()).body;
  EXPECT_TRUE(Has(calls, "pg://***@db/x, nor host=db password=*** or")) << calls;
  EXPECT_FALSE(Has(calls, "hunter2")) << calls;
}

TEST_F(Guards, TheStatusPageDoesNotQuoteARequest) {
  Make();
  server_->Start();
  EXPECT_TRUE(Has(Ask(server_->address, std::string("POST ") + kEcho, kJson, HttpVersion::V_1_1,
                      R"({"body": 86428642})")
                      .body,
                  "cannot parse the request: "));  // Protobuf's reason may quote the value.
  const std::string calls = Get("/inspect/calls" + Query()).body;
  EXPECT_TRUE(Has(calls, R"("cannot parse the request")")) << calls;
}

}  // namespace
}  // namespace flare::test
