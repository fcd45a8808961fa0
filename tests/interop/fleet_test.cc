// Three echo servers, each a process, under load from this one.
#include <fmt/core.h>
#include <google/protobuf/descriptor.pb.h>
#include <gtest/gtest.h>

#include <array>
#include <atomic>
#include <csignal>
#include <map>
#include <mutex>

#include "echo.pb.h"
#include "flare/fiber/fiber.h"
#include "flare/init.h"
#include "flare/rpc/balancing/internal/rotation.h"
#include "flare/rpc/naming/internal/resolvers.h"
#include "flare/rpc/rpc_channel.h"
#include "tests/interop/etcd_server.h"
#include "tests/support/eventually.h"

namespace flare::test {
namespace {

namespace pb = google::protobuf;
using example::protobuf_echo::EchoRequest;
using example::protobuf_echo::EchoResponse;

constexpr int kServers = 3;
constexpr int kCallers = 24;

const pb::MethodDescriptor* PlainEcho() {
  return EchoRequest::descriptor()->file()->service(0)->method(0);
}

// The same method, as a client sees it whose .proto file marks it.
const pb::MethodDescriptor* IdempotentEcho() {
  static pb::DescriptorPool pool;
  static const pb::FileDescriptor* const marked = [] {
    pb::FileDescriptorProto file;
    PlainEcho()->file()->CopyTo(&file);
    file.mutable_service(0)->mutable_method(0)->mutable_options()->set_idempotency_level(
        pb::MethodOptions::IDEMPOTENT);
    return pool.BuildFile(file);
  }();
  return marked->service(0)->method(0);
}

// The default balancer, observed.
class Spy : public LoadBalancer {
 public:
  static int AttemptsAt(int port) {
    const std::lock_guard lock(mutex_);
    return attempts_[port];
  }

  size_t Pick(const Choice& choice) override {
    const size_t pick = real_->Pick(choice);
    const std::lock_guard lock(mutex_);
    ++attempts_[choice.candidates[pick]->address.Port()];
    return pick;
  }

 private:
  static inline std::mutex mutex_;
  static inline std::map<int, int> attempts_;

  const std::unique_ptr<LoadBalancer> real_ = *internal::NewLoadBalancer("p2c");
};

// Callers in a closed loop.
class Load {
 public:
  Load(RpcChannel& channel, const pb::MethodDescriptor* method) {
    for (Fiber& caller : callers_)
      caller = Fiber([this, &channel, method] { Call(channel, method); });
  }
  ~Load() { Stop(); }

  int calls() const { return calls_; }
  bool AwaitCalls(int more) const {
    return Eventually([&, goal = calls_ + more] { return calls_ >= goal; });
  }

  // Returns the failures.
  const std::vector<Status>& Stop() {
    if (!stopping_.exchange(true)) {
      for (Fiber& caller : callers_) caller.join();
    }
    return failures_;
  }

 private:
  void Call(RpcChannel& channel, const pb::MethodDescriptor* method) {
    RpcClientController controller;
    controller.SetTimeout(kPatience);
    for (; !stopping_; ++calls_) {
      EchoRequest request;
      request.set_body(std::to_string(calls_));
      EchoResponse response;
      channel.CallMethod(method, &controller, &request, &response, nullptr);
      if (controller.Failed()) {
        const std::lock_guard lock(mutex_);
        failures_.emplace_back(controller.ErrorCode(), controller.ErrorText());
      } else {
        EXPECT_EQ(response.body(), request.body());
      }
    }
  }

  std::atomic<bool> stopping_{false};
  std::atomic<int> calls_{0};
  std::mutex mutex_;
  std::vector<Status> failures_;
  std::array<Fiber, kCallers> callers_;
};

class Fleet : public testing::Test {
 protected:
  static Runtime::Options OneGroup() {
    Runtime::Options options;
    options.concurrency_hint = options.scheduling_group_size = 2;
    options.numa_aware = false;
    return options;
  }

  void Launch(std::vector<std::string> flags) {
    flags_ = std::move(flags);
    for (int i = 0; i < kServers; ++i) StartServer(i, UnusedPort());
    // With fewer than all in its first list, a channel would send the whole load to those.
    ASSERT_TRUE(Eventually([&] { return CountListed() == kServers; }));
    RegisterLoadBalancer("spy", [] { return std::make_unique<Spy>(); });
    ASSERT_TRUE(channel_.Open("flare://" + target_, {.override_nslb = "etcd+spy"}));
  }

  void StartServer(int i, int port) {
    std::vector<std::string> command = {FLARE_ECHO_SERVER, "--ip=" + OwnLoopbackIp(),
                                        fmt::format("--port={}", port), "--etcd=" + target_,
                                        "--flare_concurrency_hint=1"};
    command.insert(command.end(), flags_.begin(), flags_.end());
    ports_[i] = port;
    servers_[i].emplace(command);
  }

  size_t CountListed() {
    const auto answer = (*internal::NewNameResolver("etcd", {target_, ""}))->Resolve();
    return answer ? answer->servers.size() : 0;
  }

  bool AwaitTraffic(int i) {
    const int goal = Spy::AttemptsAt(ports_[i]) + 200;
    return Eventually([&] { return Spy::AttemptsAt(ports_[i]) >= goal; });
  }

  // Kills the first server while it holds calls. Returns the failures.
  std::vector<Status> KillOne(const pb::MethodDescriptor* method) {
    Launch({"--fiber_sleep_us=1000"});
    Load load(channel_, method);
    EXPECT_TRUE(load.AwaitCalls(2000));
    servers_[0]->Freeze();
    // It holds a call once it is picked again; or if it is shunned for that long, it held some.
    const int attempts = Spy::AttemptsAt(ports_[0]);
    const int calls = load.calls();
    EXPECT_TRUE(Eventually(
        [&] { return Spy::AttemptsAt(ports_[0]) > attempts || load.calls() > calls + 4000; }));
    servers_[0]->End(SIGKILL);
    EXPECT_TRUE(load.AwaitCalls(5000));  // Its lease lasts, so it is still listed, and probed.
    return load.Stop();
  }

  void ExpectFewRetries(const pb::MethodDescriptor* method) {
    Load load(channel_, method);
    ASSERT_TRUE(load.AwaitCalls(10000));
    const std::vector<Status>& failures = load.Stop();
    EXPECT_GT(failures.size(), load.calls() / 2);
    for (const Status& failure : failures) {
      ASSERT_EQ(failure.code(), rpc::STATUS_OVERLOADED) << failure.ToString();
    }
    int attempts = 0;
    for (const int port : ports_) attempts += Spy::AttemptsAt(port);
    EXPECT_GT(attempts, load.calls() * 1.05);
    EXPECT_LE(attempts, load.calls() * 1.10);
  }

  const Runtime runtime_{OneGroup()};
  EtcdServer etcd_;
  const std::string target_ = etcd_.address() + "/services/echo";
  std::vector<std::string> flags_;
  std::array<int, kServers> ports_{};
  std::array<std::optional<ChildProcess>, kServers> servers_;
  RpcChannel channel_;
};

TEST_F(Fleet, NoCallFailsWhileItsServersAreRestartedOneByOne) {
  Launch({"--fiber_sleep_us=1000"});
  Load load(channel_, PlainEcho());
  for (const bool same_port : {false, true}) {
    for (int i = 0; i < kServers; ++i) {
      ASSERT_TRUE(AwaitTraffic(i));
      EXPECT_EQ(servers_[i]->End(SIGTERM), 0);
      StartServer(i, same_port ? ports_[i] : UnusedPort());
      ASSERT_TRUE(Eventually([&] { return CountListed() == kServers; }));
      ASSERT_TRUE(AwaitTraffic(i));
    }
  }
  const std::vector<Status>& failures = load.Stop();
  EXPECT_TRUE(failures.empty()) << failures[0].ToString();
}

TEST_F(Fleet, NoCallFailsWhileTheyAreRestartedAndEtcdIsDown) {
  Launch({"--fiber_sleep_us=1000"});
  Load load(channel_, PlainEcho());
  ASSERT_TRUE(AwaitTraffic(0));
  etcd_.Destroy();
  for (int i = 0; i < kServers; ++i) {
    ASSERT_TRUE(AwaitTraffic(i));
    EXPECT_EQ(servers_[i]->End(SIGTERM), 0);
    StartServer(i, ports_[i]);
    ASSERT_TRUE(AwaitTraffic(i));
  }
  const std::vector<Status>& failures = load.Stop();
  EXPECT_TRUE(failures.empty()) << failures[0].ToString();
}

TEST_F(Fleet, OnlyTheCallsInFlightOnAKilledServerFail) {
  const std::vector<Status> failures = KillOne(PlainEcho());
  EXPECT_GE(failures.size(), 1);
  EXPECT_LE(failures.size(), kCallers);
  const std::string lost = fmt::format("lost the connection to {}:{}:", OwnLoopbackIp(), ports_[0]);
  for (const Status& failure : failures) {
    EXPECT_TRUE(failure.message().starts_with(lost)) << failure.ToString();
  }
}

TEST_F(Fleet, NoIdempotentCallFailsWhenAServerIsKilled) {
  const std::vector<Status> failures = KillOne(IdempotentEcho());
  EXPECT_TRUE(failures.empty()) << failures[0].ToString();
}

TEST_F(Fleet, RetriesAddAtMostATenthWhenAllRefuseCalls) {
  Launch({"--fiber_sleep_us=100000", "--flare_server_max_concurrent_requests=2"});
  ExpectFewRetries(PlainEcho());
}

TEST_F(Fleet, RetriesAddAtMostATenthWhenAllFailIdempotentCalls) {
  Launch({fmt::format("--fail_with={}", static_cast<int>(rpc::STATUS_OVERLOADED))});
  ExpectFewRetries(IdempotentEcho());
}

}  // namespace
}  // namespace flare::test
