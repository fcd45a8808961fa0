#include "flare/rpc/trace.h"

#include <map>
#include <mutex>
#include <stdexcept>
#include <string>
#include <thread>
#include <vector>

#include "flare/fiber/async.h"
#include "flare/fiber/execution_local.h"
#include "flare/fiber/fiber.h"
#include "flare/fiber/future.h"
#include "flare/init/internal/otlp/settings.h"
#include "flare/rpc/internal/call/tracing.h"
#include "flare/rpc/internal/server/recent_calls.h"
#include "tests/rpc/stream_fixture.h"
#include "tests/support/eventually.h"

namespace flare::test {
namespace {

constexpr char kParent[] = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01";

// First calls Second from a fiber of its own, and Second answers with the trace that it is in.
class Traces : public ::testing::Test {
 protected:
  Traces() {
    probe_.service.first = [this](const Note& scheme, Note* response, RpcServerController*) {
      Probe_AsyncStub next(probe_.Uri(scheme.text()));
      *response = *fiber::BlockingGet(next.Second(Note()));
    };
    probe_.service.second = [](const Note&, Note* response, RpcServerController*) {
      const TraceContext& trace = GetCurrentTrace();
      response->set_text(trace.trace_id + "/" + trace.span_id + "/" + trace.state);
    };
    probe_.server.AddHttpHandler(
        "/trace", NewHttpGetHandler([](const HttpRequest&, HttpResponse* response, auto*) {
          response->set_body(GetCurrentTrace().trace_id);
        }));
    probe_.Start();
  }

  std::string Relay(const char* in, const char* out, const char* parent) {
    RpcClientController controller;
    controller.SetTimeout(kPatience);
    if (parent) controller.SetRequestMetadata("traceparent", parent);
    controller.SetRequestMetadata("tracestate", "vendor=1");
    return Probe_SyncStub(probe_.Uri(in)).First(NoteOf(out), &controller)->text();
  }

  Runtime runtime_{WithWorkers(2)};
  ProbeServer probe_;
};

TEST_F(Traces, CrossFibersAndProtocolsUnchangedWithoutAHook) {
  const std::string expected = "0af7651916cd43dd8448eb211c80319c/b7ad6b7169203331/vendor=1";
  EXPECT_EQ(Relay("flare", "http+pb", kParent), expected);
  EXPECT_EQ(Relay("http+pb", "flare", kParent), expected);
  EXPECT_EQ(Relay("grpc", "flare", kParent), expected);
  EXPECT_EQ(Relay("flare", "grpc", kParent), expected);
  EXPECT_EQ(Relay("flare", "flare", nullptr), "//");
  EXPECT_EQ(Relay("grpc", "grpc", nullptr), "//");
  EXPECT_EQ(Relay("flare", "baidu-std", kParent), expected);
}

TEST_F(Traces, TravelOverPlainHttp) {
  RpcChannel channel;
  ASSERT_TRUE(channel.Open(probe_.Uri("http")));
  std::thread([&] {
    StartTrace();
    HttpRequest request;
    request.set_uri("/trace");
    EXPECT_EQ(GetCurrentTrace().trace_id.size(), 32);
    EXPECT_EQ(channel.CallHttp(request)->body(), GetCurrentTrace().trace_id);
  }).join();
}

TEST_F(Traces, TravelWithStreams) {
  StreamServer host;
  host.service.download = [](auto&&, Writer& writer, auto*) {
    writer.Write(Saying<Response>(GetCurrentTrace().trace_id));
  };
  const std::string address = host.Start("");
  Fiber([&] {
    StartTrace();
    for (const char* scheme : {"flare", "grpc"}) {
      auto reader = Stub(scheme + address).EchoStreamResponse({}, nullptr);
      EXPECT_EQ(ReadAll(reader), Strings{GetCurrentTrace().trace_id}) << scheme;
    }
  }).join();
}

TEST_F(Traces, BeginWithoutTouchingParentsOrSiblings) {
  static fiber::ExecutionLocal<int> shared;
  Fiber([] {
    StartTrace();
    const std::string parents = GetCurrentTrace().trace_id;
    Event restarted;
    Fiber sibling([&] {
      EXPECT_TRUE(restarted.Await());
      EXPECT_EQ(GetCurrentTrace().trace_id, parents);
    });
    Fiber([&] {
      StartTrace();
      const std::string own = GetCurrentTrace().trace_id;
      EXPECT_NE(own, parents);
      Fiber([&] {
        EXPECT_EQ(GetCurrentTrace().trace_id, own);
        *shared = 7;
      }).join();
    }).join();
    restarted.Happen();
    sibling.join();
    EXPECT_EQ(GetCurrentTrace().trace_id, parents);
    EXPECT_EQ(*shared, 7) << "the variables are still shared";
  }).join();
}

TEST_F(Traces, BeginWithoutLeavingTheCall) {
  StreamServer host;
  host.service.unary = [&](auto&&, auto*, RpcServerController* controller) {
    StartTrace();
    Fiber([&] {
      StartTrace();
      const internal::CallScope* scope = internal::CallScope::Current();
      EXPECT_TRUE(scope && scope->deadline() == controller->GetTimeout());
    }).join();
  };
  RpcClientController controller;
  controller.SetTimeout(kPatience);
  EXPECT_TRUE(Stub(host.Start()).Echo({}, &controller));
}

TEST_F(Traces, GiveTheHookAChainOfSpans) {
  static std::mutex mutex;
  static std::map<std::string, std::pair<std::string, std::string>> by_parent;
  SetSpanHook([](const Span& span) {
    const std::lock_guard lock(mutex);
    const char* kind = span.kind == Span::Kind::kServer ? "serves " : "calls ";
    by_parent[std::string(span.parent_span_id)] = {kind + std::string(span.method),
                                                   span.context.span_id};
  });
  Relay("flare", "grpc", kParent);
  probe_.server.Stop();
  probe_.server.Join();
  SetSpanHook(nullptr);
  std::string chain;
  for (std::string id = "b7ad6b7169203331"; by_parent.contains(id); id = by_parent[id].second) {
    chain += by_parent[id].first + "; ";
  }
  EXPECT_EQ(chain,
            "serves flare.test.Probe.First; calls flare.test.Probe.Second; "
            "serves flare.test.Probe.Second; ");
}

// Collects the spans that end while it lives.
class Spans : public Traces {
 protected:
  struct Ended {
    std::string name;
    std::string id;
    std::string parent;
    std::map<std::string, Span::Attribute::Value> attributes = {};
  };

  Spans() {
    SetSpanHook([this](const Span& span) {
      const std::lock_guard lock(mutex_);
      Ended& ended = ended_.emplace_back(
          Ended{std::string(span.name), span.context.span_id, std::string(span.parent_span_id)});
      for (const auto& [key, value] : span.attributes) ended.attributes[key] = value;
    });
  }
  ~Spans() override { SetSpanHook(nullptr); }

  // Like "root(child,child(grandchild))", in the order in which they ended. Orphans are left out.
  std::string Tree(const std::string& parent = "") const {
    std::string tree;
    for (const Ended& span : ended_) {
      if (span.parent != parent) continue;
      const std::string below = Tree(span.id);
      tree += (tree.empty() ? "" : ",") + span.name + (below.empty() ? "" : "(" + below + ")");
    }
    return tree;
  }

  std::mutex mutex_;
  std::vector<Ended> ended_;
};

TEST_F(Spans, HangFromTheCallWhoseInterceptorStartedTheTrace) {
  struct Starter : ServerInterceptor {
    Status OnCallStart(const google::protobuf::MethodDescriptor&, RpcServerController*) override {
      StartTrace();
      return {};
    }
  };
  ProbeServer front;
  front.server.AddInterceptor(std::make_unique<Starter>());
  front.service.first = [&](auto&&, auto*, auto*) {
    EXPECT_TRUE(Probe_SyncStub(probe_.Uri()).Second(Note()));
  };
  front.Start();
  for (const bool in_another_trace : {false, true}) {
    ended_.clear();
    RpcClientController controller;
    controller.SetTimeout(kPatience);
    if (in_another_trace) controller.SetRequestMetadata("traceparent", kParent);
    ASSERT_TRUE(Probe_SyncStub(front.Uri()).First(Note(), &controller));
    EXPECT_EQ(Tree(), "flare.test.Probe/First(flare.test.Probe/Second(flare.test.Probe/Second))");
    EXPECT_EQ(ended_.size(), 3);
  }
}

TEST_F(Spans, KeepTheirParentWhenAHandlerStartsOneTraceAfterAnother) {
  probe_.service.first = [](auto&&, auto*, RpcServerController* controller) {
    for (const char* item : {"a", "b", "late"}) {
      if (item[0] == 'l') controller->WriteResponseImmediately();
      StartTrace();
      const ScopedSpan span(item);
    }
  };
  ASSERT_TRUE(CallFirst(Probe_SyncStub(probe_.Uri()), ""));
  probe_.server.Stop();
  probe_.server.Join();
  ASSERT_TRUE(Eventually([&] {
    const std::lock_guard lock(mutex_);
    return ended_.size() == 6;
  }));
  EXPECT_EQ(Tree(), "flare.test.Probe/First(a),flare.test.Probe/First(b),trace(late)");
}

TEST_F(Spans, NestByScopeAcrossFibersAndKeepExecutionLocals) {
  static fiber::ExecutionLocal<int> shared;
  Fiber([] {
    StartTrace();
    {
      const ScopedSpan outer("outer");
      *shared = 7;
      Fiber([] { const ScopedSpan inner("inner"); }).join();
    }
    const ScopedSpan next("next");
    EXPECT_EQ(*shared, 7);
  }).join();
  EXPECT_EQ(Tree(), "trace(outer(inner),next)");
}

TEST_F(Spans, AreNotRecordedOutsideASampledTrace) {
  Fiber([] {
    EXPECT_FALSE(ScopedSpan("outside").recording());
    StartTrace(/*sampled=*/false);
    ScopedSpan span("unsampled");
    span.SetAttribute("key", 1);
    span.SetStatus(Status(1));
    SetSpanAttribute("key", 1);
  }).join();
  EXPECT_TRUE(ended_.empty());
}

TEST_F(Spans, BoundTheirAttributesAndCanStillFail) {
  Fiber([] {
    StartTrace();
    try {
      ScopedSpan span("full");
      for (int i = 0; i < 200; ++i) span.SetAttribute(std::to_string(i), i);
      SetSpanAttribute("0", std::string(5000, 'x'));
      throw std::runtime_error("");
    } catch (const std::runtime_error&) {
      ScopedSpan span("failed");
      span.SetStatus(Status(rpc::STATUS_TIMEOUT));
    }
  }).join();
  using Value = Span::Attribute::Value;
  EXPECT_EQ(ended_.at(0).attributes.size(), 128 + 1);
  EXPECT_EQ(ended_.at(0).attributes["0"], Value(std::string(4096, 'x')));
  EXPECT_EQ(ended_.at(0).attributes["error.type"], Value("exception"));
  EXPECT_EQ(ended_.at(1).attributes["error.type"], Value("timeout"));
}

TEST_F(Traces, AreNamedAmongTheRecentCalls) {
  RpcClientController controller;
  controller.SetTimeout(kPatience);
  controller.SetRequestMetadata("traceparent", kParent);
  EXPECT_FALSE(Probe_SyncStub(probe_.Uri()).Unimplemented(Note(), &controller));
  EXPECT_EQ(internal::ReadRecentCalls().at(0).trace_id, "0af7651916cd43dd8448eb211c80319c");
}

TEST(TraceParent, IsIgnoredUnlessItIsValid) {
  const auto valid = [](size_t at, const std::string& replacement) {
    HttpHeaders headers;
    headers.Set("TraceParent", std::string(kParent).replace(at, replacement.size(), replacement));
    return internal::ReadTraceContext(headers).has_value();
  };
  EXPECT_TRUE(valid(0, "00"));
  EXPECT_TRUE(valid(0, "01" + std::string(kParent + 2) + "-more"));
  EXPECT_FALSE(valid(55, "-more"));
  EXPECT_FALSE(valid(0, "ff"));
  EXPECT_FALSE(valid(3, "A"));
  EXPECT_FALSE(valid(3, std::string(32, '0')));
  EXPECT_FALSE(valid(36, std::string(16, '0')));
}

TEST(OtlpSettings, AddThePathToThePathOfAnEndpointThatHasAHost) {
  const auto url_for = [](const std::string& endpoint) {
    std::vector<std::string> warnings;
    const auto settings =
        internal::ParseOtlpSettings({{"OTEL_EXPORTER_OTLP_ENDPOINT", endpoint}}, &warnings);
    EXPECT_EQ(warnings.size(), settings ? 0U : 1U) << endpoint;
    return settings ? settings->url : "none";
  };
  EXPECT_EQ(url_for("http://[::1]:4318/"), "http://[::1]:4318/v1/traces");
  EXPECT_EQ(url_for("https://localhost/a?b=c/"), "https://localhost/a/v1/traces?b=c/");
  // As from http://$HOST, where that is not set.
  EXPECT_EQ(url_for("http://"), "none");
  EXPECT_EQ(url_for("http://:4318"), "none");
}

TEST(OtlpSettings, WarnOfAFieldThatIsWrittenAsInHttpWithoutQuotingIt) {
  std::vector<std::string> warnings;
  const auto settings = internal::ParseOtlpSettings(
      {{"OTEL_TRACES_EXPORTER", "otlp"},
       {"OTEL_EXPORTER_OTLP_HEADERS", "Authorization: Basic c2VjcmV0MQ=="}},
      &warnings);
  ASSERT_TRUE(settings);
  EXPECT_TRUE(settings->headers.empty());
  ASSERT_EQ(warnings.size(), 1U);
  EXPECT_EQ(warnings[0].find("c2Vj"), std::string::npos);
}

}  // namespace
}  // namespace flare::test
