// Calls the hello service: once plainly, and then for several names at once.
#include <fmt/core.h>

#include <vector>

#include "flare/fiber/future.h"
#include "flare/init.h"
#include "greeter.flare.pb.h"

namespace {

constexpr char kServer[] = "flare://127.0.0.1:5567";

bool GreetOne() {
  hello::Greeter_SyncStub stub(kServer);
  hello::Name name;
  name.set_text("world");
  flare::RpcClientController controller;
  controller.SetTimeout(std::chrono::milliseconds(500));

  const auto greeting = stub.Greet(name, &controller);
  fmt::print("{}\n", greeting ? greeting->text() : greeting.error().ToString());
  return greeting.has_value();
}

void GreetMany() {
  hello::Greeter_AsyncStub stub(kServer);
  std::vector<flare::Future<flare::Expected<hello::Greeting, flare::Status>>> calls;
  for (const char* planet : {"Mercury", "Venus", "Mars"}) {
    hello::Name name;
    name.set_text(planet);
    calls.push_back(stub.Greet(name));
  }
  for (const auto& greeting : flare::fiber::BlockingGet(flare::WhenAll(std::move(calls)))) {
    fmt::print("{}\n", greeting ? greeting->text() : greeting.error().ToString());
  }
}

}  // namespace

int main(int argc, char** argv) {
  return flare::Start(argc, argv, [](int, char**) {
    if (!GreetOne()) return 1;
    GreetMany();
    return 0;
  });
}
