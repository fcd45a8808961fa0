// The echo service as the baselines serve it: the library's own framing, HTTP parser, buffers and
// message encoding around the example server's workload. So only the threading differs.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>

#include "flare/base/buffer.h"

namespace flare::bench {

struct EchoCall {
  bool http = false;
  uint64_t id = 0;
  NoncontiguousBuffer message;
};

// Cuts calls from one connection's input, in the protocol that its first byte shows.
class EchoDecoder {
 public:
  EchoDecoder();
  ~EchoDecoder();

  // Empty until a whole call is there. Bad input ends the process.
  std::optional<EchoCall> Next(NoncontiguousBuffer& input);

 private:
  class HttpDecoder;

  bool began_ = false;
  std::unique_ptr<HttpDecoder> http_;
};

// Runs the handler, and appends its reply to `output`.
void Answer(const EchoCall& call, NoncontiguousBuffer* output);

}  // namespace flare::bench
