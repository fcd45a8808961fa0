#include "flare/io/internal/connection.h"

#include <fcntl.h>
#include <gtest/gtest.h>
#include <sys/epoll.h>

#include <algorithm>
#include <atomic>
#include <cstring>

#include "flare/base/internal/system_calls.h"
#include "flare/fiber/internal/sched/group.h"
#include "flare/fiber/latch.h"
#include "tests/fiber/fixture.h"
#include "tests/support/eventually.h"
#include "tests/support/raw_peer.h"

namespace flare::internal {
namespace {

using test::kPatience;
using test::RawPeer;

// Keeps what it receives, and closes when the peer has finished.
class Recorder final : public Connection {
 public:
  using Connection::Connection;

  std::string received;
  fiber::Latch poked{1};
  fiber::Latch closed{1};

 private:
  void OnInput(NoncontiguousBuffer& input) override {
    received += FlattenSlow(std::exchange(input, {}));
  }
  void OnEndOfInput(NoncontiguousBuffer& /*input*/) override { CloseAfterWriting(); }
  void OnClosed(const Status& /*reason*/) override { closed.count_down(); }
  void OnPoke() override { poked.count_down(); }
};

struct Pair {
  Pair() {
    int fds[2];
    EXPECT_EQ(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, fds), 0);
    fcntl(fds[0], F_SETFL, O_NONBLOCK);
    const int tiny = 1;  // So that writes find the socket full all the time.
    setsockopt(fds[0], SOL_SOCKET, SO_SNDBUF, &tiny, sizeof tiny);
    ours = MakeRef<Recorder>(UniqueFd(fds[0]), Endpoint(), Connection::Origin::kAccepted);
    peer = RawPeer(UniqueFd(fds[1]));
  }

  RefPtr<Recorder> ours;
  RawPeer peer{UniqueFd()};
};

using Connections = fiber::OnTwoWorkers;
using OneWorkersConnections = fiber::OnOneWorker;

TEST_F(Connections, SeeDataAndEndOfStreamThatComeAsOneEvent) {
  Pair pair;
  pair.peer.Send("last words").CloseForWriting();
  pair.ours->Start(CurrentGroup());
  ASSERT_TRUE(pair.ours->closed.wait_for(kPatience));
  EXPECT_EQ(pair.ours->received, "last words");
}

// In each of the ways that there are.
bool Write(Connection& connection, std::string_view bytes, int way) {
  if (way == 0) return connection.Write(bytes);
  if (way == 1) return connection.Write(CreateBufferSlow(bytes));
  const size_t fifth = bytes.size() / 5;
  const auto part = [&](size_t index) { return bytes.substr(index * fifth, fifth); };
  NoncontiguousBuffer owned;
  for (const auto piece : {part(0), part(2), bytes.substr(4 * fifth)}) owned.Append(piece);
  const Loan loans[] = {{fifth, part(1)}, {2 * fifth, part(3)}};
  return connection.Write(std::move(owned), loans);
}

TEST_F(Connections, DeliverEveryWriteWholeAndInOrderThroughAFullSocket) {
  constexpr int kWriters = 8;
  constexpr int kWrites = 300;
  Pair pair;
  pair.ours->Start(CurrentGroup());
  const auto piece = [](int writer, int turn) {
    std::string bytes(1 + turn * 37 % 3000, static_cast<char>(writer));
    for (size_t i = 1; i < bytes.size(); ++i) bytes[i] = static_cast<char>((turn + i) % 251);
    return bytes;
  };
  const std::jthread writers([&] {
    fiber::OnFibersAndThreads(kWriters, [&](int writer) {
      for (int turn = 0; turn < kWrites; ++turn) {
        EXPECT_TRUE(Write(*pair.ours, piece(writer, turn), turn % 3));
        Yield();
      }
    });
    pair.ours->CloseAfterWriting();
  });
  int turns[kWriters] = {};
  for (int i = 0; i < kWriters * kWrites; ++i) {
    const std::string first = pair.peer.Read(1);
    ASSERT_TRUE(first.size() == 1 && first[0] < kWriters) << "after " << i;
    const std::string expected = piece(first[0], turns[first[0] + 0]++);
    ASSERT_TRUE(first + pair.peer.Read(expected.size() - 1) == expected);
  }
  EXPECT_TRUE(pair.peer.Ends());
}

TEST_F(OneWorkersConnections, ShareOneSystemCallAmongTheWritesOfABatch) {
  static std::atomic<int> sends{0};
  static SystemCalls counting;
  counting.send = [](int fd, const void* data, size_t size, int flags) {
    ++sends;
    return send(fd, data, size, flags);
  };
  const ScopedSystemCalls scope(&counting);
  Pair pair;
  pair.ours->Start(CurrentGroup());
  Fiber([&] {
    WindDown();
    for (int i = 0; i < 100; ++i) pair.ours->Write("x");
  }).join();
  EXPECT_EQ(pair.peer.Read(100), std::string(100, 'x'));
  EXPECT_EQ(sends, 1);
}

TEST_F(OneWorkersConnections, SendALoanFromWhereItLiesAndCopyWhatIsLeft) {
  static std::atomic<const void*> last_slice;  // Of the first write.
  last_slice = nullptr;
  static SystemCalls watching;
  watching.sendmsg = [](int fd, const msghdr* message, int flags) {
    const void* none = nullptr;
    last_slice.compare_exchange_strong(none, message->msg_iov[message->msg_iovlen - 1].iov_base);
    return sendmsg(fd, message, flags);
  };
  const ScopedSystemCalls scope(&watching);
  Pair pair;
  pair.ours->Start(CurrentGroup());
  std::string lent(100'000, 'x');
  Fiber([&] {
    WindDown();
    pair.ours->Write("corked");
    const Loan loans[] = {{1, lent}};
    pair.ours->Write(CreateBufferSlow("[]"), loans);
  }).join();
  EXPECT_EQ(last_slice, lent.data());
  std::ranges::fill(lent, '!');
  EXPECT_TRUE(pair.peer.Read(100'008) == "corked[" + std::string(100'000, 'x') + "]");
}

TEST_F(Connections, RefuseWritesOnceClosed) {
  Pair pair;
  pair.ours->Start(CurrentGroup());
  pair.ours->Close({});
  ASSERT_TRUE(pair.ours->closed.wait_for(kPatience));
  for (const int way : {0, 1, 2}) EXPECT_FALSE(Write(*pair.ours, "bytes", way));
  EXPECT_TRUE(pair.peer.Ends());
}

TEST_F(Connections, ArePokedWhileStillConnecting) {
  int fds[2];
  ASSERT_EQ(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0, fds), 0);
  const UniqueFd peer(fds[1]);
  while (write(fds[0], "x", 1) == 1) continue;  // Not writable, like a socket that is connecting.
  const auto ours =
      MakeRef<Recorder>(UniqueFd(fds[0]), Endpoint(), Connection::Origin::kConnecting);
  ours->Start(CurrentGroup());
  ours->Poke();
  EXPECT_TRUE(ours->poked.wait_for(kPatience));
}

TEST(Outbox, RetriesIfTheSocketDrainedDuringTheWriteThatFoundItFull) {
  Outbox outbox(/*blocked=*/false);
  NoncontiguousBuffer batch;
  ASSERT_EQ(outbox.Add(std::string_view("x")), Outbox::Duty::kCork);
  ASSERT_EQ(outbox.Uncork(), Outbox::Duty::kWrite);
  ASSERT_EQ(outbox.Take(batch, false), Outbox::Next::kWrite);
  EXPECT_EQ(outbox.OnWritable(), Outbox::Duty::kNone);
  EXPECT_EQ(outbox.Take(batch, /*socket_was_full=*/true), Outbox::Next::kWrite);
  EXPECT_EQ(outbox.Take(batch, /*socket_was_full=*/true), Outbox::Next::kBlocked);
  EXPECT_EQ(outbox.backlog(), 1);
  EXPECT_EQ(outbox.OnWritable(), Outbox::Duty::kWrite);
}

TEST_F(OneWorkersConnections, AnEventThatOutlivesItsOwnerDoesNotReachTheNext) {
  struct Owner final : Pollable {
    void OnEvents(uint32_t events) override {
      seen = events;
      registration.Remove(-1);
      removed.count_down();
    }
    Registration registration;
    uint32_t seen = 0;
    fiber::Latch removed{1};
  } earlier, later;
  Poller& poller = CurrentGroup().poller();
  earlier.registration = poller.Add(&earlier);
  earlier.registration.Raise(EPOLLIN);
  earlier.removed.wait();
  Fiber([] {}).join();  // The slot is free again.
  later.registration = poller.Add(&later);
  earlier.registration.Raise(EPOLLHUP);
  later.registration.Raise(EPOLLIN);
  later.removed.wait();
  EXPECT_EQ(later.seen, EPOLLIN);
  Fiber([] {}).join();
}

}  // namespace
}  // namespace flare::internal
