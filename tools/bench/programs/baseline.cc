// The two classic threading models, for tools/bench/classic:
//
//   --io_threads=N                    handlers run inline, on the thread that read the call
//   --io_threads=N --pool_threads=M   I/O threads feed a pool, and write what it answers
//
// Both are written to win. Connections are spread evenly, replies share writes, a thread is woken
// only if it sleeps, and there are no limits, deadlines or metrics to pay for.
#include <gflags/gflags.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/socket.h>

#include <chrono>
#include <condition_variable>
#include <deque>
#include <memory>
#include <mutex>
#include <thread>
#include <vector>

#include "flare/base/chrono.h"
#include "tools/bench/programs/baseline_codec.h"
#include "tools/bench/programs/loopback.h"

DEFINE_uint32(port, 5567, "The port to listen on.");
DEFINE_uint32(io_threads, 1, "Threads that read and write sockets.");
DEFINE_uint32(pool_threads, 0, "Threads that run handlers. 0: the I/O threads do.");

namespace flare::bench {
namespace {

constexpr std::chrono::microseconds kMaxCorkAge{200};  // The same as flare's.
constexpr size_t kMinReadBytes = 4096;

class IoThread;

// Never freed, so a reply cannot outlive it: a baseline lives for one run of a benchmark.
struct Connection {
  // For its I/O thread.
  UniqueFd socket;
  NoncontiguousBuffer input;
  EchoDecoder decoder;
  IoThread* owner = nullptr;

  std::mutex mutex;
  NoncontiguousBuffer replies;  // From the pool.
};

struct Job {
  Connection* connection;
  EchoCall call;
};

// One queue in arrival order, served by a fixed number of threads.
class Pool {
 public:
  explicit Pool(size_t threads) {
    for (size_t i = 0; i < threads; ++i) threads_.emplace_back([this] { Run(); });
  }

  // Takes the calls of one read under one lock.
  void Submit(std::vector<Job>& jobs) {
    std::unique_lock lock(mutex_);
    for (Job& job : jobs) queue_.push_back(std::move(job));
    const size_t wanted = std::min(jobs.size(), sleepers_);
    lock.unlock();
    for (size_t i = 0; i < wanted; ++i) has_work_.notify_one();
    jobs.clear();
  }

 private:
  Job Take() {
    std::unique_lock lock(mutex_);
    ++sleepers_;
    has_work_.wait(lock, [this] { return !queue_.empty(); });
    --sleepers_;
    Job job = std::move(queue_.front());
    queue_.pop_front();
    return job;
  }

  [[noreturn]] void Run();

  std::mutex mutex_;
  std::condition_variable has_work_;
  std::deque<Job> queue_;
  size_t sleepers_ = 0;
  std::vector<std::thread> threads_;
};

class IoThread {
 public:
  // With no pool, it runs the handlers itself.
  explicit IoThread(Pool* pool) : pool_(pool) {
    WatchInput(epoll_, wake_.get(), 0);
    thread_ = std::thread([this] { Run(); });
  }

  void Adopt(Connection& connection) {
    connection.owner = this;
    WatchInput(epoll_, connection.socket.get(), reinterpret_cast<uint64_t>(&connection));
  }

  // For the pool.
  void Deliver(Connection& connection, const NoncontiguousBuffer& reply) {
    {
      const std::lock_guard lock(connection.mutex);
      const bool first = connection.replies.Empty();
      for (const std::string_view slice : reply) connection.replies.Append(slice);
      if (!first) return;
    }
    std::unique_lock lock(mutex_);
    answered_.push_back(&connection);
    const bool first = answered_.size() == 1;
    lock.unlock();
    if (first) eventfd_write(wake_.get(), 1);
  }

 private:
  [[noreturn]] void Run() {
    for (epoll_event events[64];;) {
      const int ready = epoll_wait(epoll_.get(), events, std::size(events), -1);
      for (int i = 0; i < ready; ++i) {
        auto* connection = reinterpret_cast<Connection*>(events[i].data.u64);
        if (!connection) {
          WriteDelivered();
        } else if (Read(*connection)) {
          pool_ ? FeedPool(*connection) : AnswerInline(*connection);
        }
      }
    }
  }

  static bool Read(Connection& connection) {
    const std::span<char> space = connection.input.Reserve(kMinReadBytes);
    const ssize_t got = recv(connection.socket.get(), space.data(), space.size(), 0);
    connection.input.Commit(std::max<ssize_t>(got, 0));
    if (got <= 0) connection.socket = {};
    return got > 0;
  }

  void AnswerInline(Connection& connection) {
    NoncontiguousBuffer replies;
    auto write_at = ReadSteadyClock() + kMaxCorkAge;
    while (const auto call = connection.decoder.Next(connection.input)) {
      Answer(*call, &replies);
      if (const auto now = ReadSteadyClock(); now >= write_at) {
        Write(connection, replies);
        write_at = now + kMaxCorkAge;
      }
    }
    Write(connection, replies);
  }

  void FeedPool(Connection& connection) {
    while (auto call = connection.decoder.Next(connection.input)) {
      jobs_.push_back({&connection, std::move(*call)});
    }
    pool_->Submit(jobs_);
  }

  void WriteDelivered() {
    eventfd_t count = 0;
    eventfd_read(wake_.get(), &count);
    {
      const std::lock_guard lock(mutex_);
      writing_.swap(answered_);
    }
    for (Connection* connection : writing_) {
      std::unique_lock lock(connection->mutex);
      NoncontiguousBuffer replies = std::move(connection->replies);
      lock.unlock();
      Write(*connection, replies);
    }
    writing_.clear();
  }

  // One system call, however many slices there are.
  void Write(const Connection& connection, NoncontiguousBuffer& replies) {
    flat_.clear();
    for (const std::string_view slice : replies) flat_ += slice;
    SendAll(connection.socket.get(), flat_);
    replies.Clear();
  }

  Pool* const pool_;
  const UniqueFd epoll_{epoll_create1(0)};
  const UniqueFd wake_{eventfd(0, EFD_NONBLOCK)};
  std::vector<Job> jobs_;
  std::vector<Connection*> writing_;
  std::string flat_;

  std::mutex mutex_;
  std::vector<Connection*> answered_;  // Those whose `replies` are not empty.
  std::thread thread_;
};

void Pool::Run() {
  for (NoncontiguousBuffer reply;; reply.Clear()) {
    const Job job = Take();
    Answer(job.call, &reply);
    job.connection->owner->Deliver(*job.connection, reply);
  }
}

[[noreturn]] void Serve() {
  if (FLAGS_io_threads == 0) Die("--io_threads must be at least 1");
  Pool pool(FLAGS_pool_threads);
  std::deque<IoThread> threads;
  while (threads.size() < FLAGS_io_threads) {
    threads.emplace_back(FLAGS_pool_threads != 0 ? &pool : nullptr);
  }

  const UniqueFd listener = Listen(FLAGS_port);
  for (std::deque<Connection> connections;;) {
    Connection& connection = connections.emplace_back();
    connection.socket = Accept(listener);
    threads[connections.size() % threads.size()].Adopt(connection);
  }
}

}  // namespace
}  // namespace flare::bench

int main(int argc, char** argv) {
  gflags::ParseCommandLineFlags(&argc, &argv, true);
  flare::bench::Serve();
}
