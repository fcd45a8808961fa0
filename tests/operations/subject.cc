// The program that operations_test.py and otlp_test.py start.
#include <gflags/gflags.h>
#include <glog/logging.h>
#include <unistd.h>

#include <cstdint>
#include <memory>
#include <optional>
#include <stdexcept>
#include <string>

#include "flare/base/logging.h"
#include "flare/fiber/future.h"
#include "flare/init.h"
#include "flare/init/live_flag.h"
#include "flare/rpc/http_stream.h"
#include "flare/rpc/server.h"
#include "flare/rpc/trace.h"
#include "tests/rpc/probe.flare.pb.h"

#ifdef WITH_REDIS
#include "flare/redis/client.h"
#endif

DEFINE_string(next, "", "The service that First calls.");
DEFINE_string(redis, "", "The Redis that Second asks.");
DEFINE_int32(calls, 0, "Call First of --next so many times, and exit.");
DEFINE_bool(start_trace, false, "Make those calls in one trace.");
DEFINE_string(folder, "", "Where to go once the servers have started.");
DEFINE_bool(two_servers, false, "Start a second server.");

namespace flare::test {
namespace {

LiveFlag<int32_t> max_items("max_items", 100, "Above zero.", [](int32_t n) { return n > 0; });
LiveFlag<std::string> greeting("greeting", "hello", "What /hello says.");
LiveFlag<std::string> api_token("api_token", "", "A secret.");

class Service : public SyncProbe {
  void First(const Note& request, Note* response, RpcServerController* controller) override {
    FLARE_LOG_INFO("First was called");
    LOG(WARNING) << "glog was called";
    VLOG(1) << "more was said";
    SetSpanAttribute("note.text", request.text());
    if (request.text() == "missing") return controller->SetFailed(rpc::STATUS_NOT_FOUND, "none");
    if (request.text() == "broken") return controller->SetFailed("it broke, password=hunter2");
    if (FLAGS_next.empty()) return;
    ScopedSpan span("relay");
    span.SetAttribute("integer", -7);
    span.SetAttribute("real", 0.5);
    span.SetAttribute("truth", false);
    span.SetAttribute("bytes", "\xff");
    const auto reply = fiber::BlockingGet(Probe_AsyncStub(FLAGS_next).Second(request));
    if (!reply) return controller->SetFailed(reply.error());
    *response = *reply;
  }

  void Second(const Note& /*request*/, Note* response, RpcServerController*) override {
#ifdef WITH_REDIS
    if (!FLAGS_redis.empty()) FLARE_CHECK(redis::Client(FLAGS_redis).Run({"GET", "key"}));
#endif
    response->set_text(GetCurrentTrace().trace_id);
  }
};

int Call() {
  if (FLAGS_start_trace) StartTrace();
  Probe_SyncStub stub(FLAGS_next);
  for (int i = 0; i < FLAGS_calls; ++i) {
    if (!stub.First(Note())) return 1;
  }
  return 0;
}

std::unique_ptr<HttpHandler> NewHello(HttpMethod method) {
  return NewHttpHandler(method, [](const HttpRequest&, HttpResponse* response, auto*) {
    response->set_body(greeting.Get() + " " + std::to_string(max_items.Get()));
  });
}

void BreakOff(const HttpRequest& /*request*/, HttpResponse* /*response*/, HttpStream* stream,
              HttpServerContext* /*context*/) {
  stream->Write("begun");
  throw std::runtime_error("broken off");
}

void Dump(const HttpRequest& /*request*/, HttpResponse* /*response*/, HttpStream* stream,
          HttpServerContext* /*context*/) {
  stream->Write("all of it");
}

bool Serve(Server& server) {
  server.AddService(std::make_unique<Service>());
  server.AddHttpPrefixHandler("/hello", NewHello(HttpMethod::Get));
  server.AddHttpHandler("/cut", NewHttpStreamHandler(HttpMethod::Get, BreakOff));
  server.ListenOn(EndpointFromIpv4("127.0.0.1", 0));
  return server.Start();
}

int Main(int /*argc*/, char** /*argv*/) {
  if (FLAGS_calls != 0) return Call();
  Server server;
  server.AddAdminHandler("/cache", NewHello(HttpMethod::Get));
  server.AddAdminHandler("/cache", NewHello(HttpMethod::Post));
  server.AddAdminHandler("/dump", NewHttpStreamHandler(HttpMethod::Get, Dump));
  std::optional<Server> second;
  if (!Serve(server) || (FLAGS_two_servers && !Serve(second.emplace()))) return 1;
  if (!FLAGS_folder.empty() && chdir(FLAGS_folder.c_str()) != 0) return 1;
  FLARE_LOG_INFO("The subject is ready");
  WaitForQuitSignal();
  return 0;
}

}  // namespace
}  // namespace flare::test

int main(int argc, char** argv) { return flare::Start(argc, argv, flare::test::Main); }
