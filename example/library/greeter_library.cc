// The hello service in a shared library, for a program that knows nothing of flare. In Python:
//   library = ctypes.CDLL("./libgreeter_library.so")
//   print("Listening on port", library.StartGreeter(0))
#include <cstdint>
#include <memory>
#include <utility>

#include "flare/init.h"
#include "flare/rpc/server.h"
#include "greeter.flare.pb.h"

namespace {

class Greeter : public hello::SyncGreeter {
  void Greet(const hello::Name& name, hello::Greeting* greeting,
             flare::RpcServerController* /*controller*/) override {
    greeting->set_text("Hello, " + name.text());
  }
};

struct Running {
  flare::Runtime runtime;  // First, so that it outlives the server.
  flare::Server server;
};

Running* running = nullptr;

}  // namespace

// Returns the port that it listens on, or 0 if it could not start.
extern "C" int StartGreeter(uint16_t port) {
  auto starting = std::make_unique<Running>();
  flare::Server& server = starting->server;
  server.AddService(std::make_unique<Greeter>());
  const flare::Endpoint address = server.ListenOn(flare::EndpointFromIpv4("127.0.0.1", port));
  if (!server.Start()) return 0;
  running = starting.release();
  return address.Port();
}

extern "C" void StopGreeter() { delete std::exchange(running, nullptr); }
