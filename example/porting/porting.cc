// The habits of threaded code that need care on fibers. It checks itself, with every wait that
// is not pinned moving its fiber to another thread.
#include <fcntl.h>
#include <fmt/core.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <chrono>
#include <memory>
#include <span>
#include <thread>
#include <tuple>
#include <utility>
#include <vector>

#include "flare/fiber/blocking_region.h"
#include "flare/fiber/descriptor.h"
#include "flare/fiber/fiber.h"
#include "flare/fiber/fiber_local.h"
#include "flare/fiber/pinned_region.h"
#include "flare/fiber/pool.h"
#include "flare/fiber/this_fiber.h"
#include "flare/init.h"
#include "flare/rpc/status_code.h"

namespace example {

using namespace std::chrono_literals;

// Stands for a client library that blocks its thread.
struct Database {
  int Query(int key) const {
    std::this_thread::sleep_for(latency);
    return 2 * key;
  }

  std::chrono::microseconds latency{200};
};

using DatabasePool = flare::fiber::Pool<Database>;

DatabasePool::Options PoolOptions() {
  return {.name = "database", .size = 4, .make = [] { return std::make_unique<Database>(); }};
}

flare::Expected<int> Query(DatabasePool& pool, int key) {
  const auto database = pool.Acquire();  // Waits as a fiber, until the call's deadline.
  if (!database) return database.error();
  const flare::fiber::BlockingRegion blocking;
  return (*database)->Query(key);
}

// What a non-blocking library does with its descriptor. Returns 0 at the end.
flare::Expected<size_t> Read(int fd, std::span<char> buffer) {
  while (true) {
    if (const ssize_t size = read(fd, buffer.data(), buffer.size()); size >= 0) return size;
    if (errno != EAGAIN) return flare::Status(flare::rpc::STATUS_IO_ERROR, "cannot read");
    if (flare::Status ready = flare::fiber::WaitReadable(fd, 30s); !ready.ok()) return ready;
  }
}

// Whether a fiber gets the byte that another sends it later.
bool Relay() {
  int ends[2];
  if (pipe2(ends, O_NONBLOCK | O_CLOEXEC) != 0) return false;
  flare::Fiber sender([&] {
    flare::this_fiber::SleepFor(100us);
    std::ignore = write(ends[1], "x", 1);
    close(ends[1]);
  });
  char byte = 0;
  const bool got = Read(ends[0], {&byte, 1}).value_or(0) == 1;
  sender.join();
  close(ends[0]);
  return got && byte == 'x';
}

flare::FiberLocal<int> request_id;  // Was: thread_local int request_id;

bool Handle(int id, DatabasePool& pool) {
  *request_id = id;
  flare::this_fiber::SleepFor(100us);  // It may go on in another thread.
  return Query(pool, *request_id).value_or(0) == 2 * id;
}

// Stands for a library that keeps its state in the calling thread.
namespace ledger {

thread_local int open_account = 0;

void Begin(int account) { open_account = account; }

// Returns the account that it has closed.
int Commit() { return std::exchange(open_account, 0); }

}  // namespace ledger

bool Settle(int account) {
  const flare::fiber::PinnedRegion pinned;
  ledger::Begin(account);              // The library keeps this in a thread_local.
  flare::this_fiber::SleepFor(100us);  // No other fiber runs on this thread meanwhile.
  return ledger::Commit() == account;
}

// How many of that many waits end on another thread.
int CountMoves(int waits) {
  int moves = 0;
  flare::Fiber([&] {
    for (int i = 0; i != waits; ++i) {
      const pid_t before = gettid();
      i % 2 == 0 ? flare::this_fiber::SleepFor(1ms) : flare::this_fiber::Yield();
      moves += gettid() != before;
    }
  }).join();
  return moves;
}

int Main() {
  flare::Runtime::Options options;
  options.concurrency_hint = 2;
  options.debug_migrate_fibers = true;
  const flare::Runtime runtime(options);

  DatabasePool pool(PoolOptions());
  std::atomic<int> correct = 0;
  std::vector<flare::Fiber> requests(50);
  int id = 0;
  for (flare::Fiber& request : requests) {
    request =
        flare::Fiber([&, own = ++id] { correct += Handle(own, pool) && Settle(own) && Relay(); });
  }
  for (flare::Fiber& request : requests) request.join();
  fmt::print("{} of 50 answers are right\n", correct.load());
  fmt::print("{} of 100 waits changed threads\n", CountMoves(100));
  return 0;
}

}  // namespace example

int main() { return example::Main(); }
