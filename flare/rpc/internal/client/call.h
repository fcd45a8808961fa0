#pragma once

#include <memory>

#include "flare/rpc/internal/call/tracing.h"
#include "flare/rpc/internal/client/attempt.h"
#include "flare/rpc/internal/client/channel.h"
#include "flare/rpc/internal/client/retry_policy.h"

namespace flare::internal {

// A client's call: the steps that are the same for every protocol and payload, and whether or not
// it streams. It is plain code on its caller's fiber, which has a RuntimeHold until Begin returns
// and whenever it makes an attempt. All that it is given must outlive it.
class Channel::Call {
 public:
  Call(Channel& channel, ClientRequest& request, RpcClientController& controller)
      : channel_(channel),
        request_(request),
        controller_(controller),
        rules_(channel.rules_.For(request.name)),
        retries_(channel.backends_.get(), channel.budget_.get(), request, controller.cancellation_,
                 controller.settings_.key) {}

  // Turns the body of a reply into what the caller wants. A failure is that of the call, and counts
  // against its server.
  class Reader {
   public:
    virtual Status Read(NoncontiguousBuffer& body) = 0;

   protected:
    ~Reader() = default;
  };

  // The whole of a call that has one reply. It gives the body to `reader`, at most once, and leaves
  // the rest of the outcome in the controller. Returns whether it has succeeded.
  bool Run(Reader& reader);
  // The same, where any body will do.
  bool Run(NoncontiguousBuffer* body);

  // For a stream, which makes its own attempts. Begin completes the request and picks the first
  // server, which may wait as RetryPolicy says. If the ticket is empty, the controller says why.
  Ticket Begin(Duration usual_timeout);
  RetryPolicy& retries() { return retries_; }
  // Once, when the controller has the outcome: counts the call, and ends its span.
  void End();

 private:
  struct Trace {
    RefPtr<OpenSpan> span;  // Null if it has none of its own.
    HttpHeaders metadata;   // The controller's, and the trace's context.
  };

  void JoinTrace();
  void EndSpan(OpenSpan& span) const;
  Status Check(SteadyTime now) const;
  const Duration* HedgingDelay() const;
  void MakeAttempts(Ticket& ticket, Reader& reader);

  Channel& channel_;
  ClientRequest& request_;
  RpcClientController& controller_;
  const CallRules& rules_;
  RetryPolicy retries_;
  std::unique_ptr<Trace> trace_;
};

// For a reply that has arrived, and cannot be used.
Status UnparsableResponse(const Status& cause);

}  // namespace flare::internal
