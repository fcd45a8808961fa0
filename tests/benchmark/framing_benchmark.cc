// The costs of flare://'s framing, for a small call.

#include <benchmark/benchmark.h>

#include <string>

#include "flare/rpc/protocol/internal/flare/frame.h"

namespace flare::internal {
namespace {

constexpr size_t kMessageBytes = 18;

FlareMeta Request() {
  FlareMeta meta;
  meta.kind = FlareMeta::Kind::kRequest;
  meta.id = 1'000'000;
  meta.method = "example.protobuf_echo.EchoService.Echo";
  meta.timeout_ms = 2000;
  return meta;
}

void EncodeFrame(benchmark::State& state) {
  const FlareMeta meta = Request();
  for ([[maybe_unused]] auto turn : state) {
    const FlareHead head(meta, kMessageBytes, 0);
    benchmark::DoNotOptimize(head.bytes().data());
  }
}
BENCHMARK(EncodeFrame);

void DecodeFrame(benchmark::State& state) {
  constexpr int kFrames = 100;
  std::string bytes;
  for (int i = 0; i < kFrames; ++i) {
    bytes.append(FlareHead(Request(), kMessageBytes, 0).bytes()).append(kMessageBytes, 'x');
  }
  const NoncontiguousBuffer read = CreateBufferSlow(bytes);
  while (state.KeepRunningBatch(kFrames)) {
    NoncontiguousBuffer input = read;
    for (FlareFrameReader frames(input, bytes.size()); frames.Next();) {
      NoncontiguousBuffer message;
      frames.Take(&message, nullptr);
    }
  }
}
BENCHMARK(DecodeFrame);

}  // namespace
}  // namespace flare::internal
