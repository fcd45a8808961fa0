#pragma once

#include <chrono>
#include <thread>

#include "tests/support/raw_peer.h"

namespace flare::test {

// Waits for a state that nothing announces, such as a number of threads. False if it never comes.
template <class Condition>
bool Eventually(Condition holds) {
  const auto deadline = std::chrono::steady_clock::now() + kPatience;
  while (!holds()) {
    if (std::chrono::steady_clock::now() > deadline) return false;
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
  return true;
}

}  // namespace flare::test
