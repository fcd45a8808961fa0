// What profilers of any kind collect, and for how long.
#pragma once

#include <compare>
#include <cstddef>
#include <cstdint>
#include <map>
#include <stop_token>
#include <string>
#include <utility>
#include <vector>

#include "flare/base/chrono.h"

namespace flare::internal {

// How much of something, such as time or memory, was found at each stack.
class Profile {
 public:
  // Further ones are counted without their addresses.
  static constexpr size_t kMaxStacks = 20'000;

  struct Stack {
    auto operator<=>(const Stack&) const = default;

    std::string origin;  // A method, or whatever else the work belongs to. May be empty.
    std::string state;   // Such as "waiting". May be empty.
    std::vector<uintptr_t> addresses;  // Innermost first. Empty if unknown.
  };

  struct Weight {
    int64_t count = 0;   // Samples, or objects.
    int64_t amount = 0;  // Nanoseconds, or bytes.
  };

  void Add(Stack stack, Weight weight);
  const std::map<Stack, Weight>& stacks() const { return stacks_; }

  Duration length{};   // Of the time that it covers. Zero if that is all time.
  int64_t period = 0;  // The usual amount from one sample to the next.

 private:
  std::map<Stack, Weight> stacks_;
};

// The time for which a profiler runs: from now on for `length`, unless it is stopped sooner.
class ProfileWindow {
 public:
  ProfileWindow(Duration length, std::stop_token stop)
      : end_(TimeAfter(length, start_)), stop_(std::move(stop)) {}

  // Blocks the thread for that long, or until the window closes. Returns whether it is still open.
  bool Pause(Duration time) const;
  Duration elapsed() const { return ReadSteadyClock() - start_; }

 private:
  const SteadyTime start_ = ReadSteadyClock();
  const SteadyTime end_;
  const std::stop_token stop_;
};

}  // namespace flare::internal
