// What the user hands to press: schemas, requests, limits and sweeps.

#include <google/protobuf/descriptor.h>
#include <google/protobuf/descriptor.pb.h>
#include <google/protobuf/message.h>
#include <google/protobuf/struct.pb.h>
#include <google/protobuf/text_format.h>
#include <google/protobuf/timestamp.pb.h>
#include <google/protobuf/wrappers.pb.h>
#include <gtest/gtest.h>

#include <filesystem>

#include "flare/base/internal/text.h"
#include "tests/tools/press/says.h"
#include "tests/tools/press/scratch_folder.h"
#include "tools/press/input/expectation.h"
#include "tools/press/input/http_requests.h"
#include "tools/press/input/request_text.h"
#include "tools/press/input/schema.h"
#include "tools/press/load/stages.h"
#include "tools/press/load/sweep.h"
#include "tools/press/report/limits.h"
#include "tools/press/report/result.h"
#include "tools/press/text.h"
#include "tools/press/units.h"

namespace flare::press {
namespace {

using namespace std::string_view_literals;

constexpr const char* kData = "tests/tools/press/data";
constexpr const char* kCart = "tests/tools/press/data/shop/cart.proto";

class Shop : public testing::Test {
 protected:
  // The requests in text format, with | between them.
  Expected<std::string> Read(std::string_view bytes) {
    return Read(bytes, schema_->Prototype(schema_->FindMethod("Remove").value()->input_type()));
  }
  Expected<std::string> Read(std::string_view bytes, const google::protobuf::Message& prototype) {
    const auto text = ReadTextFile(folder_.Write("requests", bytes));
    if (!text) return text.error();
    const auto requests = ParseRequests(*text, "file", prototype);
    if (!requests) return requests.error();
    google::protobuf::TextFormat::Printer printer;
    printer.SetSingleLineMode(true);
    std::string all;
    for (const Request& request : *requests) {
      std::string one;
      Draw draw;
      (void)printer.PrintToString(RequestFiller().Fill(request, draw), &one);
      all += fmt::format("{}{}", all.empty() ? "" : "|", Trim(one));
    }
    return all;
  }

  ScratchFolder folder_;
  std::unique_ptr<Schema> schema_ = Schema::Load({{kCart}, {kData}, {}}).value();
};

TEST_F(Shop, MethodsGoByAnyEndOfTheirNameThatIsUnique) {
  for (const char* name : {"shop.Cart.Add", "Cart.Add", "shop.Cart/Add", "/shop.Cart/Add"}) {
    EXPECT_EQ(schema_->FindMethod(name).value()->full_name(), "shop.Cart.Add");
  }
  EXPECT_TRUE(IsRefused(schema_->FindMethod("Add"), "shop.Cart.Add, shop.Wishlist.Add"));
}

TEST_F(Shop, AWrongMethodIsRefusedWithTheNearestNames) {
  EXPECT_TRUE(IsRefused(schema_->FindMethod("Cart.Remvoe"), "the nearest are shop.Cart.Remove,"));
}

TEST_F(Shop, ADescriptorSetServesAsWellAsTheSources) {
  const auto* cart = schema_->FindMethod("Remove").value()->service()->file();
  google::protobuf::FileDescriptorSet set;
  cart->CopyTo(set.add_file());
  EXPECT_TRUE(IsRefused(Schema::Load({{}, {}, {folder_.Write("set", set.SerializeAsString())}}),
                        "--include_imports"));
  cart->dependency(2)->CopyTo(set.add_file());
  const auto schema = Schema::Load({{}, {}, {folder_.Write("set", set.SerializeAsString())}});
  EXPECT_EQ(schema.value()->FindMethod("Remove").value()->output_type()->full_name(), "shop.Item");
  EXPECT_TRUE(IsRefused(Schema::Load({{}, {}, {kCart}}), "is not a descriptor set"));
}

TEST_F(Shop, ABrokenSchemaIsRefusedWithThePlace) {
  EXPECT_TRUE(IsRefused(Schema::Load({{kCart}, {}, {}}), "shop/item.proto: File not found. Name"));
  EXPECT_TRUE(IsRefused(Schema::Load({{"absent.proto"}, {}, {}}), "cannot read absent.proto"));
  const std::string path = folder_.Write("bad.proto", "syntax = 'proto3';\nmessage {");
  EXPECT_TRUE(IsRefused(Schema::Load({{path}, {}, {}}), "bad.proto:2: "));
}

TEST_F(Shop, ARequestWithoutARequiredFieldIsRefused) {
  const google::protobuf::UninterpretedOption_NamePart prototype;
  EXPECT_TRUE(IsRefused(Read(R"({"isExtension": true})", prototype), "name_part"));
  EXPECT_TRUE(IsRefused(Read("is_extension: true", prototype), "name_part"));
}

TEST_F(Shop, RequestFilesAreReadAsPeopleSaveThem) {
  for (const std::string_view file : {
           "{\"customer\":\"a\"}\n{\"customer\":\"}\"}"sv,
           "\xef\xbb\xbf{\"customer\":\"a\"}\r\n\r\n  \r\n{\"customer\":\"}\"}\r\n"sv,
           "{\n  \"customer\": \"a\"\n}\n{\n  \"customer\": \"}\"\n}\n"sv,
           "[\n  {\n    \"customer\": \"a\"\n  },\n  {\"customer\": \"}\"}\n]\n"sv,
       }) {
    EXPECT_EQ(Read(file).value(), R"(customer: "a"|customer: "}")") << file;
  }
  EXPECT_EQ(Read("\xff\xfe"
                 "c\0u\0s\0t\0o\0m\0e\0r\0:\0'\0z\0'\0"sv)
                .value(),
            R"(customer: "z")");
  EXPECT_EQ(Read(R"({"customer": "\"{\\"})").value(), R"(customer: "\"{\\")");
  EXPECT_EQ(Read("# An order.\r\nitems {\r\n  sku: 7\r\n}\r\n").value(), "items { sku: 7 }");
}

TEST_F(Shop, AWrongFieldIsRefusedWithItsLineAndTheNearestNames) {
  EXPECT_TRUE(IsRefused(Read("{}\n\n{\"custmer\": \"a\"}"),
                        "file:3: shop.Order has no field \"custmer\"; the nearest are customer,"));
  for (const char* nested :
       {R"({"items": [{"displayName": "x"}, {"suk": 1}]})",
        R"({"placed": "2020-01-01T00:00:00Z", "gifts": {"k": {"suk": 1}}})", "items { suk: 1 }"}) {
    EXPECT_TRUE(IsRefused(Read(nested), "shop.Item has no field \"suk\"; the nearest are sku,"));
  }
}

TEST_F(Shop, AWrongFieldOfTheTextFormatIsFoundAtAnyDepth) {
  for (const char* text :
       {"# a: 1\nitems: [{sku: 1}, <suk: 1>]", "customer: 'b: {'\ngifts { value { suk {} } }"}) {
    EXPECT_TRUE(IsRefused(Read(text), "file:2: shop.Item has no field \"suk\"; the nearest are"));
  }
  EXPECT_TRUE(IsRefused(Read("items { sku: 1 }\nsku: 1"), "file:2: shop.Order has no field"));
  EXPECT_TRUE(IsRefused(Read("items { sku: 1 }\n} sku: 1"), "file:2: "));
}

TEST_F(Shop, ARequestFileThatIsCutShortOrEmptyIsRefused) {
  EXPECT_TRUE(IsRefused(Read("{}\n{\"customer\": \"a"), "file:2: the JSON object that starts"));
  EXPECT_TRUE(IsRefused(Read("[{}, {}"), "array does not end"));
  EXPECT_TRUE(IsRefused(Read("{}\n7"), "file:2: expected a JSON object"));
  EXPECT_TRUE(IsRefused(Read("{\"items\": [{\"sku\": \"many\"}]}"), "file:1: "));
  EXPECT_TRUE(IsRefused(Read("// Orders\n{}"), "starts with a comment"));
  EXPECT_TRUE(IsRefused(Read("[]"), "holds no request"));
  EXPECT_TRUE(IsRefused(Read("\n"), "holds no request"));
}

TEST_F(Shop, ProtosAreFoundAsProtocFindsThem) {
  const auto finds = [](const std::string& proto, const std::vector<std::string>& path) {
    const auto schema = Schema::Load({{proto}, path, {}});
    if (!schema) return testing::AssertionFailure() << schema.error().message();
    return testing::AssertionResult((*schema)->FindMethod("Remove").has_value());
  };
  EXPECT_TRUE(finds("shop/cart.proto", {kData}));
  EXPECT_TRUE(finds("shop/cart.proto", {"docs", kData}));
  EXPECT_TRUE(finds("shop/cart.proto", {fmt::format("docs:{}/", kData)}));
  EXPECT_TRUE(finds("shop/cart.proto", {fmt::format("shop={}/shop", kData)}));
  EXPECT_TRUE(finds(std::filesystem::absolute(kCart), {fmt::format("./{}", kData)}));
  EXPECT_TRUE(Schema::Load({{"shop/item.proto", kCart, "shop/cart.proto"}, {kData}, {}}));

  std::filesystem::create_directory(folder_.Path("shop"));
  folder_.Write("shop/cart.proto", "");
  EXPECT_TRUE(IsRefused(Schema::Load({{kCart}, {folder_.Path(""), kData}, {}}), "is hidden by"));
}

TEST_F(Shop, WellKnownTypesTakeTheirJsonForms) {
  namespace pb = google::protobuf;
  EXPECT_EQ(Read("\"a}\"\n\"b\"", pb::StringValue()).value(), R"(value: "a}"|value: "b")");
  EXPECT_EQ(Read("[-1, 2]", pb::Int64Value()).value(), "value: -1|value: 2");
  EXPECT_EQ(Read("true", pb::BoolValue()).value(), "value: true");
  EXPECT_EQ(Read("{{counter 7}}", pb::Int32Value()).value(), "value: 7");
  EXPECT_EQ(Read("\"1970-01-01T00:01:00Z\"", pb::Timestamp()).value(), "seconds: 60");
  EXPECT_EQ(Read("seconds: 60", pb::Timestamp()).value(), "seconds: 60");
  EXPECT_EQ(Read("[1, 2]", pb::ListValue()).value(),
            "values { number_value: 1 } values { number_value: 2 }");
  EXPECT_EQ(Read(R"({"placed": "1970-01-01T00:01:00Z"})").value(), "placed { seconds: 60 }");
  EXPECT_TRUE(IsRefused(Read("\"noon\"", pb::Timestamp()), "file:1: "));
}

TEST_F(Shop, InputsPastTheLimitsOfSizeOrNestingAreRefused) {
  const std::string huge = folder_.Write("huge.proto", "");
  std::filesystem::resize_file(huge, 3'000'000'000);
  EXPECT_TRUE(IsRefused(ReadFile(huge), "exceeds 1024 MiB"));
  EXPECT_TRUE(IsRefused(LoadResult(huge), "exceeds 256 MiB"));
  EXPECT_TRUE(IsRefused(Schema::Load({{huge}, {}, {}}), "exceeds 256 MiB"));

  const std::string nested =
      "{\"a\": " + std::string(1 << 20, '[') + std::string(1 << 20, ']') + "}";
  EXPECT_TRUE(IsRefused(Read(nested), "file:1: it nests deeper than the limit of 100"));
  EXPECT_TRUE(IsRefused(FromJson(nested), "nests deeper"));
  std::string messages = "// It's deep.\n";
  for (int i = 0; i < 100'000; ++i) messages += "message M {";
  EXPECT_TRUE(IsRefused(Schema::Load({{folder_.Write("deep.proto", messages)}, {}, {}}),
                        "deep.proto: it nests deeper"));
  EXPECT_TRUE(Read("{\"customer\": \"" + std::string(1000, '[') + "\"}"));
}

TEST_F(Shop, AnOptionThatNestsInAngleBracketsIsRefusedToo) {
  std::string option = "option (o) = {";
  for (int i = 0; i < 200; ++i) option += "a <";
  EXPECT_TRUE(IsRefused(Schema::Load({{folder_.Write("deep.proto", option)}, {}, {}}),
                        "deep.proto: it nests deeper"));
}

TEST_F(Shop, AFileOfMoreRequestsThanMemoryWouldHoldIsRefused) {
  std::string objects;
  std::string paths;
  for (int i = 0; i <= 1'000'000; ++i) objects += "{}\n", paths += "/\n";
  EXPECT_TRUE(IsRefused(Read(objects), "file:1000001: a file may hold 1,000,000 requests"));
  EXPECT_TRUE(IsRefused(ParseHttpRequests(paths, "file", {}), "file:1000001: a file may hold"));
}

TEST_F(Shop, ExpectationsAreHeldAgainstTheFieldsOfAReply) {
  const auto& type = *schema_->FindMethod("Remove").value()->input_type();
  const auto order = ParseRequests("customer: 'ann lee' items {} placed { seconds: 5 }", "",
                                   schema_->Prototype(&type));
  const auto check = [&](std::string_view text) -> Expected<std::string> {
    const auto expectation = Expectation::Parse(text);
    if (!expectation) return expectation.error();
    const auto checks = ReplyChecks::Bind({*expectation}, type);
    if (!checks) return checks.error();
    Draw draw;
    const auto fault = checks->CheckReply(RequestFiller().Fill(order->front(), draw));
    return fault ? fault->cause + ", " + fault->detail : "";
  };
  for (const char* holds :
       {"reply.customer=bob|ann lee", "reply.customer ~ n l", "reply.items=01",
        "reply.placed.seconds>4.5", "reply.placed.nanos=0", "reply.gifts<1", "reply.customer!="}) {
    EXPECT_EQ(check(holds).value(), "") << holds;
  }
  EXPECT_EQ(check("reply.placed.seconds<5").value(), "expected reply.placed.seconds<5, got \"5\"");
  EXPECT_NE(check("reply.customer!=ann lee|bob").value(), "");

  EXPECT_TRUE(IsRefused(check("reply.custmer=a"), "the nearest are customer"));
  EXPECT_TRUE(IsRefused(check("reply.customer>1"), "is no number"));
  EXPECT_TRUE(IsRefused(check("reply.items=many"), "is never \"many\""));
  EXPECT_TRUE(IsRefused(check("reply.placed=1"), "name one of its fields"));
  EXPECT_TRUE(IsRefused(check("reply.items.sku=1"), "no single fields"));
  EXPECT_TRUE(IsRefused(check("status=fine"), "is never \"fine\""));
  EXPECT_TRUE(IsRefused(check("customer=a"), "reply.FIELD"));
  EXPECT_TRUE(IsRefused(check("reply.customer"), "in quotes"));
}

// Each entry, with its weight and its requests.
Expected<std::string> ReadHttp(std::string_view text) {
  const auto entries = ParseHttpRequests(text, "file", {"http://shop:80", "/api"});
  if (!entries) return entries.error();
  std::string all;
  const auto render = [](const Pattern& pattern) {
    Draw draw;
    std::string rendered;
    pattern.Render(draw, rendered);
    return rendered;
  };
  for (const HttpEntry& entry : *entries) {
    all += fmt::format("[{}:{:g}]", entry.name, entry.weight);
    for (const HttpPattern& request : entry.requests) {
      all += fmt::format("{} {};", ToStringView(request.method), render(request.target));
      for (const Header& header : request.headers)
        all += header.name + "=" + render(header.value) + ";";
      all += render(request.body);
    }
  }
  return all;
}

TEST(HttpRequests, AreReadAsRestClientsWriteThem) {
  const std::string file =
      "# The shop.\n### create: 3\nput /items/{{counter 7}} HTTP/1.1\nX-Key: a:b\n\n"
      "{\n\n# kept\n  \"n\": {{counter 7}}\n}\n\n### reads\n/a?x=1\n\nGET http://shop/b\n";
  const char* expected =
      "[create:3]PUT /api/items/7;X-Key=a:b;{\n\n# kept\n  \"n\": 7\n}"
      "[reads:1]GET /api/a?x=1;GET /b;";
  EXPECT_EQ(ReadHttp(file).value(), expected);
  std::string windows;
  for (const char c : file) windows += c == '\n' ? "\r\n" : std::string(1, c);
  EXPECT_EQ(ReadHttp(windows).value(), expected);
  EXPECT_EQ(ReadHttp("/a?x=1\nDELETE /b").value(),
            "[GET /api/a:1]GET /api/a?x=1;[DELETE /api/b:1]DELETE /api/b;");
}

TEST(HttpRequests, ThatAreWrongAreRefusedWithTheirLine) {
  EXPECT_TRUE(IsRefused(ReadHttp("\n{\"path\": 1}"), "file:2: expected a request"));
  EXPECT_TRUE(IsRefused(ReadHttp("GTE /a"), "file:1: HTTP has no method \"GTE\"; the nearest"));
  EXPECT_TRUE(IsRefused(ReadHttp("POST /a\n{\"n\": 1}"), "A blank line comes before a body"));
  EXPECT_TRUE(IsRefused(ReadHttp("POST /a\n\n< body.json"), "file:3: a body cannot come"));
  EXPECT_TRUE(IsRefused(ReadHttp("POST /a\n\n1\n{{id}}"), "file:4: {{id}} is no placeholder"));
  EXPECT_TRUE(IsRefused(ReadHttp("GET http://other/a"), "is not the --server_addr"));
  EXPECT_TRUE(IsRefused(ReadHttp("### a:0\n/a"), "must be a number above 0"));
  EXPECT_TRUE(IsRefused(ReadHttp("### a\n"), "holds no request"));
}

TEST(HttpRequests, HaveNothingButTheirBodyInTheirBody) {
  EXPECT_EQ(ReadHttp("POST /a\n\n{}\n\n// The next.\n# Reads.\n### b\n/b#top").value(),
            "[POST /api/a:1]POST /api/a;{}[b:1]GET /api/b;");
  EXPECT_EQ(ReadHttp("/a\r/b\r").value(), ReadHttp("/a\n/b\n").value());
  EXPECT_TRUE(IsRefused(ReadHttp("/a\n\nb/c\n/d"), "file:3: expected a request"));
  EXPECT_TRUE(IsRefused(ReadHttp("POST /a\n\n{}\n\nGET /b"), "file:5: a line of ### must"));
  EXPECT_TRUE(IsRefused(ReadHttp("POST /a\n\n--b\n\n< ./a.png"), "file:5: a body cannot come"));
  for (const char* file :
       {"POST /a\n\n{}\n\n> {% check() %}", "GET /a\n\n@id = 1", "@id = 1\n/a"}) {
    EXPECT_TRUE(IsRefused(ReadHttp(file), "press has no variables or scripts")) << file;
  }
}

TEST(HttpRequests, OfSeveralPartsHaveTheLineEndsThatThoseNeed) {
  EXPECT_TRUE(
      Says(ReadHttp("POST /a\ncontent-type: multipart/mixed\n\n--b\n\nGET /c\n--b--\n\n").value(),
           ";--b\r\n\r\nGET /c\r\n--b--"));
}

TEST(Stages, AreSteadyRampsOrSteps) {
  Settings settings;
  ASSERT_TRUE(ParseStages("2s@1k/s, 4s@0..100, 1s@10..30x3", settings).ok());
  std::string stages;
  for (const Stage& stage : settings.stages()) {
    stages +=
        fmt::format("{:g}:{:g}-{:g} ", stage.duration_s(), stage.from_rate(), stage.to_rate());
  }
  EXPECT_EQ(stages, "2:1000-1000 4:0-100 1:10-10 1:20-20 1:30-30 ");
  EXPECT_EQ(settings.duration_s(), 9);
  EXPECT_DOUBLE_EQ(settings.rate(), 2260 / 9.0);
  for (const char* wrong :
       {"10@100", "10s", "1s@5x3", "1s@1..2x1", "1s@1..2x101", "1s@0", "1s@1e9"}) {
    Settings fresh;
    EXPECT_TRUE(Says(ParseStages(wrong, fresh).message(), "--stages: ")) << wrong;
  }
}

TEST(Limits, AreReadWithTheirUnits) {
  const auto limits =
      ParseLimits("p99 <= 10 ms, P999<2s,errors<=0.1%,memory<=1MiB,qps>=2k").value();
  ASSERT_EQ(limits.size(), 5U);
  EXPECT_EQ(limits[0].bound, 10'000);
  EXPECT_EQ(limits[1].percentile, 99.9);
  EXPECT_EQ(limits[2].bound, 0.1);
  EXPECT_EQ(limits[3].bound, 1 << 20);
  EXPECT_EQ(limits[4].bound, 2000);
}

TEST(Limits, ThatAreUnclearAreRefused) {
  EXPECT_TRUE(IsRefused(ParseLimits("p99<=10"), "write it like p99<=10ms"));
  EXPECT_TRUE(IsRefused(ParseLimits("cpu<=0.7"), "write it like cpu<=70%"));
  EXPECT_TRUE(IsRefused(ParseLimits("qps<=5"), "write it like qps>=1000"));
  EXPECT_TRUE(IsRefused(ParseLimits("p99<=nanms"), "cannot read"));
  EXPECT_TRUE(IsRefused(ParseLimits("eror<=1%"), "the nearest are errors"));
  EXPECT_TRUE(IsRefused(ParseLimits("p99"), "in quotes"));
  EXPECT_TRUE(IsRefused(ParseLimits("p50<=+20"), "for compare p50<=+20%"));
  EXPECT_TRUE(IsRefused(ParseLimits("Get:cpu<=70%"), "a figure of the whole run"));
}

TEST(Sweeps, HaveTheUsualValuesUnlessGivenOthers) {
  const auto sweeps = ParseSweeps("connections,pending=2,5,payload").value();
  ASSERT_EQ(sweeps.size(), 3U);
  EXPECT_EQ(*sweeps[0].values().rbegin(), 1000);
  EXPECT_EQ(std::vector(sweeps[1].values().begin(), sweeps[1].values().end()),
            std::vector({2., 5.}));
  EXPECT_EQ(*sweeps[2].values().rbegin(), 1e7);
  EXPECT_TRUE(IsRefused(ParseSweeps("threads"), "choose connections, pending or payload"));
  EXPECT_TRUE(IsRefused(ParseSweeps("pending=1,0"), "not \"0\""));
}

TEST(Units, KeepThreeDigitsAndNeverRoundErrorsAway) {
  EXPECT_EQ(FormatMicros(999.7), "1.00 ms");
  EXPECT_EQ(FormatMicros(41.26), "41.3 us");
  EXPECT_EQ(FormatCount(1234567), "1,234,567");
  EXPECT_EQ(FormatPercent(0.0002), "0.0002%");
}

TEST(Text, FromAStrangerCannotSteerATerminal) {
  EXPECT_EQ(internal::ToPrintable("é✓\x1b[2J\n\xff\xc2\x9b\xed\xa0\x80\xe2\x9c"),
            R"(é✓\x1b[2J\x0a\xff\xc2\x9b\xed\xa0\x80\xe2\x9c)");
}

}  // namespace
}  // namespace flare::press
