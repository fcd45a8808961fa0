#include "tests/guest/guest.h"

#include <fmt/core.h>
#include <glog/logging.h>
#include <gtest/gtest.h>

#include <filesystem>
#include <fstream>

#include "flare/base/internal/text.h"
#include "flare/base/logging.h"

namespace flare::test {

void WriteSetting(const std::string& path, const std::string& value) {
  FLARE_CHECK((std::ofstream(path) << value << std::flush).good(), "cannot write {}", path);
}

int64_t ReadNumber(const std::string& path, const std::string& label) {
  std::ifstream file(path);
  for (std::string word; word != label && file >> word;) continue;
  int64_t number = 0;
  FLARE_CHECK(!(file >> number).fail(), "{} has no number after '{}'", path, label);
  return number;
}

Runtime::Options Patient(Runtime::Options options) {
  options.stall_report_threshold = {};
  return options;
}

Container::Container() {
  std::filesystem::create_directories(box_);
  SetForPod("cgroup.subtree_control", "+cpu +cpuset");
  Set("cgroup.procs", "0");
}

Container::~Container() {
  WriteSetting("/sys/fs/cgroup/cgroup.procs", "0");
  std::filesystem::remove(box_);
  std::filesystem::remove(pod_);
}

void Container::Set(const std::string& file, const std::string& value) const {
  WriteSetting(box_ + "/" + file, value);
}

void Container::SetForPod(const std::string& file, const std::string& value) const {
  WriteSetting(pod_ + "/" + file, value);
}

}  // namespace flare::test

int main(int argc, char** argv) {
  const auto command_line = flare::internal::ReadFile("/proc/cmdline", 1);
  if (!command_line || command_line->find("flare_guest=1") == std::string::npos) {
    fmt::print(stderr, "This changes its kernel's settings, so run it with tools/checks/guest.\n");
    return 2;
  }
  FLAGS_minloglevel = google::GLOG_WARNING;
  testing::InitGoogleTest(&argc, argv);
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  return RUN_ALL_TESTS();
}
