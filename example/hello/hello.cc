// A whole service. Try it with:
//   curl --json '{"text": "world"}' 127.0.0.1:5567/rpc/hello.Greeter.Greet
#include "flare/init.h"
#include "flare/rpc/server.h"
#include "greeter.flare.pb.h"

class Greeter : public hello::SyncGreeter {
  void Greet(const hello::Name& name, hello::Greeting* greeting,
             flare::RpcServerController* /*controller*/) override {
    greeting->set_text("Hello, " + name.text());
  }
};

int main(int argc, char** argv) {
  return flare::Start(argc, argv, [](int, char**) {
    flare::Server server;
    server.AddService(std::make_unique<Greeter>());
    server.ListenOn(flare::EndpointFromIpv4("127.0.0.1", 5567));
    if (!server.Start()) return 1;
    flare::WaitForQuitSignal();
    server.Stop();
    server.Join();
    return 0;
  });
}
