#include "flare/rpc/internal/call/text_encodings.h"

#include <google/protobuf/descriptor.pb.h>
#include <google/protobuf/type.pb.h>
#include <gtest/gtest.h>

#include <string>

namespace flare::internal {
namespace {

using google::protobuf::DescriptorProto;               // Contains itself.
using google::protobuf::Type;                          // proto3.
using google::protobuf::UninterpretedOption_NamePart;  // Has required fields.

class TextEncodings : public testing::Test {
 protected:
  void SetUp() override { testing::internal::CaptureStderr(); }
  void TearDown() override { EXPECT_EQ(testing::internal::GetCapturedStderr(), "") << "logged"; }

  static testing::AssertionResult FailsWith(const Status& status, std::string_view part) {
    if (status.message().find(part) != std::string::npos) return testing::AssertionSuccess();
    return testing::AssertionFailure() << status.ToString();
  }

  Type type_;
  std::string text_ = "stale";
};

TEST_F(TextEncodings, JsonIsTheStandardMapping) {
  type_.set_name("stale");
  ASSERT_TRUE(ParseJson(R"({"fields": [{"kind": 9, "json_name": "é"}]})", &type_).ok());
  ASSERT_TRUE(PrintJson(type_, &text_).ok());
  EXPECT_EQ(text_, R"({"fields":[{"kind":"TYPE_STRING","jsonName":"é"}]})");
}

TEST_F(TextEncodings, ReadFilesAsWindowsSavesThem) {
  ASSERT_TRUE(ParseJson("\xEF\xBB\xBF{\r\n  \"name\": \"a\"\r\n}\r\n", &type_).ok());
  EXPECT_EQ(type_.name(), "a");
  ASSERT_TRUE(ParseText("\xEF\xBB\xBF# note\r\nname: \"b\"\r\n", &type_).ok());
  ASSERT_TRUE(PrintText(type_, &text_).ok());
  EXPECT_EQ(text_, "name: \"b\"\n");
  EXPECT_TRUE(FailsWith(ParseJson({"\xFF\xFE{\0}\0", 6}, &type_), "UTF-16"));
}

TEST_F(TextEncodings, ErrorsNameTheField) {
  for (const std::string value : {"[1, {}]", "{}", "true", "\"x\"", "1.5", "99999999999"}) {
    EXPECT_TRUE(
        FailsWith(ParseJson(R"({"fields": [{"number": )" + value + "}]}", &type_), "number"));
  }
  EXPECT_TRUE(FailsWith(ParseJson(R"({"nmae": "a"})", &type_), "nmae"));
  EXPECT_TRUE(FailsWith(ParseText("\nnmae: 1", &type_), "nmae"));
  EXPECT_TRUE(FailsWith(ParseText("\nname: 1", &type_), "line 2, column 7"));
  EXPECT_TRUE(FailsWith(ParseJson("", &type_), "empty"));

  UninterpretedOption_NamePart part;
  EXPECT_TRUE(FailsWith(PrintJson(part, &text_), "name_part"));
  EXPECT_TRUE(FailsWith(ParseJson(R"({"isExtension": true})", &part), "name_part"));
  EXPECT_TRUE(FailsWith(ParseText("is_extension: true", &part), "name_part"));
}

TEST_F(TextEncodings, ErrorsStayShort) {
  const Status status = ParseJson("{\"" + std::string(100'000, 'x') + "\": 1}", &type_);
  EXPECT_FALSE(status.ok());
  EXPECT_LT(status.message().size(), 500);
}

TEST_F(TextEncodings, StringsMustBeUtf8) {
  EXPECT_FALSE(ParseJson("{\"name\": \"\xE9\"}", &type_).ok());
  EXPECT_TRUE(FailsWith(ParseText(R"(fields { name: "\xE9" })", &type_), "Field.name"));
  EXPECT_TRUE(FailsWith(PrintJson(type_, &text_), "Field.name"));
}

TEST_F(TextEncodings, NestingIsBounded) {
  const auto nest = [](std::string_view open, std::string_view close, int levels) {
    std::string text;
    for (int i = 0; i != levels; ++i) text += open;
    for (int i = 0; i != levels; ++i) text += close;
    return text;
  };
  DescriptorProto message;
  EXPECT_TRUE(ParseText(nest("nested_type {", "}", kMaxTextNesting), &message).ok());
  EXPECT_TRUE(FailsWith(ParseText(nest("nested_type < # >\\\n", ">", 9999), &message), "nests"));
  // Protobuf lets a JSON string run on over a line's end.
  EXPECT_TRUE(
      FailsWith(ParseJson("{\"name\": \"\n\", \"x\": " + nest("[", "]", 9999), &message), "nests"));
  EXPECT_TRUE(FailsWith(ParseJson(nest(R"({"nestedType": [)", "]}", 9999), &message), "nests"));
  EXPECT_TRUE(ParseJson(R"({"name": "\")" + std::string(999, '{') + "\"}", &message).ok());
}

}  // namespace
}  // namespace flare::internal
