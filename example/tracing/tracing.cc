// Starts a trace, makes a call in it, and exports the spans of both ends as log lines.
#include "flare/base/logging.h"
#include "flare/base/metrics.h"
#include "flare/init.h"
#include "flare/init/override_flag.h"
#include "flare/rpc/server.h"
#include "flare/rpc/trace.h"
#include "greeter.flare.pb.h"

FLARE_OVERRIDE_FLAG(logtostderr, true);

namespace {

class Greeter : public hello::SyncGreeter {
  void Greet(const hello::Name& name, hello::Greeting* greeting,
             flare::RpcServerController* /*controller*/) override {
    static flare::Counter greetings("hello_greetings_total", "Greetings given.");
    greetings.Add();
    FLARE_LOG_INFO("trace={} greeting {}", flare::GetCurrentTrace().trace_id, name.text());
    greeting->set_text("Hello, " + name.text());
  }
};

void Export(const flare::Span& span) {
  FLARE_LOG_INFO("trace={} span={} parent={} {} took {} ns: {}", span.context.trace_id,
                 span.context.span_id, span.parent_span_id, span.method, span.duration.count(),
                 span.status);
}

int Main(int /*argc*/, char** /*argv*/) {
  flare::SetSpanHook(Export);
  flare::Server server;
  server.AddService(std::make_unique<Greeter>());
  const flare::Endpoint address = server.ListenOn(flare::EndpointFromIpv4("127.0.0.1", 0));
  if (!server.Start()) return 1;

  flare::StartTrace();
  hello::Name name;
  name.set_text("world");
  return hello::Greeter_SyncStub("flare://" + address.ToString()).Greet(name) ? 0 : 1;
}

}  // namespace

int main(int argc, char** argv) { return flare::Start(argc, argv, Main); }
