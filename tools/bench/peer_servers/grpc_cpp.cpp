// The example's echo service on gRPC C++, with the same handler and the same flags for it.

#include <absl/synchronization/mutex.h>
#include <gflags/gflags.h>
#include <grpcpp/grpcpp.h>

#include <condition_variable>
#include <cstdio>
#include <deque>
#include <functional>
#include <mutex>
#include <string>
#include <thread>

#include "echo.grpc.pb.h"
#include "example/echo/workload.h"
#include "flare/init/internal/allocator.h"

DEFINE_uint32(port, 5567, "The port to listen on.");
DEFINE_bool(callback, false, "Use the callback API, not the sync one.");
DEFINE_int32(pool_threads, 0,
             "For a handler that blocks. A callback must not, so it hands its work to this many "
             "threads. The sync API keeps this many idle ones, where it would end all but two.");
DEFINE_uint64(memory_quota, 0, "The bytes of a grpc::ResourceQuota. 0: none.");
DEFINE_bool(print_version, false, "Print gRPC's version, and exit.");

namespace {

using example::protobuf_echo::EchoRequest;
using example::protobuf_echo::EchoResponse;
using example::protobuf_echo::EchoService;

constexpr int kMaxMessageBytes = 64 << 20;  // As in flare.
constexpr int kMaxThreads = 128;  // Under a quota. The sync API starts a thread for each call.

void Handle(const EchoRequest& request, EchoResponse* response) {
  example::OccupyThread();
  response->set_body(request.body());
}

// Lives until the process is killed.
class ThreadPool {
 public:
  explicit ThreadPool(int threads) {
    while (threads-- > 0) std::thread([this] { Work(); }).detach();
  }

  void Add(std::function<void()> job) {
    {
      const std::lock_guard lock(mutex_);
      jobs_.push_back(std::move(job));
    }
    added_.notify_one();
  }

 private:
  [[noreturn]] void Work() {
    for (;;) {
      std::unique_lock lock(mutex_);
      added_.wait(lock, [this] { return !jobs_.empty(); });
      const auto job = std::move(jobs_.front());
      jobs_.pop_front();
      lock.unlock();
      job();
    }
  }

  std::mutex mutex_;
  std::condition_variable added_;
  std::deque<std::function<void()>> jobs_;
};

class SyncEcho final : public EchoService::Service {
  grpc::Status Echo(grpc::ServerContext* /*context*/, const EchoRequest* request,
                    EchoResponse* response) override {
    Handle(*request, response);
    return grpc::Status::OK;
  }
};

class CallbackEcho final : public EchoService::CallbackService {
  grpc::ServerUnaryReactor* Echo(grpc::CallbackServerContext* context, const EchoRequest* request,
                                 EchoResponse* response) override {
    grpc::ServerUnaryReactor* reactor = context->DefaultReactor();
    const auto answer = [=] {
      Handle(*request, response);
      reactor->Finish(grpc::Status::OK);
    };
    FLAGS_pool_threads == 0 ? answer() : pool_.Add(answer);
    return reactor;
  }

  ThreadPool pool_{FLAGS_callback ? FLAGS_pool_threads : 0};
};

}  // namespace

int main(int argc, char** argv) {
  gflags::ParseCommandLineFlags(&argc, &argv, true);
  if (FLAGS_print_version) return std::puts(grpc::Version().c_str()) < 0;
  flare::internal::TuneAllocator();
  // An Abseil that was built without NDEBUG would look for deadlocks at every lock.
  absl::SetMutexDeadlockDetectionMode(absl::OnDeadlockCycle::kIgnore);

  SyncEcho sync;
  CallbackEcho callback;
  grpc::ServerBuilder builder;
  builder.AddListeningPort("127.0.0.1:" + std::to_string(FLAGS_port),
                           grpc::InsecureServerCredentials());
  builder.SetMaxReceiveMessageSize(kMaxMessageBytes);
  builder.AddChannelArgument(GRPC_ARG_ENABLE_CHANNELZ, 0);
  if (FLAGS_pool_threads != 0) {
    builder.SetSyncServerOption(grpc::ServerBuilder::MAX_POLLERS, FLAGS_pool_threads);
  }
  if (FLAGS_memory_quota != 0) {
    builder.SetResourceQuota(
        grpc::ResourceQuota().Resize(FLAGS_memory_quota).SetMaxThreads(kMaxThreads));
  }
  builder.RegisterService(FLAGS_callback ? static_cast<grpc::Service*>(&callback) : &sync);
  const auto server = builder.BuildAndStart();
  if (!server) return 1;
  server->Wait();
}
