// Plain HTTP handlers whose bodies stream.
#include <fmt/core.h>

#include <chrono>
#include <cstddef>
#include <string>

#include "example/echo/serve.h"
#include "flare/init.h"
#include "flare/rpc/http_stream.h"

namespace example {

void Measure(const flare::HttpRequest&, flare::HttpResponse* response, flare::HttpStream* stream,
             flare::HttpServerContext*) {
  size_t bytes = 0;
  while (const auto piece = stream->Read()) bytes += piece->ByteSize();
  if (!stream->status().ok()) return;  // The upload broke off, so keep none of it.
  response->set_body(fmt::format("{} bytes\n", bytes));
}

void Export(const flare::HttpRequest&, flare::HttpResponse* response, flare::HttpStream* stream,
            flare::HttpServerContext*) {
  response->headers().Set("Content-Type", "text/csv");
  for (size_t n = 0; n != 100'000; ++n) {
    if (!stream->Write(fmt::format("{},{}\n", n, n * n))) return;  // The client has gone.
  }
}

void Tick(const flare::HttpRequest&, flare::HttpResponse*, flare::HttpStream* stream,
          flare::HttpServerContext*) {
  size_t ticks = 0;
  do {
    stream->WriteEvent({.data = std::to_string(++ticks), .type = "tick"});
  } while (!stream->WaitForCancellation(std::chrono::seconds(1)));
}

int Main(int /*argc*/, char** /*argv*/) {
  flare::Server server;
  server.AddHttpHandler("/size", flare::NewHttpStreamHandler(flare::HttpMethod::Put, Measure));
  server.AddHttpHandler("/squares", flare::NewHttpStreamHandler(flare::HttpMethod::Get, Export));
  server.AddHttpHandler("/ticks", flare::NewHttpStreamHandler(flare::HttpMethod::Get, Tick));
  return ServeUntilQuit(server);
}

}  // namespace example

int main(int argc, char** argv) { return flare::Start(argc, argv, example::Main); }
