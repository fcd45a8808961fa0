// Before the runtime begins, as it ends, and afterwards. Each test has a process of its own.

#include <gtest/gtest.h>
#include <unistd.h>

#include <atomic>
#include <chrono>
#include <filesystem>
#include <fstream>
#include <memory>
#include <optional>
#include <thread>
#include <vector>

#include "flare/base/logging.h"
#include "flare/fiber/fiber.h"
#include "flare/fiber/future.h"
#include "flare/fiber/latch.h"
#include "flare/fiber/this_fiber.h"
#include "flare/fiber/timer.h"
#include "flare/init.h"
#include "flare/io/internal/socket.h"
#include "tests/init/program.h"
#include "tests/support/raw_peer.h"

namespace flare::test {
namespace {

using namespace std::chrono_literals;
using testing::ExitedWithCode;

// Several groups, so that calls and their connections may be in different ones.
Runtime::Options FourGroups() { return {.concurrency_hint = 4, .scheduling_group_size = 1}; }

// A port that takes connections and never answers.
class Silence {
 public:
  Silence() { FLARE_CHECK(listen(socket_.get(), SOMAXCONN) == 0); }
  std::string Uri() const {
    return "flare://" + internal::LocalAddressOf(socket_.get()).ToString();
  }

 private:
  internal::UniqueFd socket_ = std::move(*internal::BindSocket(EndpointFromIpv4("127.0.0.1", 0)));
};

// Runs `body`, which has no runtime yet, and then the destructors of statics.
[[noreturn]] void RunBare(void (*body)()) {
  alarm(kPatience.count());
  body();
  exit(0);
}

size_t OpenDescriptors() {
  return std::distance(std::filesystem::directory_iterator("/proc/self/fd"), {});
}

void EndWithCallsInFlight() {
  const Silence silence;
  const size_t descriptors = OpenDescriptors();
  for (int round = 0; round < 20; ++round) {
    std::vector<RpcClientController> controllers(round * 5 + 1);
    std::vector<Future<Expected<Words, Status>>> replies;
    {
      const Runtime runtime(FourGroups());
      for (RpcClientController& controller : controllers) {
        controller.SetTimeout(1h);
        replies.push_back(Parrot_AsyncStub(silence.Uri()).Say({}, &controller));
      }
    }
    for (auto& reply : replies) FLARE_CHECK(!fiber::BlockingGet(&reply));
  }
  FLARE_CHECK_EQ(OpenDescriptors(), descriptors);
}

TEST(EndOfRuntimeDeathTest, FailsTheCallsInFlightAndLeavesNothingOpen) {
  EXPECT_EXIT(RunBare(EndWithCallsInFlight), ExitedWithCode(0), "");
}

void EndWhileThreadsCall() {
  const Silence silence;
  for (int round = 0; round < 20; ++round) {
    auto runtime = std::make_unique<Runtime>(FourGroups());
    fiber::Latch calling(2);
    const auto call_until_refused = [&](auto call) {
      return std::jthread([&, call] {
        calling.count_down();
        while (call().error().code() != rpc::STATUS_INVALID_CHANNEL) continue;
      });
    };
    const auto sync = call_until_refused([&] { return Parrot_SyncStub(silence.Uri()).Say({}); });
    const auto async = call_until_refused(
        [&] { return fiber::BlockingGet(Parrot_AsyncStub(silence.Uri()).Say({})); });
    calling.wait();
    runtime.reset();
  }
}

TEST(EndOfRuntimeDeathTest, FailsTheCallsOfThreadsThatGoOn) {
  EXPECT_EXIT(RunBare(EndWhileThreadsCall), ExitedWithCode(0), "");
}

// Stops what it started, but only when the runtime has long gone.
struct Background {
  ~Background() {
    quit.count_down();
    fiber.join();
    FLARE_CHECK(fiber::KillTimerAndWait(timer));
  }

  fiber::Latch quit{1};
  Fiber fiber{[this] { quit.wait(); }};
  fiber::TimerId timer = fiber::SetTimer(1h, [] {});
};

int LeaveFibersAndTimers(int /*argc*/, char** /*argv*/) {
  static Background background;
  static fiber::Latch began(10);
  for (int i = 0; i < 10; ++i) {
    Fiber([i] {
      const std::string kept(1000, 'x');
      began.count_down();
      while (!kept.empty()) this_fiber::SleepFor(i * 100us + 1us);
    }).detach();
  }
  fiber::SetTimer(100us, [] {});
  began.wait();
  return 7;
}

TEST(EndOfRuntimeDeathTest, LeavesWaitingFibersAndTimersBehind) {
  EXPECT_EXIT(RunMain({}, LeaveFibersAndTimers), ExitedWithCode(7), "");
}

void KillATimerAfterItsRuntime() {
  const auto captured = std::make_shared<int>();
  fiber::TimerId timer = 0;
  {
    const Runtime runtime;
    timer = fiber::SetTimer(1h, [captured] {});
  }
  const Runtime next;
  FLARE_CHECK(fiber::KillTimerAndWait(timer) && captured.use_count() == 1);
}

TEST(EndOfRuntimeDeathTest, LetsATimerBeKilledLater) {
  EXPECT_EXIT(RunBare(KillATimerAfterItsRuntime), ExitedWithCode(0), "");
}

void EndWithFibersThatNeverRest() {
  static std::atomic<int> threads = 0;
  {
    const Runtime runtime({.concurrency_hint = 2,
                           .on_worker_start = [] { ++threads; },
                           .on_worker_exit = [] { --threads; }});
    Fiber([] {
      while (true) this_fiber::Yield();
    }).detach();
    Fiber([] {
      for (Parrot_SyncStub stub("flare://127.0.0.1:1"); !stub.Say({});) continue;
    }).detach();
  }
  FLARE_CHECK_EQ(threads.load(), 0);
}

TEST(EndOfRuntimeDeathTest, StopsFibersThatNeverRest) {
  EXPECT_EXIT(RunBare(EndWithFibersThatNeverRest), ExitedWithCode(0), "");
}

void OutliveTheRuntime() {
  static RpcChannel channel;
  static RpcChannel watching;
  static std::optional<Parrot_SyncStub> stub;
  static std::optional<std::pair<StreamReader<Words>, StreamWriter<Words>>> chat;
  const Silence silence;
  const std::string list = testing::TempDir() + "servers." + std::to_string(getpid());
  std::ofstream(list) << "127.0.0.1:1\n";
  {
    const Runtime runtime(FourGroups());
    const ParrotServer server;
    FLARE_CHECK(channel.Open(server.Uri()));
    FLARE_CHECK(watching.Open("flare://" + list, {.override_nslb = "file"}));
    CheckEcho(Parrot_SyncStub(&channel), "hello");
    CheckEcho(stub.emplace(server.Uri()), "hello");
    chat = Parrot_SyncStub(silence.Uri()).Chat();
    FLARE_CHECK(chat->second.Write({}));
  }
  std::filesystem::remove(list);
  CheckRefused(channel, "the runtime has ended");
  FLARE_CHECK(!stub->Say({}));
  FLARE_CHECK(!chat->second.Write({}) && !chat->first.Read() && !chat->first.status().ok());
}

TEST(NoRuntimeDeathTest, CallsAfterItsEndFailAndStaticsAreDestroyedSafely) {
  EXPECT_EXIT(RunBare(OutliveTheRuntime), ExitedWithCode(0), "");
}

void ComeBeforeTheRuntime() {
  RpcChannel channel;
  CheckRefused(channel, "there is no runtime");
  Server server;
  server.ListenOn(EndpointFromIpv4("127.0.0.1", 0));
  FLARE_CHECK(!server.Start());
}

TEST(NoRuntimeDeathTest, CallsAndServersBeforeItBeginsFail) {
  EXPECT_EXIT(RunBare(ComeBeforeTheRuntime), ExitedWithCode(0),
              "cannot start: there is no runtime");
}

}  // namespace
}  // namespace flare::test
