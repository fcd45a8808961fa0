// The example's echo service and the benchmark's streams on gRPC C++, with the same handlers and
// the same flags for them.

#include <absl/synchronization/mutex.h>
#include <gflags/gflags.h>
#include <grpcpp/grpcpp.h>

#include <condition_variable>
#include <cstdio>
#include <deque>
#include <fstream>
#include <functional>
#include <iterator>
#include <memory>
#include <mutex>
#include <string>
#include <thread>

#include "echo.grpc.pb.h"
#include "example/echo/workload.h"
#include "flare/init/internal/allocator.h"
#include "streams.grpc.pb.h"

DEFINE_uint32(port, 5567, "The port to listen on.");
DEFINE_string(tls_certificate_file, "", "Speak only TLS, with this certificate.");
DEFINE_string(tls_private_key_file, "", "The key of that certificate.");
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
using flare::bench::Block;
using flare::bench::Order;
using flare::bench::Streams;
using flare::bench::Total;

constexpr int kMaxMessageBytes = 64 << 20;  // As in flare.
constexpr int kMaxThreads = 128;  // Under a quota. The sync API starts a thread for each call.

void Handle(const EchoRequest& request, EchoResponse* response) {
  example::OccupyThread();
  response->set_body(request.body());
  if (!request.items().empty()) *response->mutable_items() = request.items();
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

// The hint lets messages share a write, as they do on the other servers. The first write has the
// response's head, and with the hint it would wait for ever.
grpc::WriteOptions OptionsOfWrite(uint32_t index) {
  return index == 0 ? grpc::WriteOptions() : grpc::WriteOptions().set_buffer_hint();
}

Block BlockFor(const Order& order) {
  Block block;
  block.mutable_data()->assign(order.message_bytes(), 'x');
  return block;
}

class SyncStreams final : public Streams::Service {
  grpc::Status Download(grpc::ServerContext* /*context*/, const Order* order,
                        grpc::ServerWriter<Block>* writer) override {
    const Block block = BlockFor(*order);
    for (uint32_t i = 0; i != order->messages(); ++i) {
      if (!writer->Write(block, OptionsOfWrite(i))) break;
    }
    return grpc::Status::OK;
  }

  grpc::Status Upload(grpc::ServerContext* /*context*/, grpc::ServerReader<Block>* reader,
                      Total* total) override {
    for (Block block; reader->Read(&block);) total->set_bytes(total->bytes() + block.data().size());
    return grpc::Status::OK;
  }

  // Without the hint, as a client may wait for each reply.
  grpc::Status Mirror(grpc::ServerContext* /*context*/,
                      grpc::ServerReaderWriter<Block, Block>* stream) override {
    for (Block block; stream->Read(&block) && stream->Write(block);) {
    }
    return grpc::Status::OK;
  }
};

class Downloader final : public grpc::ServerWriteReactor<Block> {
 public:
  explicit Downloader(const Order& order) : block_(BlockFor(order)), messages_(order.messages()) {
    OnWriteDone(true);
  }

 private:
  void OnWriteDone(bool ok) override {
    if (!ok || written_ == messages_) return Finish(grpc::Status::OK);
    StartWrite(&block_, OptionsOfWrite(written_++));
  }
  void OnDone() override { delete this; }

  const Block block_;
  const uint32_t messages_;
  uint32_t written_ = 0;
};

class Uploader final : public grpc::ServerReadReactor<Block> {
 public:
  explicit Uploader(Total* total) : total_(total) { StartRead(&block_); }

 private:
  void OnReadDone(bool ok) override {
    if (!ok) return Finish(grpc::Status::OK);
    total_->set_bytes(total_->bytes() + block_.data().size());
    StartRead(&block_);
  }
  void OnDone() override { delete this; }

  Total* const total_;
  Block block_;
};

class Mirrorer final : public grpc::ServerBidiReactor<Block, Block> {
 public:
  Mirrorer() { StartRead(&block_); }

 private:
  void OnReadDone(bool ok) override { ok ? StartWrite(&block_) : Finish(grpc::Status::OK); }
  void OnWriteDone(bool ok) override { ok ? StartRead(&block_) : Finish(grpc::Status::OK); }
  void OnDone() override { delete this; }

  Block block_;
};

class CallbackStreams final : public Streams::CallbackService {
  using Context = grpc::CallbackServerContext;

  Downloader* Download(Context*, const Order* order) override { return new Downloader(*order); }
  Uploader* Upload(Context*, Total* total) override { return new Uploader(total); }
  Mirrorer* Mirror(Context*) override { return new Mirrorer; }
};

std::string ReadFile(const std::string& path) {
  std::ifstream file(path);
  return {std::istreambuf_iterator<char>(file), {}};
}

std::shared_ptr<grpc::ServerCredentials> Credentials() {
  if (FLAGS_tls_certificate_file.empty()) return grpc::InsecureServerCredentials();
  grpc::SslServerCredentialsOptions options;
  options.pem_key_cert_pairs.push_back(
      {ReadFile(FLAGS_tls_private_key_file), ReadFile(FLAGS_tls_certificate_file)});
  return grpc::SslServerCredentials(options);
}

}  // namespace

int main(int argc, char** argv) {
  gflags::ParseCommandLineFlags(&argc, &argv, true);
  if (FLAGS_print_version) return std::puts(grpc::Version().c_str()) < 0;
  flare::internal::TuneAllocator();
  // An Abseil that was built without NDEBUG would look for deadlocks at every lock.
  absl::SetMutexDeadlockDetectionMode(absl::OnDeadlockCycle::kIgnore);

  SyncEcho sync;
  CallbackEcho callback;
  SyncStreams sync_streams;
  CallbackStreams callback_streams;
  grpc::ServerBuilder builder;
  builder.AddListeningPort("127.0.0.1:" + std::to_string(FLAGS_port), Credentials());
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
  builder.RegisterService(FLAGS_callback ? static_cast<grpc::Service*>(&callback_streams)
                                         : &sync_streams);
  const auto server = builder.BuildAndStart();
  if (!server) return 1;
  server->Wait();
}
