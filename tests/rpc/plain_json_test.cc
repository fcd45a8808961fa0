#include <gtest/gtest.h>

#include <bit>
#include <cstdint>
#include <random>
#include <string>
#include <string_view>
#include <vector>

#include "flare/base/internal/sanitizers.h"
#include "flare/rpc/internal/call/text_encodings.h"
#include "tests/rpc/same_json.h"

namespace flare::test {
namespace {

namespace pb = google::protobuf;
using Field = pb::FieldDescriptor;

constexpr int kRounds = FLARE_INTERNAL_ASAN || FLARE_INTERNAL_TSAN ? 150 : 2000;

std::string Utf8(char32_t code) {
  pb::StringValue value;
  const auto escape = [](uint32_t unit) { return fmt::format("\\u{:04x}", unit); };
  const std::string escaped =
      code < 0x10000 ? escape(code) : escape(0xD7C0 + (code >> 10)) + escape(0xDC00 + code % 1024);
  EXPECT_TRUE(pb::util::JsonStringToMessage('"' + escaped + '"', &value).ok());
  return value.value();
}

// Makes messages whose values are mostly ordinary, and now and then at an edge.
class Maker {
 public:
  Everything Make() {
    Everything message;
    Fill(message, 0);
    return message;
  }

  size_t Below(size_t limit) { return random_() % limit; }
  template <class T>
  const T& AnyOf(const std::vector<T>& choices) {
    return choices[Below(choices.size())];
  }

 private:
  void Fill(pb::Message& message, int depth) {
    const pb::Descriptor& type = *message.GetDescriptor();
    if (auto* time = dynamic_cast<pb::Timestamp*>(&message)) return FillTime(*time);
    if (auto* span = dynamic_cast<pb::Duration*>(&message)) return FillTime(*span);
    for (int i = 0; i != type.field_count(); ++i) {
      const Field& field = *type.field(i);
      const bool wanted = type.field_count() <= 2 ? Below(8) != 0 : Below(4 << depth) == 0;
      if (!field.is_required() && (!wanted || (depth > 3 && field.message_type()))) continue;
      for (size_t n = field.is_repeated() ? 1 + Below(3) : 1; n != 0; --n)
        Add(message, field, depth);
    }
  }

  void FillTime(auto& time) {
    time.set_seconds(Below(16) == 0 ? static_cast<int64_t>(Bits()) : Below(1U << 31));
    time.set_nanos(AnyOf<int32_t>({0, 0, 120'000'000, 1000, 999'999'999, 7, 0, 0, 0, 0, -1}));
  }

  uint64_t Bits() {
    const uint64_t bits = random_() >> Below(64);
    return Below(3) == 0 ? ~bits : bits;
  }

  template <class Real, class Unsigned>
  Real AnyReal() {
    if (Below(4) == 0) return std::bit_cast<Real>(static_cast<Unsigned>(random_()));
    return AnyOf<Real>({0, -0.0, 1, -1, 1e15, 1e-5}) * Real(Below(100'000)) / AnyOf<Real>({1, 100});
  }

  std::string Text() {
    static const std::vector<std::string> kPieces = {
        "a", "word", " ", "\"", "\\", "/", "\n", "<", "'", "\x7F", "é", "中文", "😀", "1", {'\0'}};
    std::string text;
    for (size_t n = Below(5); n != 0; --n) text += AnyOf(kPieces);
    return text;
  }

  void Add(pb::Message& message, const Field& field, int depth) {
    using R = pb::Reflection;
    const R& reflection = *message.GetReflection();
    const auto store = [&]<class T>(void (R::*set)(pb::Message*, const Field*, T) const,
                                    decltype(set) add, std::type_identity_t<T> value) {
      (reflection.*(field.is_repeated() ? add : set))(&message, &field, std::move(value));
    };
    switch (field.cpp_type()) {
      case Field::CPPTYPE_INT32:
        return store(&R::SetInt32, &R::AddInt32, Bits());
      case Field::CPPTYPE_INT64:
        return store(&R::SetInt64, &R::AddInt64, Bits());
      case Field::CPPTYPE_UINT32:
        return store(&R::SetUInt32, &R::AddUInt32, Bits());
      case Field::CPPTYPE_UINT64:
        return store(&R::SetUInt64, &R::AddUInt64, Bits());
      case Field::CPPTYPE_DOUBLE:
        return store(&R::SetDouble, &R::AddDouble, AnyReal<double, uint64_t>());
      case Field::CPPTYPE_FLOAT:
        return store(&R::SetFloat, &R::AddFloat, AnyReal<float, uint32_t>());
      case Field::CPPTYPE_BOOL:
        return store(&R::SetBool, &R::AddBool, Below(2) == 0);
      case Field::CPPTYPE_ENUM:
        return store(&R::SetEnumValue, &R::AddEnumValue, AnyOf<int>({1, 1, 1, 1, 1, 0, -2, 2}));
      case Field::CPPTYPE_STRING:
        return field.is_repeated() ? reflection.AddString(&message, &field, Text())
                                   : reflection.SetString(&message, &field, Text());
      default:
        return Fill(field.is_repeated() ? *reflection.AddMessage(&message, &field)
                                        : *reflection.MutableMessage(&message, &field),
                    depth + 1);
    }
  }

  std::mt19937_64 random_{1};
};

// As it would arrive: with its maps in their usual form, and no key twice.
Everything Received(const Everything& made) {
  Everything message;
  EXPECT_TRUE(message.ParseFromString(made.SerializeAsString()));
  return message;
}

TEST(PlainJson, PrintsWhatProtobufDoes) {
  Maker maker;
  int taken = 0;
  for (int i = 0; i != kRounds; ++i) {
    const auto difference = ComparePrinting(Received(maker.Make()), /*proto_names=*/i % 2 == 0);
    ASSERT_EQ(difference.value_or(""), "");
    taken += difference.has_value();
  }
  EXPECT_GT(taken, kRounds / 2);
}

TEST(PlainJson, ParsesWhatProtobufDoesOrDeclines) {
  const std::vector<std::string> tokens = {"null",
                                           "true",
                                           "\"true\"",
                                           "0",
                                           "-0",
                                           "-0.0",
                                           "01",
                                           "1.0",
                                           "1e2",
                                           "1E+400",
                                           "1e-400",
                                           "1.",
                                           "\"1\"",
                                           "\"01\"",
                                           "\"+1\"",
                                           "\" 1\"",
                                           "2147483648",
                                           "-1",
                                           "16777217",
                                           "9007199254740993",
                                           "18446744073709551616",
                                           "3.5e38",
                                           "\"NaN\"",
                                           "\"\"",
                                           "\"RED\"",
                                           "\"red\"",
                                           "\"CRIMSON\"",
                                           "[]",
                                           "[null]",
                                           "[[1]]",
                                           "[1,]",
                                           "{}",
                                           "{\"\":1}",
                                           "{\"1\":{},\"1\":{}}",
                                           "\"QQ\"",
                                           "\"QR==\"",
                                           "\"-_8=\"",
                                           "\"\\ud83d\\ude00\"",
                                           "\"\\ud83d\"",
                                           "\"\\x\"",
                                           "\"\\u00e9\\/\"",
                                           "\"\t\"",
                                           "\"1.5s\"",
                                           "\"-0.5s\"",
                                           "\"-1.5s\"",
                                           "\"1.s\"",
                                           "\"01s\"",
                                           "\"315576000001s\"",
                                           "\"2024-02-29T23:59:59.000Z\"",
                                           "\"2023-02-29T00:00:00Z\"",
                                           "\"2024-01-01T00:00:60Z\"",
                                           "\"2024-01-01T00:00:00+01:00\"",
                                           "\"0000-01-01T00:00:00Z\"",
                                           "\"10000-01-01T00:00:00Z\""};
  const pb::Descriptor& type = *Everything::descriptor();
  for (int i = 0; i != type.field_count(); ++i) {
    for (const std::string& token : tokens) {
      for (const auto* form :
           {"{1}", "[{1}]", "{{\"1\":{1}}}", "{{{1}:\"\"}}", "{1},\"{0}\":{1}"}) {
        const std::string name(type.field(i)->name());
        const std::string value = fmt::format(fmt::runtime(form), name, token);
        const std::string json = fmt::format("{{\"{}\" : {}}}", name, value);
        ASSERT_EQ(CompareParsing(json, /*ignore_unknown=*/false).value_or(""), "");
      }
    }
  }
  for (const std::string& token : tokens) {
    ASSERT_EQ(CompareParsing(R"({"strange":)" + token + "}", true).value_or(""), "");
  }

  Maker maker;
  int taken = 0;
  for (int i = 0; i != kRounds; ++i) {
    pb::util::JsonPrintOptions options;
    options.add_whitespace = i % 3 == 0;
    options.preserve_proto_field_names = i % 2 == 0;
    std::string json;
    if (!pb::util::MessageToJsonString(Received(maker.Make()), &json, options).ok()) continue;
    const auto difference = CompareParsing(json, /*ignore_unknown=*/false);
    ASSERT_EQ(difference.value_or(""), "");
    taken += difference.has_value();
    for (int change = 0; change != 3; ++change) {
      json.replace(maker.Below(json.size()), maker.Below(2),
                   maker.Below(2) ? "e" : maker.AnyOf(tokens));
      ASSERT_EQ(CompareParsing(json, /*ignore_unknown=*/true).value_or(""), "");
    }
  }
  EXPECT_GT(taken, kRounds / 4);
}

TEST(PlainJson, SpellsEveryCharacterAsProtobufDoes) {
  int declined = 0;
  const char32_t step = kRounds < 1000 ? 97 : 1;
  for (char32_t code = 0; code < 0xE1000; code += code < 0x1E000 || code >= 0xE0000 ? step : 997) {
    if (code >= 0xD800 && code < 0xE000) continue;
    Everything message;
    message.set_word(Utf8(code));
    const auto difference = ComparePrinting(message, /*proto_names=*/false);
    ASSERT_EQ(difference.value_or(""), "") << static_cast<uint32_t>(code);
    declined += !difference;
  }
  EXPECT_LT(declined, 250);
}

TEST(PlainJson, TakesWhatProgramsOrdinarilyWrite) {
  const std::string json =
      R"({"small":-3,"large":"12","fine":0.1,"flag":true,"raw":"QQ==","colour":"RED","maybe":0,)"
      R"("child":{},"plainText":"é\n中文","byName":{"k":"v"},"time":"2024-02-29T23:59:59.120Z",)"
      R"("spans":["1.500s"],"boxedLarge":"0"})";
  Everything message;
  ASSERT_TRUE(internal::ParsePlainJson(json, /*ignore_unknown=*/false, &message));
  std::string printed;
  ASSERT_TRUE(internal::PrintPlainJson(message, /*proto_names=*/false, &printed));
  EXPECT_EQ(printed, json);
}

TEST(PlainJson, LeavesNothingBehindWhenItDeclines) {
  Everything message;
  ASSERT_TRUE(internal::ParseJson(R"({"words":["once"],"fine":"NaN"})", &message).ok());
  std::string json;
  ASSERT_TRUE(internal::PrintJson(message, &json).ok());
  EXPECT_EQ(json, R"({"fine":"NaN","words":["once"]})");
}

}  // namespace
}  // namespace flare::test
