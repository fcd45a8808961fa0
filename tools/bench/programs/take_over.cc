// Times how long each kind of work waits behind a handler that blocks, and prints the samples as
// JSON, in microseconds.
//
// Each trial is the hardest case. It has a new runtime with one worker, so there is no thread to
// wake and one must be created; and the method has just proved fast, so nothing was handed over in
// advance. The clock runs from when the handler blocks until the work behind it moves.
#include <fmt/format.h>
#include <fmt/ranges.h>
#include <gflags/gflags.h>
#include <glog/logging.h>
#include <sched.h>

#include <atomic>
#include <chrono>
#include <initializer_list>
#include <optional>
#include <semaphore>
#include <thread>
#include <vector>

#include "echo.flare.pb.h"
#include "flare/fiber/latch.h"
#include "flare/fiber/timer.h"
#include "flare/init.h"
#include "flare/rpc/protocol/internal/flare/frame.h"
#include "flare/rpc/server.h"
#include "tools/bench/programs/loopback.h"

DEFINE_uint32(trials, 31, "Samples of each kind.");
DEFINE_uint32(server_cpu, 0, "The CPU for the runtime.");
DEFINE_uint32(client_cpu, 1, "The CPU for the client.");

namespace flare::bench {
namespace {

using example::protobuf_echo::EchoRequest;
using example::protobuf_echo::EchoResponse;
using internal::Duration;

constexpr int kWarmUpCalls = 200;  // Many times what it takes to prove a method fast.
constexpr std::chrono::seconds kPatience{5};

// A request's body is one of these, and tells the handler what to do.
enum Step : char {
  kReturn = 'a',
  kBlock,
  kMove,          // Be the work that waits.
  kHoldWorker,    // Compute until the client has sent its next requests.
  kAwaitAndMove,  // Wait on the fiber for kWakeAndBlock.
  kWakeAndBlock,
  kSetTimerAndBlock,
};

// A point in time that one thread marks and another waits for.
class Moment {
 public:
  void Mark() { time_ = ReadSteadyClock(); }

  // Spins, so that no wake-up of the observer's is measured.
  SteadyTime Await() const {
    const SteadyTime give_up = ReadSteadyClock() + kPatience;
    while (time_.load() == SteadyTime{}) {
      if (ReadSteadyClock() > give_up) Die("the work behind a blocked handler never moved");
      std::this_thread::yield();
    }
    return time_;
  }

 private:
  std::atomic<SteadyTime> time_{};
};

class Actor final : public example::protobuf_echo::SyncEchoService {
 public:
  Moment holding, sent, blocked, moved;
  std::binary_semaphore unblock{0};

 private:
  void Echo(const EchoRequest& request, EchoResponse* /*response*/,
            RpcServerController* /*controller*/) override {
    switch (request.body().at(0)) {
      case kBlock:
        return Block();
      case kMove:
        return moved.Mark();
      case kHoldWorker:
        holding.Mark();
        sent.Await();
        return;
      case kAwaitAndMove:
        woken_.wait();
        return moved.Mark();
      case kWakeAndBlock:
        woken_.count_down();
        return Block();
      case kSetTimerAndBlock:
        fiber::SetTimer(ReadSteadyClock(), [this] { moved.Mark(); });
        return Block();
      default:
        return;
    }
  }

  void Block() {
    blocked.Mark();
    unblock.acquire();
  }

  fiber::Latch woken_{1};
};

class Client {
 public:
  explicit Client(uint16_t port) : socket_(Connect(port)) {}

  // In one write, so that the server gets them in one read.
  void Send(std::initializer_list<Step> steps) {
    std::string frames;
    for (const Step step : steps) {
      EchoRequest request;
      request.set_body(std::string(1, step));
      const std::string message = request.SerializeAsString();
      internal::FlareMeta meta;
      meta.kind = internal::FlareMeta::Kind::kRequest;
      meta.id = ++last_id_;
      meta.method = "example.protobuf_echo.EchoService.Echo";
      frames.append(internal::FlareHead(meta, message.size(), 0).bytes()).append(message);
    }
    if (!SendAll(socket_.get(), frames)) Die("the server closed a connection");
  }

  void AwaitReply() {
    const SteadyTime give_up = ReadSteadyClock() + kPatience;
    internal::FlareFrameReader frames(input_, SIZE_MAX);
    while (!frames.Next()) {
      if (ReadSteadyClock() > give_up) Die("a reply never came");
      char bytes[512];
      const ssize_t got = recv(socket_.get(), bytes, sizeof bytes, MSG_DONTWAIT);
      got > 0 ? input_.Append(std::string_view(bytes, got)) : std::this_thread::yield();
    }
    if (frames.meta().status != 0) Die(frames.meta().description);
    frames.Take(nullptr, nullptr);
  }

 private:
  const UniqueFd socket_;
  NoncontiguousBuffer input_;
  uint64_t last_id_ = 0;
};

// One kind of work that a worker can hold, and how to put some behind a handler that blocks.
struct Holding {
  const char* name;
  void (*arrange)(Actor& actor, Client& first, Client& second);
};

constexpr Holding kHoldings[] = {
    {"the right to read a connection",
     [](Actor& actor, Client& first, Client&) {
       first.Send({kBlock});
       actor.blocked.Await();
       first.Send({kMove});
     }},
    {"the rest of an epoll batch",
     [](Actor& actor, Client& first, Client& second) {
       first.Send({kHoldWorker});
       actor.holding.Await();
       first.Send({kBlock});
       second.Send({kMove});
       actor.sent.Mark();
     }},
    {"a sibling call from the same read",
     [](Actor&, Client& first, Client&) {
       first.Send({kBlock, kMove});
     }},
    {"a fiber that the handler has just woken",
     [](Actor&, Client& first, Client&) {
       first.Send({kAwaitAndMove, kReturn});
       first.AwaitReply();
       first.Send({kWakeAndBlock});
     }},
    {"corked output",
     [](Actor& actor, Client& first, Client&) {
       first.Send({kReturn, kBlock});
       first.AwaitReply();
       actor.moved.Mark();
     }},
    {"a due timer", [](Actor&, Client& first, Client&) { first.Send({kSetTimerAndBlock}); }},
};

// Threads that this one starts afterwards inherit the CPU.
void MoveTo(uint32_t cpu) {
  cpu_set_t cpus;
  CPU_ZERO(&cpus);
  CPU_SET(cpu, &cpus);
  if (sched_setaffinity(0, sizeof cpus, &cpus) != 0) Die(fmt::format("cannot use CPU {}", cpu));
}

// Empty if the work slipped through before the handler blocked, and so was never held.
std::optional<Duration> RunTrial(const Holding& holding) {
  MoveTo(FLAGS_server_cpu);
  Runtime::Options options;
  options.concurrency_hint = 1;
  options.numa_aware = false;
  const Runtime runtime(options);
  Actor actor;
  Server server;
  server.AddService(&actor);
  const uint16_t port = server.ListenOn(EndpointFromIpv4("127.0.0.1", 0)).Port();
  if (!server.Start()) Die("the server did not start");

  MoveTo(FLAGS_client_cpu);
  Client first(port);
  Client second(port);
  for (int i = 0; i < kWarmUpCalls; ++i) {
    Client& client = i % 2 == 0 ? second : first;
    client.Send({kReturn});
    client.AwaitReply();
  }
  // Real blocks begin at any point of the watchdog's period, so the trials should too.
  static int trial = 0;
  for (int i = ++trial * 7 % 31; i > 0; --i) {
    first.Send({kReturn});
    first.AwaitReply();
  }

  holding.arrange(actor, first, second);
  const Duration wait = actor.moved.Await() - actor.blocked.Await();
  actor.unblock.release();
  return wait > Duration{} ? std::optional(wait) : std::nullopt;
}

std::vector<double> SampleMicroseconds(const Holding& holding) {
  std::vector<double> samples;
  for (uint32_t tries = 0; samples.size() < FLAGS_trials; ++tries) {
    if (tries == 10 * FLAGS_trials) Die(fmt::format("cannot make a worker hold {}", holding.name));
    if (const auto wait = RunTrial(holding)) {
      samples.push_back(std::chrono::duration<double, std::micro>(*wait).count());
    }
  }
  return samples;
}

}  // namespace
}  // namespace flare::bench

int main(int argc, char** argv) {
  FLAGS_minloglevel = google::GLOG_WARNING;
  gflags::ParseCommandLineFlags(&argc, &argv, true);
  std::vector<std::string> fields;
  for (const auto& holding : flare::bench::kHoldings) {
    const std::vector<double> samples = flare::bench::SampleMicroseconds(holding);
    fields.push_back(fmt::format(R"("{}": [{}])", holding.name, fmt::join(samples, ", ")));
  }
  fmt::print("{{{}}}\n", fmt::join(fields, ",\n "));
}
