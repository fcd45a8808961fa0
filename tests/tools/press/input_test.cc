// What the user hands to press: schemas, requests, limits and sweeps.

#include <google/protobuf/descriptor.h>
#include <google/protobuf/descriptor.pb.h>
#include <google/protobuf/message.h>
#include <google/protobuf/text_format.h>
#include <gtest/gtest.h>

#include "flare/base/internal/text.h"
#include "tests/tools/press/says.h"
#include "tests/tools/press/scratch_folder.h"
#include "tools/press/input/request_text.h"
#include "tools/press/input/schema.h"
#include "tools/press/load/sweep.h"
#include "tools/press/report/limits.h"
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
    const auto text = ReadTextFile(folder_.Write("requests", bytes));
    if (!text) return text.error();
    const auto& prototype = schema_->Prototype(schema_->FindMethod("Remove").value()->input_type());
    const auto requests = ParseRequests(*text, "file", prototype);
    if (!requests) return requests.error();
    google::protobuf::TextFormat::Printer printer;
    printer.SetSingleLineMode(true);
    std::string all;
    for (const auto& request : *requests) {
      std::string one;
      printer.PrintToString(*request, &one);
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
  EXPECT_TRUE(IsRefused(schema_->FindMethod("Watch"), "streams"));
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
