#pragma once

#include <sys/types.h>

#include <cstdint>
#include <string>
#include <vector>

namespace flare::test {

// A program that the test runs. It is killed with this object, or with the thread that made it.
class ChildProcess {
 public:
  // The first word is looked up in PATH.
  explicit ChildProcess(std::vector<std::string> command);
  ~ChildProcess();
  ChildProcess(const ChildProcess&) = delete;
  ChildProcess& operator=(const ChildProcess&) = delete;

  pid_t pid() const { return pid_; }

  // Sends `signal`, and waits for the end. Returns the exit status, or 128 plus the fatal signal.
  int End(int signal);

  // Stops it from running, as if its host had hung, and lets it go on.
  void Freeze() const;
  void Thaw() const;

 private:
  pid_t pid_ = 0;  // 0 once it has ended.
};

// A loopback IP address that no other test process uses. So its ports can be left unbound, as for
// a restart, and still not be taken.
std::string OwnLoopbackIp();
// A port that is free on that address, and that this has not returned before.
uint16_t UnusedPort();

}  // namespace flare::test
