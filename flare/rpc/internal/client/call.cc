#include "flare/rpc/internal/client/call.h"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

#include "flare/fiber/internal/sched/current.h"
#include "flare/rpc/internal/call/call_metrics.h"
#include "flare/rpc/internal/call/metadata.h"

namespace flare::internal {
namespace {

void DecompressReply(Attempt& attempt, size_t limit) {
  const Status status = Decompress(attempt.packing, limit, &attempt.response, &attempt.attachment);
  if (status.ok()) return;
  attempt.attachment.Clear();
  attempt.status = UnparsableResponse(status);
}

class Keeper final : public Channel::Call::Reader {
 public:
  explicit Keeper(NoncontiguousBuffer* place) : place_(place) {}

  Status Read(NoncontiguousBuffer& body) override {
    *place_ = std::move(body);
    return {};
  }

 private:
  NoncontiguousBuffer* const place_;
};

Status WrongKind(const Protocol& protocol, const RequestKind& kind) {
  return Status(rpc::STATUS_NOT_SUPPORTED,
                fmt::format("{}:// carries no {}; use the likes of {}://", protocol.name, kind.name,
                            kind.example));
}

}  // namespace

Status UnparsableResponse(const Status& cause) {
  return Status(rpc::STATUS_PARSE_RESPONSE, "cannot parse the response: " + cause.message());
}

bool Channel::Call::Run(Reader& reader) {
  if (Ticket ticket = Begin(rules_.unary_timeout)) MakeAttempts(ticket, reader);
  End();
  return controller_.outcome_.status.ok();
}

bool Channel::Call::Run(NoncontiguousBuffer* body) {
  Keeper keeper(body);
  return Run(keeper);
}

Ticket Channel::Call::Begin(Duration usual_timeout) {
  const RpcClientController::Settings& settings = controller_.settings_;
  RpcClientController::Outcome& outcome = controller_.outcome_;
  const SteadyTime now = outcome.sent = outcome.received = ReadSteadyClock();
  outcome.attachment.Clear();
  outcome.metadata.reset();

  request_.compression = settings.compression;
  request_.attachment = &settings.attachment;
  request_.metadata = &settings.metadata.http_fields();
  const Duration timeout = settings.timeout.value_or(rules_.method_timeout.value_or(usual_timeout));
  request_.deadline = settings.deadline ? *settings.deadline : TimeAfter(timeout, now);
  request_.parent = settings.detached ? nullptr : CallScope::Current();
  if (request_.parent) request_.deadline = std::min(request_.deadline, request_.parent->deadline());
  if (MayBeTraced()) JoinTrace();

  if (Status fault = Check(now); !fault.ok()) {
    outcome.status = std::move(fault);
    return {};
  }
  Ticket ticket =
      retries_.First(settings.max_retries.value_or(rules_.max_retries),
                     settings.wait_for_ready.value_or(rules_.wait_for_ready), now, &outcome.status);
  if (!ticket) outcome.received = ReadSteadyClock();
  return ticket;
}

void Channel::Call::JoinTrace() {
  const RefPtr<OpenSpan> span = NewSpan();
  const TraceContext& context = span ? span->context() : GetCurrentTrace();
  if (context.trace_id.empty()) return;
  trace_ = std::make_unique<Trace>(Trace{span, *request_.metadata});
  WriteTraceContext(context, &trace_->metadata);
  request_.metadata = &trace_->metadata;
}

void Channel::Call::EndSpan(OpenSpan& span) const {
  if (!span.recording()) return;
  const RpcClientController::Outcome& outcome = controller_.outcome_;
  const int code = outcome.status.code();
  if (code != 0) span.SetError(NameOfStatus(code));
  if (request_.kind.describe) {
    request_.kind.describe(request_, span);
  } else {
    DescribeRpc(span, channel_.protocol_ ? channel_.protocol_->name : "", request_.name, code);
  }
  DescribeAddress(span, "server", channel_.target_);
  span.End(Span::Kind::kClient, request_.name, outcome.sent, outcome.status);
}

Status Channel::Call::Check(SteadyTime now) const {
  if (!channel_.open_status_.ok()) return channel_.open_status_;
  if (channel_.protocol_->kind != &request_.kind) {
    return WrongKind(*channel_.protocol_, request_.kind);
  }
  if (const Metadata& metadata = controller_.settings_.metadata; !metadata.empty()) {
    if (Status fault = CheckMetadata(metadata.http_fields()); !fault.ok()) return fault;
  }
  if (controller_.cancellation_.cancelled() || (request_.parent && request_.parent->cancelled())) {
    return Status(rpc::STATUS_CANCELLED, "the call was cancelled before it began");
  }
  if (now < request_.deadline) return {};
  return Status(rpc::STATUS_TIMEOUT, "the deadline passed before the call began");
}

// Null if it is not hedged. Other kinds of request may have one place for all attempts' replies.
const Duration* Channel::Call::HedgingDelay() const {
  const std::optional<Duration>& own = controller_.settings_.hedging_delay;
  const std::optional<Duration>& delay = own ? own : rules_.hedging_delay;
  return delay && &request_.kind == &kMethodRequests ? &*delay : nullptr;
}

void Channel::Call::MakeAttempts(Ticket& ticket, Reader& reader) {
  RpcClientController::Outcome& outcome = controller_.outcome_;
  while (true) {
    Attempt attempt(request_, controller_.cancellation_, ticket.time());
    const Duration* const hedging_delay = request_.idempotent ? HedgingDelay() : nullptr;
    hedging_delay ? CallHedged(ticket, attempt, *hedging_delay, retries_) : ticket.Call(attempt);
    SteadyTime now = attempt.status.ok() ? TaskStartTime() : ReadSteadyClock();
    if (attempt.status.ok()) {
      if (attempt.packing.algorithm != kUncompressed) {
        DecompressReply(attempt, channel_.max_reply_bytes());
      }
      if (attempt.status.ok()) attempt.status = reader.Read(attempt.response);
      ticket.Conclude(attempt);
    } else {
      Status why;
      if ((ticket = retries_.After(attempt, now, &why))) continue;
      if (!why.ok()) {
        attempt.status = std::move(why);
        now = ReadSteadyClock();
      }
    }

    outcome.status = std::move(attempt.status);
    outcome.attachment = std::move(attempt.attachment);
    if (attempt.response_metadata) {
      Status fault = controller_.KeepMetadata(*attempt.response_metadata);
      if (outcome.status.ok()) outcome.status = std::move(fault);
    }
    outcome.received = std::max(now, outcome.sent);
    return;
  }
}

void Channel::Call::End() {
  const RpcClientController::Outcome& outcome = controller_.outcome_;
  if (outcome.status.code() == rpc::STATUS_TIMEOUT && request_.parent) {
    request_.parent->NoteTimeout();
  }
  if (trace_ && trace_->span) EndSpan(*trace_->span);
  CallMetrics::Of(CallMetrics::Side::kClient, request_.name)
      .Record(outcome.status.code(), outcome.received - outcome.sent);
}

}  // namespace flare::internal
