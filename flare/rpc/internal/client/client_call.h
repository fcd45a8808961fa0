#pragma once

#include <algorithm>
#include <cstdint>
#include <memory>
#include <string_view>

#include "flare/base/buffer.h"
#include "flare/base/chrono.h"
#include "flare/base/status.h"
#include "flare/fiber/internal/context/waiter.h"
#include "flare/rpc/internal/call/compression.h"
#include "flare/rpc/internal/call/message_encoding.h"
#include "flare/rpc/internal/call/response_metadata.h"

namespace google::protobuf {
class MethodDescriptor;
}  // namespace google::protobuf

namespace flare {
class HttpHeaders;
class HttpRequest;
class HttpResponse;
}  // namespace flare

namespace flare::internal {

class CallScope;
class CancelSignal;
class ClientStream;
class Interrupter;

// A timeout for the wire: rounded up, and 0 for none.
inline uint32_t MillisecondsLeft(SteadyTime deadline, SteadyTime now) {
  const int64_t left = std::chrono::ceil<std::chrono::milliseconds>(deadline - now).count();
  return left > INT32_MAX ? 0 : static_cast<uint32_t>(std::max<int64_t>(left, 1));
}

// What a caller asks for. It is the same for every attempt.
struct ClientRequest {
  // Either a protobuf call,
  const google::protobuf::MethodDescriptor* method = nullptr;
  Payload body;
  const NoncontiguousBuffer* attachment = nullptr;  // Never null once it reaches a codec.
  const HttpHeaders* metadata = nullptr;            // Likewise.
  ClientStream* stream = nullptr;                   // If it streams. It then has no body.
  // or a plain HTTP one, whose codec fills in the response.
  const HttpRequest* http_request = nullptr;
  HttpResponse* http_response = nullptr;

  SteadyTime deadline;
  // What `body` is compressed with. Whether to compress the attachment is up to the codec.
  CompressionAlgorithm compression = kUncompressed;
  // Either ends it. They may be null.
  CancelSignal* cancellation = nullptr;
  CallScope* parent = nullptr;
};

// One attempt, on the stack of the fiber or thread that waits for it.
struct ClientCall {
  ClientCall(const ClientRequest& asked, SteadyTime now) : request(asked), started(now) {}

  uint32_t TimeoutMs() const { return MillisecondsLeft(request.deadline, started); }

  const ClientRequest& request;
  const SteadyTime started;
  uint64_t id = 0;                     // Unique on its connection, and never 0.
  std::string_view host;               // The server as the URI names it, for protocols that say so.
  Interrupter* interrupter = nullptr;  // If another party may end it.

  // Whoever claims the call from its connection fills these in, and then wakes `done`.
  Status status;
  bool never_ran = false;    // It failed, and the server provably did not start it.
  bool interrupted = false;  // Its interrupter or a cancellation ended it.
  NoncontiguousBuffer response;
  NoncontiguousBuffer attachment;
  Packing packing;
  std::unique_ptr<ResponseMetadata> response_metadata;
  Waiter done;
};

}  // namespace flare::internal
