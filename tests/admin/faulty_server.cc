// A server with planted faults, for its profiles to find. Each is in a function that the dynamic
// symbol table does not have.
#include <gflags/gflags.h>
#include <poll.h>

#include <chrono>
#include <ctime>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "flare/fiber/fiber.h"
#include "flare/fiber/this_fiber.h"
#include "flare/init.h"
#include "flare/rpc/rpc_channel.h"
#include "flare/rpc/server.h"

DEFINE_int32(port, 0, "Where to listen, on loopback.");
DEFINE_string(channel, "", "The URI of a channel to keep open.");

namespace {

using namespace std::chrono_literals;

// After a call, keeps the caller's frame on the stack, and has `data` count as used.
[[gnu::always_inline]] inline void Keep(const void* data = nullptr) {
  asm volatile("" : : "r"(data) : "memory");
}

[[gnu::noinline]] void SlowQuery() {
  flare::this_fiber::SleepFor(30ms);
  Keep();
}

[[gnu::noinline]] void QuickQuery() {
  flare::this_fiber::SleepFor(1ms);
  Keep();
}

[[gnu::always_inline]] inline void InlinedHog(int rounds) {
  for (int i = 0; i < rounds; ++i) asm volatile("");
}

// Any signal would cut these system calls short.
[[gnu::noinline]] bool BlockingQuery() {
  for (int i = 0; i < 10; ++i) {
    const timespec nap{0, 500'000};
    if (nanosleep(&nap, nullptr) != 0 || poll(nullptr, 0, 1) != 0) return false;
    InlinedHog(100'000);
  }
  return true;
}

[[gnu::noinline]] void RememberVisit() {
  static std::mutex mutex;
  static auto& visits = *new std::vector<std::string>;
  const std::lock_guard lock(mutex);
  visits.emplace_back(10'000, 'x');
}

[[gnu::noinline]] void UseScratch() {
  const std::string scratch(100'000, 'x');
  Keep(scratch.data());
  flare::this_fiber::SleepFor(2ms);
}

void AddRoutes(flare::Server& server) {
  const auto add = [&](const char* path, bool (*serve)()) {
    server.AddHttpHandler(path, flare::NewHttpGetHandler([=](auto&, auto* response, auto*) {
                            if (!serve()) response->set_status(flare::HttpStatus::BadGateway);
                          }));
  };
  add("/order", [] {
    QuickQuery();
    SlowQuery();
    return true;
  });
  add("/fan_out", [] {
    flare::Fiber(SlowQuery).join();
    return true;
  });
  add("/legacy", BlockingQuery);
  add("/quote", [] {
    InlinedHog(3'000'000);
    return true;
  });
  add("/visit", [] {
    UseScratch();
    RememberVisit();
    return true;
  });
  add("/broken", [] { return false; });
  add("/<img/src=x>", [] {
    SlowQuery();
    return true;
  });
}

int Serve(int /*argc*/, char** /*argv*/) {
  flare::RpcChannel channel;
  if (!FLAGS_channel.empty() && !channel.Open(FLAGS_channel)) return 1;
  flare::Server server;
  AddRoutes(server);
  server.ListenOn(flare::EndpointFromIpv4("127.0.0.1", FLAGS_port));
  if (!server.Start()) return 1;
  flare::WaitForQuitSignal();
  server.Stop();
  return server.Join() ? 0 : 1;
}

}  // namespace

int main(int argc, char** argv) { return flare::Start(argc, argv, Serve); }
