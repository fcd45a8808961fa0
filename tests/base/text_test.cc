#include "flare/base/internal/text.h"

#include <gtest/gtest.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <fstream>
#include <string>
#include <vector>

namespace flare::internal {
namespace {

using namespace std::string_view_literals;
using Pieces = std::vector<std::string_view>;

TEST(Text, SplittingKeepsEmptyPieces) {
  EXPECT_EQ(Split("", ','), (Pieces{""}));
  EXPECT_EQ(Split(",a,, b,", ','), (Pieces{"", "a", "", " b", ""}));
}

TEST(Text, TrimmingKeepsInnerSpace) {
  EXPECT_EQ(Trim("\t a b\r\n"), "a b");
  EXPECT_EQ(Trim(" \n"), "");
}

TEST(Text, EveryByteSurvivesPercentCoding) {
  std::string bytes;
  for (int byte = 0; byte != 256; ++byte) bytes += static_cast<char>(byte);
  EXPECT_EQ(PercentDecode(PercentEncode(bytes)), bytes);
  EXPECT_EQ(PercentEncode(" 5% é "), "%205%25 %C3%A9%20");
  EXPECT_EQ(PercentDecode("%zz%-1%4"), "%zz%-1%4");
}

TEST(Text, TruncatingKeepsCharactersWhole) {
  EXPECT_EQ(Truncate("a€", 3), "a");
  EXPECT_EQ(Truncate("a€", 4), "a€");
}

TEST(Text, OnlyWholeCharactersThatAreNoControlsArePrintable) {
  EXPECT_EQ(ToPrintable("a é€😀\xC2\xA0"), "a é€😀\xC2\xA0");
  EXPECT_EQ(ToPrintable("\0\n\x7F\xC2\x9B"sv), R"(\x00\x0a\x7f\xc2\x9b)");
  EXPECT_EQ(ToPrintable("\xC0\xAF"), R"(\xc0\xaf)");                  // Overlong.
  EXPECT_EQ(ToPrintable("\xED\xA0\x80"), R"(\xed\xa0\x80)");          // A surrogate.
  EXPECT_EQ(ToPrintable("\xF4\x90\x80\x80"), R"(\xf4\x90\x80\x80)");  // Past U+10FFFF.
  EXPECT_EQ(ToPrintable("\xFFz\xE2\x82"), R"(\xffz\xe2\x82)");
}

class TextFile : public testing::Test {
 protected:
  ~TextFile() override { std::remove(path_.c_str()); }

  // The text, or why there is none.
  std::string Read(std::string_view bytes) {
    std::ofstream(path_) << bytes;
    const auto text = ReadTextFile(path_, 1);
    return text ? *text : text.error().message();
  }

  const std::string path_ = testing::TempDir() + "text_test." + std::to_string(getpid());
};

TEST_F(TextFile, IsTheSameInEveryMarkedEncoding) {
  for (const auto bytes :
       {"é\n"sv, "\xEF\xBB\xBFé\n"sv, "\xFF\xFE\xE9\0\n\0"sv, "\xFE\xFF\0\xE9\0\n"sv}) {
    EXPECT_EQ(Read(bytes), "é\n");
  }
  EXPECT_EQ(Read(""), "");
}

TEST_F(TextFile, AFailureNamesTheFileAndTheCause) {
  EXPECT_EQ(ReadFile(path_, 1).error().code(), ENOENT);
  EXPECT_EQ(ReadFile(testing::TempDir(), 1).error().code(), EISDIR);
  EXPECT_EQ(ReadFile("/dev/zero", 1).error().message(), "cannot read /dev/zero: it exceeds 1 MiB");
  EXPECT_TRUE(
      Read("a\0b\0"sv).starts_with("cannot read " + path_ + ": the text looks like UTF-16"));
  EXPECT_TRUE(Read("\xFF\xFEz").ends_with("it starts as UTF-16, but is not; save it as UTF-8"));
}

}  // namespace
}  // namespace flare::internal
