#pragma once

#include <gtest/gtest.h>

#include <cstdlib>
#include <filesystem>
#include <string>
#include <string_view>

#include "tools/press/input/file.h"

namespace flare::press {

// A folder that lasts as long as a test.
class ScratchFolder {
 public:
  ScratchFolder() { EXPECT_NE(mkdtemp(path_.data()), nullptr); }
  ~ScratchFolder() { std::filesystem::remove_all(path_); }

  std::string Path(std::string_view name) const { return fmt::format("{}/{}", path_, name); }

  // Returns the file's path.
  std::string Write(std::string_view name, std::string_view bytes) const {
    EXPECT_TRUE(WriteFile(Path(name), bytes).ok());
    return Path(name);
  }

 private:
  std::string path_ = testing::TempDir() + "press_test.XXXXXX";
};

}  // namespace flare::press
