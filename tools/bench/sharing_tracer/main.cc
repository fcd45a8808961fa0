// Both ends of an echo load, traced. With --server_addr it is the client, which tells the server
// when to trace, and prints one line of JSON. Otherwise it serves until it is stopped.
#include <fmt/core.h>
#include <gflags/gflags.h>

#include <array>
#include <atomic>
#include <chrono>
#include <deque>
#include <memory>
#include <optional>
#include <string>
#include <thread>

#include "echo.flare.pb.h"
#include "example/echo/serve.h"
#include "example/echo/workload.h"
#include "flare/fiber/fiber.h"
#include "flare/fiber/internal/sched/current.h"
#include "flare/fiber/internal/sched/group.h"
#include "flare/fiber/internal/sched/scheduler.h"
#include "flare/fiber/latch.h"
#include "flare/fiber/this_fiber.h"
#include "flare/init.h"
#include "tools/bench/programs/loopback.h"
#include "tools/bench/sharing_tracer/tracer.h"

DEFINE_string(report, "", "The file for the lines that were shared.");
DEFINE_string(forward_to, "", "Server: the URI of an echo server to ask.");
DEFINE_uint32(fiber_sleep_us, 0, "Server: wait on the fiber for this long.");
DEFINE_bool(plant, false, "Server: count calls in two ways that share a line.");
DEFINE_string(server_addr, "", "Client: the server's URI.");
DEFINE_uint32(connections, 1, "Client: connections, with 10 calls in flight for each.");
DEFINE_double(warmup, 0.5, "Client: seconds before the trace, at least.");
DEFINE_double(seconds, 1, "Client: seconds to trace for.");

namespace flare::bench {
namespace {

using example::protobuf_echo::EchoRequest;
using example::protobuf_echo::EchoResponse;
using Stub = example::protobuf_echo::EchoService_SyncStub;
using Seconds = std::chrono::duration<double>;

constexpr int kCallsPerConnection = 10;
constexpr uint64_t kWarmingCalls = 13'000;  // Until then, a channel saves up for retries.
constexpr std::string_view kBegin = "begin";
constexpr std::string_view kEnd = "end";
constexpr std::string_view kReport = "report";

// Traces from its construction.
class Trace {
 public:
  Trace() { BeginTrace(); }

  // Returns how many tasks have moved between groups meanwhile.
  uint64_t End() const {
    EndTrace();
    return CountStolen() - stolen_before_;
  }

 private:
  static uint64_t CountStolen() {
    const auto& scheduler = internal::Scheduler::Get();
    uint64_t tasks = 0;
    for (size_t i = 0; i < scheduler.group_count(); ++i) tasks += scheduler.group(i).tasks_taken();
    return tasks;
  }

  const uint64_t stolen_before_ = CountStolen();
};

alignas(internal::kCacheLineBytes) std::atomic<uint64_t> planted_counter;

// A counter for each group, too close together.
struct alignas(internal::kCacheLineBytes) PlantedNeighbours {
  [[gnu::noinline]] static std::unique_ptr<PlantedNeighbours> Make() {
    return std::unique_ptr<PlantedNeighbours>{new PlantedNeighbours()};  // NOLINT(modernize-*)
  }

  std::atomic<uint64_t> by_group[8];
};

void WriteReport() {
  if (!WriteTrace(FLAGS_report.c_str())) Die("cannot write --report");
}

class Echoer : public example::protobuf_echo::SyncEchoService {
 public:
  Echoer() {
    if (!FLAGS_forward_to.empty()) next_.emplace(FLAGS_forward_to);
  }

 private:
  void Echo(const EchoRequest& request, EchoResponse* response,
            RpcServerController* controller) override {
    if (request.body() == kBegin) return static_cast<void>(trace_.emplace());
    if (request.body() == kEnd) return response->set_body(std::to_string(trace_->End()));
    if (request.body() == kReport) return WriteReport();
    if (FLAGS_plant) CountCarelessly();
    example::OccupyThread();
    if (FLAGS_fiber_sleep_us != 0) {
      this_fiber::SleepFor(std::chrono::microseconds(FLAGS_fiber_sleep_us));
    }
    if (!next_) return response->set_body(request.body());
    RpcClientController onward;
    auto reply = next_->Echo(request, &onward);
    if (!reply) return controller->SetFailed(reply.error());
    *response = std::move(*reply);
  }

  void CountCarelessly() {
    ++planted_counter;
    ++neighbours_->by_group[internal::CurrentGroup().index() % std::size(neighbours_->by_group)];
  }

  const std::unique_ptr<PlantedNeighbours> neighbours_ = PlantedNeighbours::Make();
  std::optional<Stub> next_;
  std::optional<Trace> trace_;
};

std::string Call(Stub& stub, const EchoRequest& request) {
  RpcClientController controller;
  controller.SetTimeout(std::chrono::seconds(60));
  auto reply = stub.Echo(request, &controller);
  if (!reply) Die(reply.error().ToString());
  return std::move(*reply->mutable_body());
}

EchoRequest RequestOf(std::string_view body) {
  EchoRequest request;
  request.set_body(std::string(body));
  return request;
}

class Load {
 public:
  // Returns once the load is warm.
  explicit Load(Stub& stub) : stub_(stub) {
    const auto& scheduler = internal::Scheduler::Get();
    for (uint32_t i = 0; i != FLAGS_connections; ++i) {
      Post(&starters_.emplace_back(this), scheduler.group(i % scheduler.group_count()));
    }
    std::this_thread::sleep_for(Seconds(FLAGS_warmup));
    while (warming_calls_ < kWarmingCalls) std::this_thread::sleep_for(Seconds(0.01));
    phase_ = Phase::kRunning;
  }

  void CountFor(Seconds time) {
    phase_ = Phase::kCounting;
    std::this_thread::sleep_for(time);
    phase_ = Phase::kRunning;
  }

  // Returns the number of calls that were counted.
  uint64_t End() {
    phase_ = Phase::kOver;
    ended_.wait();
    return calls_;
  }

 private:
  enum class Phase { kWarming, kRunning, kCounting, kOver };

  // A fiber starts in its starter's group.
  struct Starter final : internal::Task {
    explicit Starter(Load* its) : Task(internal::TaskProfile::Named("starter")), load(its) {}
    void Run() override { load->RunOnFibers(); }

    Load* load;
  };

  void RunOnFibers() {
    std::array<Fiber, kCallsPerConnection> fibers;
    for (Fiber& fiber : fibers) fiber = Fiber([this] { Run(); });
    for (Fiber& fiber : fibers) fiber.join();
    ended_.count_down();
  }

  void Run() {
    const EchoRequest request = RequestOf("0123456789abcdef");
    uint64_t calls = 0;
    for (Phase phase = phase_; phase != Phase::kOver; phase = phase_) {
      if (Call(stub_, request) != request.body()) Die("reply does not echo its request");
      if (phase_ == Phase::kWarming) ++warming_calls_;
      calls += phase == Phase::kCounting;
    }
    calls_ += calls;
  }

  Stub& stub_;
  std::atomic<Phase> phase_{Phase::kWarming};
  std::deque<Starter> starters_;
  fiber::Latch ended_{FLAGS_connections};
  alignas(internal::kCacheLineBytes) std::atomic<uint64_t> calls_{0};
  std::atomic<uint64_t> warming_calls_{0};
};

int RunClient() {
  Stub stub(FLAGS_server_addr);
  Load load(stub);
  Call(stub, RequestOf(kBegin));
  const Trace trace;
  load.CountFor(Seconds(FLAGS_seconds));
  const uint64_t stolen = trace.End();
  const std::string stolen_in_server = Call(stub, RequestOf(kEnd));
  fmt::print(R"({{"calls": {}, "client": {}, "server": {}}})", load.End(), stolen,
             stolen_in_server);
  Call(stub, RequestOf(kReport));
  WriteReport();
  return 0;
}

int Main(int /*argc*/, char** /*argv*/) {
  if (!FLAGS_server_addr.empty()) return RunClient();
  Server server;
  server.AddService(std::make_unique<Echoer>());
  return example::ServeUntilQuit(server);
}

}  // namespace
}  // namespace flare::bench

int main(int argc, char** argv) { return flare::Start(argc, argv, flare::bench::Main); }
