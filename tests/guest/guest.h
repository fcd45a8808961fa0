// What the tests in the guest share. CPUs 0 to 3 are its node 0, and 4 to 7 its node 1.
//
// Each suite has a test named Control..., which takes away what the others look for and shows that
// they would notice.
#pragma once

#include <cstdint>
#include <string>

#include "flare/init.h"

namespace flare::test {

// For the files of /proc and /sys. Both end the process if they fail.
void WriteSetting(const std::string& path, const std::string& value);
// The number after the word `label`, or the first if there is no label.
int64_t ReadNumber(const std::string& path, const std::string& label = "");

// Without stall reports, as all is slow in software.
Runtime::Options Patient(Runtime::Options options = {});

// The process is in pod/box for as long as this lives.
class Container {
 public:
  Container();
  ~Container();
  Container(const Container&) = delete;
  Container& operator=(const Container&) = delete;

  void Set(const std::string& file, const std::string& value) const;
  void SetForPod(const std::string& file, const std::string& value) const;

 private:
  const std::string pod_ = "/sys/fs/cgroup/pod";
  const std::string box_ = pod_ + "/box";
};

}  // namespace flare::test
