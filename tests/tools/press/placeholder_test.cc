// Placeholders, in text and in the fields of requests.

#include <google/protobuf/util/json_util.h>
#include <google/protobuf/util/message_differencer.h>
#include <google/protobuf/util/time_util.h>
#include <gtest/gtest.h>

#include <cmath>
#include <regex>
#include <set>

#include "tests/tools/press/says.h"
#include "tools/press/input/request_text.h"
#include "tools/press/input/schema.h"

namespace flare::press {
namespace {

namespace pb = google::protobuf;

std::string Render(std::string_view text, uint64_t number = 0) {
  Draw draw(1, number);
  std::string rendered;
  Pattern::Parse(text).value().Render(draw, rendered);
  return rendered;
}

TEST(Placeholder, StandsAmongTextThatOnlyLooksLikeOne) {
  EXPECT_EQ(Render(R"({"a":{"n":{{counter}}}, "b":"{{ counter  -7 }}"})", 5),
            R"({"a":{"n":5}, "b":"-2"})");
  EXPECT_EQ(Render("{{{counter}}} {{1}} {{}} {{a {{braces}}name}}"), "{0} {{1}} {{}} {{a {{name}}");
  EXPECT_EQ(Render("\xff{{counter}}"), "\xff{{counter}}");
}

TEST(Placeholder, ThatIsMistypedIsRefused) {
  for (const char* unknown : {"{{countr}}", "{{.RequestNumber}}", "{{$uuid}}"}) {
    EXPECT_TRUE(IsRefused(Pattern::Parse(unknown), "is no placeholder"));
  }
  for (const char* wrong : {"{{random 9 1}}", "{{random 1}}", "{{random 0.5 1}}", "{{zipf 0}}",
                            "{{zipf 9 -1}}", "{{uuid 4}}", "{{time us}}", "{{counter a}}"}) {
    EXPECT_TRUE(IsRefused(Pattern::Parse(wrong), "write it like")) << wrong;
  }
}

TEST(Placeholder, TooManyAreRefused) {
  std::string text;
  for (int i = 0; i <= 100'000; ++i) text += "{{uuid}}";
  EXPECT_TRUE(IsRefused(Pattern::Parse(text), "may have 100,000 placeholders"));
}

TEST(Placeholder, RandomNumbersCoverTheirRangeAndNoMore) {
  std::set<std::string> seen;
  for (int i = 0; i < 200; ++i) seen.insert(Render("{{random -1 2}}", i));
  EXPECT_EQ(seen, std::set<std::string>({"-1", "0", "1", "2"}));
  const char* widest = "{{random -9223372036854775808 9223372036854775807}}";
  EXPECT_NE(Render(widest, 0), Render(widest, 1));
}

TEST(Placeholder, UuidsAreOfVersion4AndDiffer) {
  const std::regex form("[0-9a-f]{8}-[0-9a-f]{4}-4[0-9a-f]{3}-[89ab][0-9a-f]{3}-[0-9a-f]{12}");
  std::set<std::string> seen;
  for (int i = 0; i < 200; ++i) {
    EXPECT_TRUE(std::regex_match(*seen.insert(Render("{{uuid}}", i)).first, form));
  }
  EXPECT_EQ(seen.size(), 200U);
}

TEST(Placeholder, TheTimeIsNowInEachForm) {
  const int64_t before = std::stoll(Render("{{time ms}}"));
  pb::Timestamp time;
  ASSERT_TRUE(pb::util::TimeUtil::FromString(Render("{{time}}"), &time));
  const int64_t seconds = std::stoll(Render("{{time s}}"));
  EXPECT_GE(pb::util::TimeUtil::TimestampToMilliseconds(time), before);
  EXPECT_LE(time.seconds(), seconds);
  EXPECT_NEAR(static_cast<double>(seconds), static_cast<double>(std::time(nullptr)), 120);
}

TEST(Placeholder, ZipfKeysHaveTheWeightsOfTheLaw) {
  constexpr int kKeys = 20;
  constexpr double kDraws = 50'000;
  for (const double exponent : {0.0, 0.99, 1.0, 2.5}) {
    const auto zipf = Placeholder::Parse(fmt::format("zipf {} {}", kKeys, exponent)).value();
    std::vector<int> counts(kKeys);
    for (int i = 0; i < kDraws; ++i) {
      Draw draw(1, i);
      ++counts.at(zipf.Number(draw) - 1);
    }
    double total = 0;
    for (int key = 1; key <= kKeys; ++key) total += std::pow(key, -exponent);
    for (int key = 1; key <= kKeys; ++key) {
      const double expected = kDraws * std::pow(key, -exponent) / total;
      EXPECT_NEAR(counts[key - 1], expected, 4 * std::sqrt(expected)) << exponent << " " << key;
    }
  }
}

class Fields : public testing::Test {
 protected:
  Expected<std::vector<Request>> Parse(std::string_view text) {
    return ParseRequests(text, "file", prototype_);
  }

  // As a server would get it.
  std::unique_ptr<pb::Message> Sent(const Request& request, uint64_t number) {
    Draw draw(1, number);
    std::unique_ptr<pb::Message> sent(prototype_.New());
    EXPECT_TRUE(sent->ParseFromString(filler_.Fill(request, draw).SerializeAsString()));
    return sent;
  }

  std::unique_ptr<Schema> schema_ =
      Schema::Load({{"tests/tools/press/data/every_field.proto"}, {}, {}}).value();
  const pb::Message& prototype_ =
      schema_->Prototype(schema_->FindMethod("Take").value()->input_type());
  RequestFiller filler_;
};

TEST_F(Fields, HoldWhatParsingTheRenderedTextWouldGive) {
  const std::string texts[] = {
      R"({"text": "13579000 \"{{uuid}}\" 1{{counter}}{{zipf 9}}", "small": {{random -5 5}},
          "large": "{{counter 9007199254740993}}", "real": {{counter}}, "color": {{random 0 1}},
          "numbers": [13579001, {{counter}}], "wait": "{{random 1 9}}s", "wrapped": {{counter}}})",
      R"({"named": {"a{{counter}}": {"small": {{random 1 99}}}, "b": {"text": "{{uuid}}"},
                    "c{{zipf 99}}": {}}, "free": {"k": [{{counter}}, "v{{counter}}"]}})",
      "raw: 'key-{{zipf 1000}}' numbers: {{counter}}"};
  std::vector<std::vector<Request>> parsed;
  for (const std::string& text : texts) parsed.push_back(Parse(text).value());
  for (int number = 0; number < 30; ++number) {
    const size_t which = number / 2 % std::size(texts);
    const auto sent = Sent(parsed[which][0], number);
    const auto expected = Sent(Parse(Render(texts[which], number)).value()[0], 0);
    EXPECT_TRUE(pb::util::MessageDifferencer::Equals(*sent, *expected))
        << sent->DebugString() << expected->DebugString();
  }
}

TEST_F(Fields, ATimestampTakesTheTime) {
  const std::string before = Render("{{time}}");
  const auto requests = Parse(R"({"when": "{{time}}", "text": "at {{time}}."})").value();
  std::string json;
  ASSERT_TRUE(pb::util::MessageToJsonString(*Sent(requests[0], 0), &json).ok());
  EXPECT_GE(json.substr(json.find("\"when\":\"") + 8, 19), before.substr(0, 19)) << json;
  EXPECT_GE(json.substr(json.find("at ") + 3, 24), before) << json;
  EXPECT_TRUE(Says(json, "Z.\""));
}

TEST_F(Fields, ThatCannotTakeAPlaceholderAreRefused) {
  for (const char* misplaced :
       {R"({"large": "1{{counter}}"})", R"({"raw": "{{counter}}"})", "# {{counter}}\nsmall: 1",
        R"({"any": {"@type": "type.googleapis.com/Every", "text": "{{counter}}"}})"}) {
    EXPECT_TRUE(IsRefused(Parse(misplaced), "{{counter}} must be a whole number field"))
        << misplaced;
  }
  EXPECT_TRUE(IsRefused(Parse(R"({"small": "{{uuid}}"})"), "{{uuid}}"));
  EXPECT_TRUE(IsRefused(Parse(R"({"small": {{time ms}}})"), "do not fit Every.small"));
  EXPECT_TRUE(IsRefused(Parse("numbers: {{random -1 1}}"), "do not fit Every.numbers"));
}

}  // namespace
}  // namespace flare::press
