// A handler that calls 20 backends at once, and answers with what has arrived by its deadline. This
// program runs them all, and is its own client. Every fifth backend hangs.
#include <fmt/core.h>
#include <gflags/gflags.h>

#include <chrono>
#include <deque>
#include <string>
#include <vector>

#include "echo.flare.pb.h"
#include "flare/fiber/future.h"
#include "flare/init.h"
#include "flare/rpc/server.h"

DEFINE_uint32(timeout_ms, 100, "How long the client waits.");

namespace example {

using protobuf_echo::EchoRequest;
using protobuf_echo::EchoResponse;

constexpr int kBackends = 20;

class Backend : public protobuf_echo::SyncEchoService {
 public:
  explicit Backend(int number) : number_(number) {}

 private:
  void Echo(const EchoRequest& /*request*/, EchoResponse* response,
            flare::RpcServerController* controller) override {
    if (number_ % 5 == 0) {
      controller->WaitForCancellation();
      return controller->SetFailed(flare::rpc::STATUS_TIMEOUT, "this backend hangs");
    }
    response->set_body(std::to_string(number_));
  }

  const int number_;
};

class Gatherer : public protobuf_echo::SyncEchoService {
 public:
  explicit Gatherer(const std::vector<std::string>& uris) : backends_(uris.begin(), uris.end()) {}

 private:
  void Echo(const EchoRequest& request, EchoResponse* response,
            flare::RpcServerController* controller) override {
    // The calls would inherit the whole deadline. Keep a fifth of the time for the answer.
    const flare::SteadyTime now = flare::ReadSteadyClock();
    const auto left = controller->GetTimeout().value_or(now + std::chrono::seconds(1)) - now;

    std::vector<flare::RpcClientController> calls(backends_.size());
    std::vector<flare::Future<flare::Expected<EchoResponse>>> replies;
    for (size_t i = 0; i != backends_.size(); ++i) {
      calls[i].SetTimeout(now + left * 4 / 5);
      replies.push_back(backends_[i].Echo(request, &calls[i]));
    }
    for (auto& future : replies) {
      const auto reply = flare::fiber::BlockingGet(&future);
      if (reply) response->mutable_body()->append(" " + reply->body());
    }
  }

  std::vector<protobuf_echo::EchoService_AsyncStub> backends_;
};

// Returns the URI, which is no good if the server could not start.
std::string Serve(flare::Server& server, std::unique_ptr<flare::Service> service) {
  server.AddService(std::move(service));
  const flare::Endpoint address = server.ListenOn(flare::EndpointFromIpv4("127.0.0.1", 0));
  return server.Start() ? "flare://" + address.ToString() : "";
}

int Main(int /*argc*/, char** /*argv*/) {
  std::deque<flare::Server> backends;
  std::vector<std::string> uris;
  for (int number = 1; number <= kBackends; ++number) {
    uris.push_back(Serve(backends.emplace_back(), std::make_unique<Backend>(number)));
  }
  flare::Server front;
  protobuf_echo::EchoService_SyncStub stub(Serve(front, std::make_unique<Gatherer>(uris)));

  flare::RpcClientController controller;
  controller.SetTimeout(std::chrono::milliseconds(FLAGS_timeout_ms));
  const auto reply = stub.Echo({}, &controller);
  fmt::print("{}\n", reply ? "answers from" + reply->body() : reply.error().ToString());
  return reply ? 0 : 1;
}

}  // namespace example

int main(int argc, char** argv) { return flare::Start(argc, argv, example::Main); }
