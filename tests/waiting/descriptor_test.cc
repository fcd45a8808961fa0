#include "flare/fiber/descriptor.h"

#include <fcntl.h>
#include <sys/socket.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <chrono>
#include <optional>
#include <string>
#include <thread>
#include <vector>

#include "flare/base/internal/unique_fd.h"
#include "flare/fiber/latch.h"
#include "flare/fiber/pinned_region.h"
#include "flare/rpc/status_code.h"
#include "tests/fiber/fixture.h"
#include "tests/support/raw_peer.h"
#include "tests/waiting/call.h"

namespace flare::fiber {
namespace {

using namespace std::chrono_literals;
using internal::UniqueFd;
using test::kPatience;

struct Pair {
  Pair() {
    int ends[2];
    EXPECT_EQ(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0, ends), 0);
    near = UniqueFd(ends[0]);
    far = UniqueFd(ends[1]);
  }
  void SendByte() const { EXPECT_EQ(write(far.get(), "x", 1), 1); }

  UniqueFd near;
  UniqueFd far;
};

// With one worker, a fiber that has started runs on until it waits. So the waiter is waiting when
// this returns, and it holds no thread, or the second fiber could not have run.
template <class F>
Fiber StartWaiting(F wait) {
  Latch started(1);
  Fiber waiter([&started, wait] {
    started.count_down();
    wait();
  });
  started.wait();
  Fiber([] {}).join();
  return waiter;
}

using Descriptor = OnOneWorker;

TEST_F(Descriptor, ManyWaitOnOneThreadAndEachWakesForItsOwn) {
  std::vector<Pair> pairs(200);
  std::vector<Fiber> waiters(pairs.size());
  std::atomic<size_t> woken = 0;
  for (size_t i = 0; i != pairs.size(); ++i) {
    waiters[i] =
        StartWaiting([&, i] { woken += WaitReadable(pairs[i].near.get(), kPatience).ok(); });
  }
  pairs[0].SendByte();
  waiters[0].join();
  EXPECT_EQ(woken, 1U);
  // All at once, which is more than one turn takes.
  Fiber([&] {
    for (const Pair& pair : pairs) pair.SendByte();
  }).join();
  for (size_t i = 1; i != waiters.size(); ++i) waiters[i].join();
  EXPECT_EQ(woken, pairs.size());
}

TEST_F(Descriptor, AWaitEndsAtItsOwnDeadlineAndAtThatOfItsCall) {
  const Pair pair;
  test::Call own(
      [&] { EXPECT_EQ(WaitReadable(pair.near.get(), 1ms).code(), rpc::STATUS_TIMEOUT); });
  test::Call call([&] { EXPECT_EQ(WaitReadable(pair.near.get()).code(), rpc::STATUS_TIMEOUT); },
                  ReadSteadyClock() + 5ms);
  call.Join();
  EXPECT_TRUE(call.scope().saw_timeout());
  EXPECT_TRUE(WaitWritable(pair.near.get(), 0ms).ok());
}

TEST_F(Descriptor, CancellingACallEndsItsWaitAndThoseOfItsFibers) {
  const Pair pair;
  Latch waiting(1);
  test::Call call([&] {
    const auto wait = [&] {
      EXPECT_EQ(WaitReadable(pair.near.get()).code(), rpc::STATUS_CANCELLED);
    };
    Fiber child = StartWaiting(wait);
    waiting.count_down();
    wait();
    child.join();
    EXPECT_EQ(WaitWritable(pair.near.get()).code(), rpc::STATUS_CANCELLED);
  });
  waiting.wait();
  call.scope().Cancel();
}

TEST_F(Descriptor, AReaderAndAWriterWaitForOneAtOnce) {
  const Pair pair;
  std::string block(1 << 16, 'x');
  while (write(pair.near.get(), block.data(), block.size()) > 0) {
  }
  std::atomic<bool> readable = false;
  Fiber reader = StartWaiting([&] { readable = WaitReadable(pair.near.get(), kPatience).ok(); });
  Fiber writer = StartWaiting([&] { EXPECT_TRUE(WaitWritable(pair.near.get(), kPatience).ok()); });
  while (read(pair.far.get(), block.data(), block.size()) > 0) {
  }
  writer.join();
  EXPECT_FALSE(readable);
  pair.SendByte();
  reader.join();
  EXPECT_TRUE(readable);
}

TEST_F(Descriptor, AReusedNumberStandsForItsNewFileAlone) {
  const Pair old;
  const Pair fresh;
  const UniqueFd number(dup(old.near.get()));
  EXPECT_EQ(WaitReadable(number.get(), 20ms).code(), rpc::STATUS_TIMEOUT);
  ASSERT_EQ(dup2(fresh.near.get(), number.get()), number.get());

  std::atomic<bool> woken = false;
  Fiber waiter = StartWaiting([&] { woken = WaitReadable(number.get(), kPatience).ok(); });
  old.SendByte();
  EXPECT_FALSE(waiter.try_join_for(20ms));
  fresh.SendByte();
  if (waiter.joinable()) waiter.join();
  EXPECT_TRUE(woken);
}

TEST_F(Descriptor, AWaitForAClosedOneDoesNotTakeItsSuccessorsEvent) {
  const Pair old;
  const Pair fresh;
  const int number = old.near.get();
  Fiber stale = StartWaiting(
      [&] { EXPECT_EQ(WaitReadable(number, kPatience).code(), rpc::STATUS_IO_ERROR); });
  ASSERT_EQ(dup2(fresh.near.get(), number), number);
  Fiber waiter = StartWaiting([&] { EXPECT_TRUE(WaitReadable(number, kPatience).ok()); });
  stale.join();
  fresh.SendByte();
  waiter.join();
}

TEST_F(Descriptor, AFileAndAnEndedStreamAreReadyAndAClosedOneIsAnError) {
  const UniqueFd file(open("/proc/self/exe", O_RDONLY | O_CLOEXEC));
  EXPECT_TRUE(WaitReadable(file.get()).ok());
  Pair pair;
  Fiber waiter = StartWaiting([&] { EXPECT_TRUE(WaitReadable(pair.near.get(), kPatience).ok()); });
  pair.far = {};
  waiter.join();
  EXPECT_EQ(WaitReadable(1 << 29).code(), rpc::STATUS_IO_ERROR);
  EXPECT_EQ(WaitWritable(-1).code(), rpc::STATUS_IO_ERROR);
}

TEST_F(Descriptor, PollSaysWhichAreReady) {
  const Pair quiet;
  const Pair busy;
  pollfd all[] = {{quiet.near.get(), POLLIN, 0}, {-1, POLLIN, 0}, {busy.near.get(), POLLIN, 0}};
  Fiber waiter = StartWaiting([&] { EXPECT_TRUE(Poll(all, kPatience).ok()); });
  busy.SendByte();
  waiter.join();
  EXPECT_EQ(all[0].revents, 0);
  EXPECT_EQ(all[2].revents, POLLIN);
}

// Sends a byte and waits for it to come back, many times.
void Volley(int fd, bool serves) {
  char byte = 'x';
  for (int i = 0; i != 1000; ++i) {
    if (serves) {
      ASSERT_EQ(write(fd, &byte, 1), 1);
    }
    ASSERT_TRUE(WaitReadable(fd, kPatience).ok());
    ASSERT_EQ(read(fd, &byte, 1), 1);
    if (!serves) {
      ASSERT_EQ(write(fd, &byte, 1), 1);
    }
  }
}

TEST(Descriptors, NoWakeIsLostAmongFibersThreadsAndTiedFibers) {
  const TestScheduler scheduler(2);
  const std::vector<Pair> pairs(3);
  OnFibersAndThreads(6, [&](int i) {
    std::optional<PinnedRegion> pinned;
    if (i == 0) pinned.emplace();
    Volley(i % 2 == 0 ? pairs[i / 2].near.get() : pairs[i / 2].far.get(), i % 2 == 0);
  });
}

TEST(Descriptors, TheRuntimesEndFailsAWait) {
  const Pair pair;
  const auto wait = [&] {
    EXPECT_EQ(WaitReadable(pair.near.get()).code(), rpc::STATUS_INVALID_CHANNEL);
  };
  std::atomic<bool> returned = false;
  std::jthread thread;
  {
    const TestScheduler scheduler(1);
    thread = std::jthread(wait);
    StartWaiting([&] {
      wait();
      returned = true;
    }).detach();
  }
  EXPECT_TRUE(returned);
  wait();
}

}  // namespace
}  // namespace flare::fiber
