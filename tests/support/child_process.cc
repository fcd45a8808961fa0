#include "tests/support/child_process.h"

#include <fmt/core.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <set>
#include <utility>

#include "flare/base/endpoint.h"
#include "flare/base/internal/unique_fd.h"
#include "flare/base/logging.h"

namespace flare::test {

ChildProcess::ChildProcess(std::vector<std::string> command) {
  std::vector<char*> words;
  words.reserve(command.size() + 1);
  for (std::string& word : command) words.push_back(word.data());
  words.push_back(nullptr);
  const std::string complaint = fmt::format("cannot run {}; see tools/setup\n", command[0]);
  pid_ = fork();
  FLARE_CHECK(pid_ >= 0);
  if (pid_ != 0) return;
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  execvp(words[0], words.data());
  _exit(write(STDERR_FILENO, complaint.data(), complaint.size()) < 0 ? 126 : 127);
}

ChildProcess::~ChildProcess() {
  if (pid_ != 0) End(SIGKILL);
}

int ChildProcess::End(int signal) {
  FLARE_CHECK(pid_ != 0);
  kill(pid_, signal);
  int status = 0;
  waitpid(std::exchange(pid_, 0), &status, 0);
  return WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
}

void ChildProcess::Freeze() const {
  FLARE_CHECK(pid_ != 0);
  kill(pid_, SIGSTOP);
  siginfo_t info;
  waitid(P_PID, pid_, &info, WSTOPPED | WEXITED | WNOWAIT);
}

void ChildProcess::Thaw() const {
  FLARE_CHECK(pid_ != 0);
  kill(pid_, SIGCONT);
}

std::string OwnLoopbackIp() {
  const pid_t pid = getpid();  // At most 22 bits.
  return fmt::format("127.{}.{}.{}", 64 + (pid >> 16), pid >> 8 & 255, pid & 255);
}

uint16_t UnusedPort() {
  static std::set<uint16_t> given;
  const Endpoint any_port = EndpointFromIpv4(OwnLoopbackIp(), 0);
  while (true) {
    const internal::UniqueFd fd(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0));
    FLARE_CHECK(bind(fd.get(), any_port.Get(), any_port.Length()) == 0);
    sockaddr_in bound{};
    socklen_t length = sizeof bound;
    getsockname(fd.get(), reinterpret_cast<sockaddr*>(&bound), &length);
    if (given.insert(ntohs(bound.sin_port)).second) return ntohs(bound.sin_port);
  }
}

}  // namespace flare::test
