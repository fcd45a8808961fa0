// Names for addresses in this process's code, from the symbol tables and the debug information of
// the files that it has loaded.
#pragma once

#include <compare>
#include <cstdint>
#include <map>
#include <span>
#include <string>
#include <vector>

namespace flare::internal {

// A function that is under way, and where it is.
struct Frame {
  auto operator<=>(const Frame&) const = default;

  std::string function;   // Such as "shop::Db::Query", or "libc.so.6+0x85f16" if it has no name.
  std::string file = {};  // Empty without debug information.
  int line = 0;
  bool own = false;  // It is the program's: not flare's, a system library's, or generated.
};

// Reads each file once for all addresses, and keeps none open. That takes the dynamic loader's lock
// and milliseconds or more, so keep it off the monitor's thread. Any address will do.
class Symbols {
 public:
  explicit Symbols(std::span<const uintptr_t> addresses);

  // The frames of a stack of those addresses, innermost first. With debug information, they include
  // the program's own functions that were inlined.
  std::vector<Frame> FramesOf(std::span<const uintptr_t> stack) const;

 private:
  std::map<uintptr_t, std::vector<Frame>> frames_;
};

// "poll <- Db::Query <- HandleOrder"
std::string DescribeFrames(std::span<const Frame> frames);

}  // namespace flare::internal
