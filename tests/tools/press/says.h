#pragma once

#include <gtest/gtest.h>

#include <string_view>

#include "flare/base/expected.h"

namespace flare::press {

inline testing::AssertionResult Says(std::string_view text, std::string_view words) {
  if (text.find(words) != text.npos) return testing::AssertionSuccess();
  return testing::AssertionFailure() << "\"" << words << "\" is not in: " << text;
}

template <class T>
testing::AssertionResult IsRefused(const Expected<T>& outcome, std::string_view words) {
  if (outcome) return testing::AssertionFailure() << "it was accepted";
  return Says(outcome.error().message(), words);
}

}  // namespace flare::press
