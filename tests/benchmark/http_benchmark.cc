#include <benchmark/benchmark.h>

#include <string>

#include "flare/http/internal/h1/parser.h"
#include "flare/http/internal/h1/writer.h"

namespace flare::internal {
namespace {

void HttpParseRequest(benchmark::State& state) {
  constexpr int kRequestsPerRead = 10;
  std::string stream;
  for (int i = 0; i != kRequestsPerRead; ++i) {
    stream +=
        "POST /rpc/example.protobuf_echo.EchoService.Echo HTTP/1.1\r\nHost: localhost\r\n"
        "Content-Type: application/x-protobuf\r\nRpc-SeqNo: 123456\r\nContent-Length: 7\r\n\r\n"
        "\n\x05hello";
  }
  const NoncontiguousBuffer read = CreateBufferSlow(stream);
  HttpParser parser(HttpMessageKind::kRequest, stream.size());
  while (state.KeepRunningBatch(kRequestsPerRead)) {
    NoncontiguousBuffer input = read;
    while (parser.Parse(input) == HttpParser::Result::kMessage) parser.Reset();
    if (!input.Empty()) state.SkipWithError("a request was refused");
  }
}
BENCHMARK(HttpParseRequest);

void HttpWriteResponse(benchmark::State& state) {
  HttpResponse response;
  response.headers().Append("Content-Type", "text/plain");
  response.set_body("hello");
  while (state.KeepRunning()) {
    HttpHeadWriter writer;
    benchmark::DoNotOptimize(
        WriteResponseHead(HeadOf(response), HttpPersistence::kImplied, writer));
  }
}
BENCHMARK(HttpWriteResponse);

}  // namespace
}  // namespace flare::internal
