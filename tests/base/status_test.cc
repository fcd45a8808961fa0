// Status, and the Expected that usually carries one.

#include "flare/base/status.h"

#include <gtest/gtest.h>

#include <memory>
#include <string>

#include "flare/base/expected.h"

namespace flare {
namespace {

enum class Code { kFine, kLate = 6 };

static_assert(sizeof(Status) == sizeof(void*));

TEST(Status, IsOkByDefaultAndForCodeZero) {
  for (const Status& status : {Status(), Status(0, "ignored"), Status(Code::kFine)}) {
    EXPECT_TRUE(status.ok());
    EXPECT_EQ(status.code(), 0);
    EXPECT_EQ(status.message(), "");
    EXPECT_EQ(status.ToString(), "OK");
  }
}

TEST(Status, KeepsAnErrorThroughCopiesAndMoves) {
  Status original(Code::kLate, "too late");
  Status copy(1);
  EXPECT_EQ(copy.ToString(), "error 1");
  copy = original;
  const Status moved = std::move(original);
  EXPECT_FALSE(copy.ok());
  EXPECT_EQ(copy.code(), 6);
  EXPECT_EQ(copy.message(), "too late");
  EXPECT_EQ(moved.ToString(), "error 6: too late");
}

Expected<std::string, Status> Greet(bool succeed) {
  if (!succeed) return Status(Code::kLate, "too late");
  return "hello";
}

TEST(Expected, ConvertsFromAValueOrAnError) {
  ASSERT_TRUE(Greet(true));
  EXPECT_EQ(*Greet(true), "hello");
  EXPECT_EQ(Greet(true)->size(), 5U);
  ASSERT_FALSE(Greet(false));
  EXPECT_EQ(Greet(false).error().code(), 6);
  EXPECT_EQ(Greet(false).value_or("instead"), "instead");
}

TEST(Expected, HoldsAMoveOnlyValue) {
  Expected<std::unique_ptr<int>> expected = std::make_unique<int>(3);
  const std::unique_ptr<int> value = *std::move(expected);
  EXPECT_EQ(*value, 3);
}

TEST(Expected, OfVoidSucceedsByDefault) {
  EXPECT_TRUE((Expected<void, Code>()));
  const Expected<void, Code> failed = Code::kLate;
  ASSERT_FALSE(failed);
  EXPECT_EQ(failed.error(), Code::kLate);
}

TEST(ExpectedDeathTest, AskingForAMissingValueNamesTheError) {
  EXPECT_DEATH(Greet(false).value(), "holds error 6: too late");
  EXPECT_DEATH(Greet(true).error(), "holds no error");
}

}  // namespace
}  // namespace flare
