// An echo server whose calls all pass something that takes only a few at a time, or is just slow.
#include <gflags/gflags.h>

#include <chrono>
#include <condition_variable>
#include <mutex>
#include <optional>
#include <thread>

#include "echo.flare.pb.h"
#include "example/echo/serve.h"
#include "flare/fiber/condition_variable.h"
#include "flare/fiber/mutex.h"
#include "flare/fiber/this_fiber.h"
#include "flare/init.h"

DEFINE_uint32(fiber_pool, 0, "Query through so many connections, which fibers wait for.");
DEFINE_uint32(thread_pool, 0, "Query through so many connections, which threads wait for.");
DEFINE_string(downstream, "", "Pass each call on to the echo server at this URI.");
DEFINE_uint32(query_ms, 20, "How long a query takes.");
DEFINE_bool(query_ms_from_body, false,
            "A query takes as many milliseconds as its call's body says.");

namespace flare::bench {
namespace {

using example::protobuf_echo::EchoRequest;
using example::protobuf_echo::EchoResponse;
using std::chrono::milliseconds;

template <class Mutex, class ConditionVariable>
class Pool {
 public:
  explicit Pool(uint32_t connections) : idle_(connections) {}

  template <class F>
  void WithConnection(F use) {
    std::unique_lock lock(mutex_);
    returned_.wait(lock, [this] { return idle_ > 0; });
    --idle_;
    lock.unlock();
    use();
    lock.lock();
    ++idle_;
    returned_.notify_one();
  }

 private:
  Mutex mutex_;
  ConditionVariable returned_;
  uint32_t idle_;
};

class Bottleneck : public example::protobuf_echo::SyncEchoService {
 public:
  Bottleneck() {
    if (!FLAGS_downstream.empty()) downstream_.emplace(FLAGS_downstream);
  }

 private:
  void Echo(const EchoRequest& request, EchoResponse* response,
            RpcServerController* controller) override {
    response->set_body(request.body());
    const milliseconds query(FLAGS_query_ms_from_body ? std::stoi(request.body()) : FLAGS_query_ms);
    if (downstream_) {
      const auto reply = downstream_->Echo(request);
      if (!reply) controller->SetFailed(reply.error().code(), reply.error().message());
    } else if (FLAGS_thread_pool != 0) {
      thread_pool_.WithConnection([&] { std::this_thread::sleep_for(query); });
    } else if (FLAGS_fiber_pool != 0) {
      fiber_pool_.WithConnection([&] { this_fiber::SleepFor(query); });
    } else {
      this_fiber::SleepFor(query);
    }
  }

  std::optional<example::protobuf_echo::EchoService_SyncStub> downstream_;
  Pool<std::mutex, std::condition_variable> thread_pool_{FLAGS_thread_pool};
  Pool<fiber::Mutex, fiber::ConditionVariable> fiber_pool_{FLAGS_fiber_pool};
};

int Main(int /*argc*/, char** /*argv*/) {
  Server server;
  server.AddService(std::make_unique<Bottleneck>());
  return example::ServeUntilQuit(server);
}

}  // namespace
}  // namespace flare::bench

int main(int argc, char** argv) { return flare::Start(argc, argv, flare::bench::Main); }
