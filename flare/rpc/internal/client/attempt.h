// What the channel and a protocol's codec pass to each other.
#pragma once

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <memory>
#include <string_view>

#include "flare/base/buffer.h"
#include "flare/base/chrono.h"
#include "flare/base/status.h"
#include "flare/fiber/internal/context/waiter.h"
#include "flare/rpc/internal/call/compression.h"
#include "flare/rpc/internal/call/protocol.h"
#include "flare/rpc/internal/call/response_metadata.h"

namespace google::protobuf {
class MethodDescriptor;
}  // namespace google::protobuf

namespace flare::internal {

class CallScope;
class CancelSignal;

// A timeout for the wire: rounded up, and 0 for none.
inline uint32_t MillisecondsLeft(SteadyTime deadline, SteadyTime now) {
  const int64_t left = std::chrono::ceil<std::chrono::milliseconds>(deadline - now).count();
  return left > INT32_MAX ? 0 : static_cast<uint32_t>(std::max<int64_t>(left, 1));
}

// What a caller asks for, as far as the channel knows it. It is the same for every attempt. The
// payload is in a subclass, which `kind` names, and only a protocol of that kind is given it.
struct ClientRequest {
  ClientRequest(const RequestKind& subclass, std::string_view label)
      : kind(subclass), name(label) {}

  bool repeatable() const { return idempotent || idempotent_by_protocol; }

  const RequestKind& kind;
  const std::string_view name;  // In metrics and spans.
  bool idempotent = false;      // Running it twice is harmless.
  // Its protocol says as much, as HTTP does of GET, or it is a stream of a marked method. That is
  // enough to send it again when it meets an idle close, and for nothing else.
  bool idempotent_by_protocol = false;
  // It could hold up or break a connection that others share, so it borrows one. That is closed if
  // the attempt fails.
  bool alone = false;

  // The channel fills these in, from the controller and from the call that the caller serves.
  CompressionAlgorithm compression = kUncompressed;
  SteadyTime deadline;
  const NoncontiguousBuffer* attachment = nullptr;
  const HttpHeaders* metadata = nullptr;
  CallScope* parent = nullptr;  // Null if there is none.
};

// A call of a protobuf method. Its name is the method's full one.
struct MethodRequest : ClientRequest {
  MethodRequest(const google::protobuf::MethodDescriptor& called, std::string_view full_name)
      : ClientRequest(kMethodRequests, full_name), method(called) {}

  const google::protobuf::MethodDescriptor& method;
  Payload body;  // Compressed already. A stream has none.
};

struct AttemptOutcome {
  Status status;
  bool never_ran = false;  // It failed, and the server provably did not start it.
  // The connection declined it, and not the server: it was closing, or had no room. Another may
  // well take it, so this is no verdict on the server. It implies `never_ran`, which for once also
  // covers an idempotent request that crossed the closing of an idle connection.
  bool turned_away = false;
  bool hung_up = false;    // Its connection was lost before the server had sent anything on it.
  bool cancelled = false;  // This side gave it up, which is not the server's fault.
  NoncontiguousBuffer response;
  NoncontiguousBuffer attachment;
  Packing packing;
  std::unique_ptr<ResponseMetadata> response_metadata;
};

// One try at a request, on one server.
struct Attempt : AttemptOutcome {
  Attempt(const ClientRequest& asked, CancelSignal& signal, SteadyTime now)
      : request(asked), cancellation(&signal), started(now), sent(now) {}

  // For a codec, which knows the kind of its protocol.
  template <class Request>
  const Request& request_as() const {
    return static_cast<const Request&>(request);
  }
  uint32_t TimeoutMs() const { return MillisecondsLeft(request.deadline, sent); }

  const ClientRequest& request;
  CancelSignal* cancellation;  // Ends it, as the request's parent does.
  const SteadyTime started;
  SteadyTime sent;        // Later, if it has waited for room.
  uint64_t id = 0;        // Unique on its connection, and never 0.
  std::string_view host;  // The server as the URI names it, for protocols that say so.
  bool probes = false;    // Its server is ejected, and another could take the call.
  Waiter done;  // Whoever claims it from its connection fills in the outcome, and then wakes this.
};

}  // namespace flare::internal
