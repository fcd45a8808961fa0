// The habits of threaded code that need care on fibers. It checks itself, with every wait that
// is not pinned moving its fiber to another thread.
#include <fmt/core.h>
#include <unistd.h>

#include <atomic>
#include <chrono>
#include <memory>
#include <mutex>
#include <thread>
#include <utility>
#include <vector>

#include "flare/fiber/blocking_region.h"
#include "flare/fiber/condition_variable.h"
#include "flare/fiber/fiber.h"
#include "flare/fiber/fiber_local.h"
#include "flare/fiber/mutex.h"
#include "flare/fiber/pinned_region.h"
#include "flare/fiber/this_fiber.h"
#include "flare/init.h"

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

class DatabasePool {
 public:
  explicit DatabasePool(int size) {
    for (int i = 0; i != size; ++i) idle_.push_back(std::make_unique<Database>());
  }

  int Query(int key) {
    std::unique_ptr<Database> database = Take();  // Waits as a fiber, and holds no thread.
    int result = 0;
    {
      const flare::fiber::BlockingRegion blocking;
      result = database->Query(key);
    }
    Give(std::move(database));
    return result;
  }

 private:
  std::unique_ptr<Database> Take() {
    std::unique_lock lock(mutex_);
    returned_.wait(lock, [this] { return !idle_.empty(); });
    std::unique_ptr<Database> database = std::move(idle_.back());
    idle_.pop_back();
    return database;
  }

  void Give(std::unique_ptr<Database> database) {
    const std::lock_guard lock(mutex_);
    idle_.push_back(std::move(database));
    returned_.notify_one();
  }

  flare::fiber::Mutex mutex_;
  flare::fiber::ConditionVariable returned_;
  std::vector<std::unique_ptr<Database>> idle_;
};

flare::FiberLocal<int> request_id;  // Was: thread_local int request_id;

bool Handle(int id, DatabasePool& pool) {
  *request_id = id;
  flare::this_fiber::SleepFor(100us);  // It may go on in another thread.
  return pool.Query(*request_id) == 2 * id;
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

  DatabasePool pool(4);
  std::atomic<int> correct = 0;
  std::vector<flare::Fiber> requests(50);
  int id = 0;
  for (flare::Fiber& request : requests) {
    request = flare::Fiber([&, own = ++id] { correct += Handle(own, pool) && Settle(own); });
  }
  for (flare::Fiber& request : requests) request.join();
  fmt::print("{} of 50 answers are right\n", correct.load());
  fmt::print("{} of 100 waits changed threads\n", CountMoves(100));
  return 0;
}

}  // namespace example

int main() { return example::Main(); }
