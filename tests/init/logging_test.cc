// Logging under Start. Each test has a process of its own, as glog belongs to the process.
#include "flare/base/logging.h"

#include <fcntl.h>
#include <glog/logging.h>
#include <google/protobuf/wrappers.pb.h>
#include <gtest/gtest.h>
#include <sys/wait.h>

#include <csignal>
#include <filesystem>
#include <fstream>
#include <functional>
#include <string>
#include <vector>

#include "flare/base/internal/log/log_queue.h"
#include "flare/fiber/fiber.h"
#include "flare/init.h"
#include "tests/support/raw_peer.h"

namespace flare {
namespace {

// Twice what the queue and its thread can hold between them.
constexpr size_t kLineBytes = 1000;
constexpr size_t kFloodLines = 4 * internal::LogQueue::kMaxBytes / kLineBytes;

// A program whose stderr is a pipe that nobody reads until the test does.
class Program {
 public:
  explicit Program(const std::function<void()>& body,
                   std::vector<std::string> arguments = {"--logtostderr"}) {
    int log[2];
    int done[2];
    EXPECT_EQ(pipe(log) | pipe(done), 0);
    pid_ = fork();
    if (pid_ == 0) {
      dup2(log[1], STDERR_FILENO);
      alarm(test::kPatience.count());
      // A flood may take long enough to be reported, which would be one more line.
      arguments.insert(arguments.begin(), {"program", "--flare_stall_report_threshold_ms=0"});
      std::vector<char*> argv(arguments.size() + 1);
      for (size_t i = 0; i < arguments.size(); ++i) argv[i] = arguments[i].data();
      exit(Start(static_cast<int>(arguments.size()), argv.data(), [&](int, char**) {
        Fiber(body).join();
        return write(done[1], "x", 1) == 1 ? 0 : 1;
      }));
    }
    close(log[1]);
    close(done[1]);
    log_ = internal::UniqueFd(log[0]);
    done_ = internal::UniqueFd(done[0]);
  }

  bool BodyReturns() {
    char byte = 0;
    return read(done_.get(), &byte, 1) == 1;
  }

  std::string ReadLog() {
    std::string log;
    char chunk[65536];
    for (ssize_t got = 0; (got = read(log_.get(), chunk, sizeof chunk)) > 0;)
      log.append(chunk, got);
    return log;
  }

  // The exit code, or minus the signal.
  int Wait() const {
    int status = 0;
    waitpid(pid_, &status, 0);
    return WIFEXITED(status) ? WEXITSTATUS(status) : -WTERMSIG(status);
  }

 private:
  pid_t pid_;
  internal::UniqueFd log_;
  internal::UniqueFd done_;
};

size_t Count(const std::string& text, std::string_view part) {
  size_t count = 0;
  for (size_t at = text.find(part); at != text.npos; at = text.find(part, at + 1)) ++count;
  return count;
}

void Flood() {
  const std::string filler(kLineBytes, '.');
  for (size_t i = 0; i < kFloodLines; i += 2) {
    LOG(INFO) << "flood" << filler;
    FLARE_LOG_WARNING("flood{}", filler);
  }
}

TEST(LoggingDeathTest, APipeThatNobodyReadsHoldsUpNeitherAWorkerNorTheExit) {
  Program program(Flood);
  EXPECT_TRUE(program.BodyReturns());
  EXPECT_EQ(program.Wait(), 0);
}

TEST(LoggingDeathTest, EveryLineIsWrittenOrCountedAndErrorsOutlastAFlood) {
  Program program([] {
    Flood();
    LOG(ERROR) << "this matters";
  });
  ASSERT_TRUE(program.BodyReturns());
  const std::string log = program.ReadLog();
  size_t dropped = 0;
  for (size_t at = log.find("Dropped "); at != log.npos; at = log.find("Dropped ", at + 1)) {
    dropped += std::stoul(log.substr(at + 8, 10));
  }
  EXPECT_GT(dropped, 0U);
  EXPECT_EQ(Count(log, "flood") + dropped, kFloodLines + kFloodLines % 2);
  EXPECT_EQ(Count(log, "this matters"), 1U);
  EXPECT_EQ(program.Wait(), 0);
}

TEST(LoggingDeathTest, AFatalLineEndsTheProcessThoughNobodyReads) {
  Program program([] {
    Flood();
    LOG(FATAL) << "the end";
  });
  EXPECT_EQ(program.Wait(), -SIGABRT);
}

TEST(LoggingDeathTest, LinesAreFlushedHoweverTheProcessEnds) {
  const std::function<void()> endings[] = {[] { FLARE_CHECK(getpid() == 0); }, [] { abort(); },
                                           [] { google::ShutdownGoogleLogging(); }, [] {}};
  for (const auto& end : endings) {
    Program program([&] {
      for (int i = 0; i < 2000; ++i) LOG(INFO) << "last words";
      end();
    });
    const std::string log = program.ReadLog();
    EXPECT_EQ(Count(log, "last words"), 2000U);
    EXPECT_EQ(Count(log, "Check failed: getpid() == 0"), &end == endings ? 1U : 0U);
    EXPECT_EQ(program.Wait(), &end < endings + 2 ? -SIGABRT : 0);
  }
}

TEST(LoggingDeathTest, LinesGoWhereGlogsFlagsSay) {
  std::string folder = testing::TempDir() + "flare-log-XXXXXX";
  ASSERT_TRUE(mkdtemp(folder.data()));
  Program program(
      [] {
        LOG(INFO) << "an aside";
        LOG(ERROR) << "a fault";
      },
      {"--nologtostderr", "--log_dir=" + folder});
  const std::string log = program.ReadLog();
  EXPECT_EQ(program.Wait(), 0);
  const auto lines_in = [](const std::string& text) {
    return std::pair<int, int>(Count(text, "an aside"), Count(text, "a fault"));
  };
  const auto file = [&](const char* severity) {
    std::string text;
    std::getline(std::ifstream(folder + "/program." + severity), text, '\0');
    return text;
  };
  EXPECT_EQ(lines_in(log), std::pair(0, 1));
  EXPECT_EQ(lines_in(file("INFO")), std::pair(1, 1));
  EXPECT_EQ(lines_in(file("ERROR")), std::pair(0, 1));
  std::filesystem::remove_all(folder);
}

TEST(LoggingDeathTest, InvalidUtf8CostsAtMostALineASecond) {
  const SteadyTime start = ReadSteadyClock();
  Program program([] {
    google::protobuf::StringValue message;
    for (int i = 0; i < 10000; ++i) FLARE_CHECK(!message.ParseFromString("\x0a\x01\xff"));
  });
  const size_t lines = Count(program.ReadLog(), "invalid UTF-8");
  EXPECT_GE(lines, 1U);
  EXPECT_LE(lines, static_cast<size_t>((ReadSteadyClock() - start) / std::chrono::seconds(1)) + 1);
  EXPECT_EQ(program.Wait(), 0);
}

}  // namespace
}  // namespace flare
