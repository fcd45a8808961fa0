#include "flare/base/internal/log/spool.h"

#include <pthread.h>

#include <algorithm>
#include <atomic>
#include <condition_variable>
#include <csignal>
#include <iterator>
#include <mutex>
#include <thread>
#include <utility>
#include <vector>

#include "flare/base/internal/per_thread.h"

namespace flare::internal {

class Spool::State {
 public:
  explicit State(const Options& options)
      : options_(options), step_(std::clamp<size_t>(options.batch / 64, 1, 64)) {}

  bool HasRoom() {
    const List& list = lists_.Local();
    const std::lock_guard lock(list.mutex);
    if (list.records.size() < list.places || reserved_.load() < options_.capacity) return true;
    ++list.dropped;
    return false;
  }

  bool Push(std::string record) {
    const List& list = lists_.Local();
    const std::lock_guard lock(list.mutex);
    if (list.records.size() == list.places) list.places += Reserve();
    if (list.records.size() < list.places) {
      list.records.push_back(std::move(record));
      return true;
    }
    ++list.dropped;
    return false;
  }

  void Run(Deliver deliver) {
    pthread_setname_np(pthread_self(), options_.thread_name);
    for (bool last = false; !last;) {
      last = AwaitBatch();
      uint64_t dropped = 0;
      std::vector<std::string> records = Collect(&dropped);
      if (!records.empty() || dropped != 0) deliver(records, dropped);
    }
  }

  void Finish() {
    const std::lock_guard lock(mutex_);
    finished_ = true;
    changed_.notify_all();
  }

  bool Close(SteadyTime deadline) {
    std::unique_lock lock(mutex_);
    closed_ = true;
    changed_.notify_all();
    return changed_.wait_until(lock, deadline, [this] { return finished_; });
  }

 private:
  struct List {
    mutable std::mutex mutex;
    mutable std::vector<std::string> records;
    mutable size_t places = 0;
    mutable uint64_t dropped = 0;
  };

  // Returns how many places it got. Whoever begins or completes a batch wakes the thread, under
  // the lock that the thread holds while it looks at the count.
  size_t Reserve() {
    size_t before = reserved_.load();
    size_t more = 0;
    do {
      more = std::min(step_, options_.capacity - before);
      if (more == 0) return 0;
    } while (!reserved_.compare_exchange_weak(before, before + more));
    if (before == 0 || (before < options_.batch && before + more >= options_.batch)) {
      const std::lock_guard lock(mutex_);
      changed_.notify_all();
    }
    return more;
  }

  // Returns whether the spool is closed.
  bool AwaitBatch() {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [this] { return closed_ || reserved_.load() != 0; });
    changed_.wait_for(lock, options_.delay,
                      [this] { return closed_ || reserved_.load() >= options_.batch; });
    return closed_;
  }

  std::vector<std::string> Collect(uint64_t* dropped) {
    std::vector<std::string> all;
    lists_.ForEach([&](const List& list) {
      std::unique_lock lock(list.mutex);
      std::vector<std::string> records = std::exchange(list.records, {});
      reserved_ -= std::exchange(list.places, 0);
      *dropped += std::exchange(list.dropped, 0);
      lock.unlock();
      std::move(records.begin(), records.end(), std::back_inserter(all));
    });
    return all;
  }

  const Options options_;
  const size_t step_;
  PerThread<List> lists_;
  alignas(kCacheLineBytes) std::atomic<size_t> reserved_{0};

  std::mutex mutex_;
  std::condition_variable changed_;
  bool closed_ = false;
  bool finished_ = false;
};

Spool::Spool(const Options& options, Deliver deliver) : state_(std::make_shared<State>(options)) {
  // The thread inherits the mask. The program's signals are for the program's threads.
  sigset_t all;
  sigset_t before;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &before);
  std::thread([state = state_, deliver = std::move(deliver)]() mutable {
    state->Run(std::move(deliver));
    state->Finish();
  }).detach();
  pthread_sigmask(SIG_SETMASK, &before, nullptr);
}

Spool::~Spool() { Close(ReadSteadyClock()); }

bool Spool::HasRoom() { return state_->HasRoom(); }

bool Spool::Push(std::string record) { return state_->Push(std::move(record)); }

bool Spool::Close(SteadyTime deadline) { return state_->Close(deadline); }

}  // namespace flare::internal
