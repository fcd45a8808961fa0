// A service with a span and attributes of its own, a live flag and an admin handler, and one call
// to it. Spans are logged, and go to a collector too if the OTEL_* variables name one.
#include <cstdint>
#include <memory>
#include <string>

#include "flare/base/logging.h"
#include "flare/base/metrics.h"
#include "flare/init.h"
#include "flare/init/live_flag.h"
#include "flare/init/override_flag.h"
#include "flare/rpc/server.h"
#include "flare/rpc/trace.h"
#include "greeter.flare.pb.h"

FLARE_OVERRIDE_FLAG(logtostderr, true);

namespace {

flare::LiveFlag<int32_t> max_letters("max_letters", 100, "The most letters of a name to repeat.",
                                     [](int32_t letters) { return letters > 0; });

std::string Compose(const std::string& name) {
  flare::ScopedSpan span("compose");
  span.SetAttribute("name.letters", name.size());
  return "Hello, " + name.substr(0, max_letters.Get());
}

class Greeter : public hello::SyncGreeter {
  void Greet(const hello::Name& name, hello::Greeting* greeting,
             flare::RpcServerController* /*controller*/) override {
    static flare::Counter greetings("hello_greetings_total", "Greetings given.");
    greetings.Add();
    FLARE_LOG_INFO("greeting {}", name.text());
    flare::SetSpanAttribute("greeting.language", "en");
    greeting->set_text(Compose(name.text()));
  }
};

void LogSpan(const flare::Span& span) {
  FLARE_LOG_INFO("span={} parent={} {} took {} ns: {}", span.context.span_id, span.parent_span_id,
                 span.name, span.duration.count(), span.status);
}

int Main(int /*argc*/, char** /*argv*/) {
  flare::SetSpanHook(LogSpan);
  flare::Server server;
  server.AddService(std::make_unique<Greeter>());
  server.AddAdminHandler(
      "/drain", flare::NewHttpPostHandler([&server](auto&&...) { server.SetReady(false); }));
  const flare::Endpoint address = server.ListenOn(flare::EndpointFromIpv4("127.0.0.1", 0));
  if (!server.Start()) return 1;

  flare::StartTrace();
  hello::Name name;
  name.set_text("world");
  return hello::Greeter_SyncStub("flare://" + address.ToString()).Greet(name) ? 0 : 1;
}

}  // namespace

int main(int argc, char** argv) { return flare::Start(argc, argv, Main); }
