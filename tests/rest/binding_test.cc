// Rules that no compiled service has: wrong ones, and those of proto2.
#include "flare/rpc/internal/server/rest/binding.h"

#include <google/protobuf/descriptor.h>
#include <google/protobuf/descriptor.pb.h>
#include <google/protobuf/dynamic_message.h>
#include <google/protobuf/text_format.h>
#include <gtest/gtest.h>

#include <memory>
#include <string>
#include <utility>

#include "flare/init.h"
#include "flare/rpc/internal/server/rest/transcoder.h"
#include "flare/rpc/server.h"
#include "tests/rest/library.pb.h"
#include "tests/rpc/http_peer.h"

namespace flare::test {
namespace {

namespace pb = google::protobuf;

// Has one method, with the given rule, and is never called.
class ServiceWithRule : public Service {
 public:
  explicit ServiceWithRule(const std::string& rule, const std::string& type = ".flare.test.Item") {
    pb::FileDescriptorProto file;
    EXPECT_TRUE(pb::TextFormat::ParseFromString(
        R"(name: "rule.proto" dependency: "tests/rest/library.proto"
           enum_type { name: "Closed" value { name: "ONE" number: 1 } }
           message_type {
             name: "Old"
             field { name: "id" number: 1 label: LABEL_REQUIRED type: TYPE_INT32 }
             field { name: "kind" number: 2 label: LABEL_REQUIRED type_name: "Closed" }
           }
           service { name: "S" method { name: "M" input_type: ")" +
            type + "\" output_type: \"" + type + "\" options { [google.api.http] {" + rule + "}}}}",
        &file));
    descriptor_ = pool_.BuildFile(file)->service(0);
  }

  const pb::ServiceDescriptor* GetDescriptor() const override { return descriptor_; }
  void CallMethod(int, internal::ServerCall&) override { ADD_FAILURE(); }

 private:
  pb::DescriptorPool pool_{Item::descriptor()->file()->pool()};
  const pb::ServiceDescriptor* descriptor_;
};

bool Starts(const std::string& rule) {
  ServiceWithRule service(rule);
  Server server;
  server.AddService(&service);
  server.ListenOn(EndpointFromIpv4("127.0.0.1", 0));
  return server.Start();
}

TEST(RestBinding, FailsStartAndNamesTheRuleThatIsBroken) {
  const Runtime runtime;
  const std::pair<std::string, std::string> cases[] = {
      {"body: '*'", "needs one of get, put"},
      {"get: 'v1'", "does not start with '/'"},
      {"get: '/{name=**}/x'", "has a segment after \"**\""},
      {"get: '/{name={id}}'", "where it needs a segment"},
      {"get: '/rpc/x'", "below /rpc/"},
      {"get: '/{nmae}'", "flare.test.Item has no field nmae"},
      {"get: '/{name.x}'", "has no field name.x"},
      {"get: '/{tags}'", "cannot hold tags, which is repeated or a map"},
      {"get: '/{counts}'", "cannot hold counts"},
      {"get: '/{books.name}'", "cannot hold books"},
      {"get: '/{book}'", "cannot hold book, which is a message"},
      {"post: '/a' body: 'book.sequel'", "must be a top-level field"},
      {"post: '/{name}' body: 'name'", "both the body and in the path"},
      {"get: '/a' response_body: 'book.name'", "must be a top-level field"},
      {"custom { kind: 'PURGE' path: '/a' }", "\"PURGE\" is none of GET"},
      {"get: '/a' additional_bindings { get: '/b' additional_bindings { get: '/c' } }", "nest"}};
  for (const auto& [rule, words] : cases) {
    const ServiceWithRule service(rule);
    const auto bindings = internal::ReadRestBindings(*service.GetDescriptor()->method(0));
    ASSERT_FALSE(bindings) << rule;
    EXPECT_TRUE(Has(bindings.error().message(), "of S.M, "));
    EXPECT_TRUE(Has(bindings.error().message(), words)) << bindings.error().message();
  }
  EXPECT_FALSE(Starts(cases[0].first));
}

TEST(RestBinding, FailsStartOnlyIfTwoRoutesTakeTheSameRequests) {
  const Runtime runtime;
  const auto both = [](const std::string& first, const std::string& second) {
    return Starts(first + " additional_bindings {" + second + "}");
  };
  EXPECT_FALSE(both("get: '/a/{id}'", "get: '/{name=a/*}'"));
  EXPECT_FALSE(both("put: '/a/**:v'", "custom { kind: '*' path: '/a/{name=**}:v' }"));
  EXPECT_TRUE(both("get: '/a/{id}'", "put: '/a/{id}'"));
  EXPECT_TRUE(both("get: '/a/{id}'", "get: '/a/{id}:v'"));
  EXPECT_TRUE(both("get: '/a/{id}'", "get: '/a/b'"));
  EXPECT_TRUE(both("get: '/healthz'", "custom { kind: 'HEAD' path: '/healthz' }"));
}

TEST(RestBinding, FailsStartIfConnectWouldHideARoute) {
  const Runtime runtime;
  EXPECT_FALSE(Starts("get: '/S/M'"));
  EXPECT_TRUE(Starts("get: '/S/{name}'"));
}

TEST(RestBinding, LetsNoQueryReplaceAMessageThatThePathHasFilled) {
  for (const auto& [field, parameter] :
       {std::pair("boxed.value", "boxed=2"), std::pair("wait.seconds", "wait=2s")}) {
    const ServiceWithRule service(std::string("get: '/{") + field + "}'");
    const auto bindings = internal::ReadRestBindings(*service.GetDescriptor()->method(0));
    Item request;
    const Status status =
        internal::RestTranscoder(bindings->front(), std::string("/1?") + parameter, "")
            .Decode({}, &request);
    EXPECT_TRUE(Has(status.message(), "belongs in the path")) << request.ShortDebugString();
  }
}

TEST(RestBinding, KeepsTheRequiredFieldsAndClosedEnumsOfProto2) {
  const auto decode = [](const std::string& rule, std::string_view target, std::string_view body) {
    const ServiceWithRule service(rule, ".Old");
    const pb::MethodDescriptor& method = *service.GetDescriptor()->method(0);
    const auto bindings = internal::ReadRestBindings(method);
    pb::DynamicMessageFactory factory;
    const std::unique_ptr<pb::Message> request(factory.GetPrototype(method.input_type())->New());
    const Status status = internal::RestTranscoder(bindings->front(), target, "")
                              .Decode(CreateBufferSlow(body), request.get());
    std::string text;
    return status.ok() && pb::TextFormat::PrintToString(*request, &text) ? text : status.message();
  };
  EXPECT_EQ(decode("get: '/{id}'", "/7?kind=1", ""), "id: 7\nkind: ONE\n");
  EXPECT_EQ(decode("get: '/{id}'", "/7", ""), "required fields are missing: kind");
  EXPECT_TRUE(Has(decode("get: '/{id}'", "/7?kind=2", ""), "must be a value of Closed"));
  EXPECT_EQ(decode("put: '/{id}' body: '*'", "/7", R"({"id":1,"kind":"ONE"})"),
            "id: 7\nkind: ONE\n");
}

}  // namespace
}  // namespace flare::test
