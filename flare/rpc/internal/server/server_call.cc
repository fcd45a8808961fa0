#include "flare/rpc/internal/server/server_call.h"

#include <fmt/core.h>

#include <algorithm>
#include <chrono>
#include <memory>
#include <string>

#include "flare/base/internal/thread_cache.h"
#include "flare/base/logging.h"
#include "flare/fiber/fiber.h"
#include "flare/fiber/internal/sched/current.h"
#include "flare/rpc/internal/call/call_metrics.h"
#include "flare/rpc/internal/call/error_details.h"
#include "flare/rpc/internal/call/interception.h"
#include "flare/rpc/internal/call/metadata.h"
#include "flare/rpc/internal/call/parsed_size.h"
#include "flare/rpc/internal/call/transcoder.h"
#include "flare/rpc/internal/server/exception_log.h"
#include "flare/rpc/internal/server/recent_calls.h"
#include "flare/rpc/internal/server/server_connection.h"
#include "flare/rpc/internal/server/server_core.h"
#include "flare/rpc/internal/server/streaming_call.h"

namespace flare::internal {
namespace {

// Binary calls are smaller than those of HTTP, and a backlog of them should stay so.
constexpr size_t kSmallCallBytes = 512;
// A handler that returns this soon after its deadline has been waiting for it.
constexpr std::chrono::milliseconds kTimeToGiveUp{100};
constexpr std::chrono::seconds kLongPoll{5};
constexpr size_t kQuickBytes = 1024;  // Writing and clearing so much takes a few microseconds.
using SmallCalls = ThreadCache<kSmallCallBytes, 1024>;
using LargeCalls = ThreadCache<ServerCall::kMaxPooledBytes, 1024>;

Status StatusOf(ServerCall::Cancellation why) {
  return why == ServerCall::Cancellation::kServerStopping
             ? Status(rpc::STATUS_OUT_OF_SERVICE, "the server is stopping (shutdown_timeout)")
             : Status(rpc::STATUS_CANCELLED, "the caller has cancelled or gone");
}

// True for one task in 64, which no peer can choose.
bool IsSampled() {
  constexpr uint64_t kScatter = 0x9E3779B97F4A7C15;
  return static_cast<uint64_t>(TaskStartTime().time_since_epoch().count()) * kScatter >> 58 == 0;
}

Status Unreadable(const Status& why) {
  return Status(rpc::STATUS_PARSE_REQUEST, "cannot parse the request: " + why.message());
}

}  // namespace

void* ServerCall::operator new(size_t bytes) {
  if (bytes <= kSmallCallBytes) return SmallCalls::Allocate();
  return bytes <= kMaxPooledBytes ? LargeCalls::Allocate() : ::operator new(bytes);
}

void ServerCall::operator delete(void* memory, size_t bytes) {
  if (bytes <= kSmallCallBytes) return SmallCalls::Free(memory);
  bytes <= kMaxPooledBytes ? LargeCalls::Free(memory) : ::operator delete(memory);
}

ServerCall::ServerCall(ServerConnection& connection) : Task(nullptr), connection_(connection) {
  controller_.call_ = this;
  controller_.received_ = connection.received_at();
}

ServerCall::~ServerCall() {
  if (CallScope* scope = scope_.load(std::memory_order_acquire)) scope->Unref();
}

void ServerCall::SetMethod(std::string_view full_name) {
  const Method* method = connection_.FindMethod(full_name);
  method ? SetMethod(method) : Fail(MethodTable::NotFound(full_name));
}

void ServerCall::SetTimeout(uint64_t milliseconds) {
  if (milliseconds == 0 || milliseconds > UINT32_MAX) return;
  controller_.deadline_ = controller_.received_ + std::chrono::milliseconds(milliseconds);
}

void ServerCall::NoteArrival() {
  const Duration later = connection_.received_at() - controller_.received_;
  controller_.received_ += later;
  if (controller_.deadline_ != kNever) controller_.deadline_ += later;
}

void ServerCall::AddMetadata(std::string_view name, std::string_view value) {
  if (IsReservedMetadataName(name)) return;
  const Status added = controller_.metadata_.AppendHttpField(name, value);
  if (!added.ok() && status().ok()) [[unlikely]]
    Fail(Unreadable(added));
}

// From kArriving to kQueued.

bool ServerCall::Admit() {
  if (method_->streams() && !AsStreaming()) [[unlikely]] {
    Fail(
        Status(rpc::STATUS_MALFORMED_DATA,
               fmt::format("{} is a streaming method, and this is a unary call", method_->name())));
    return false;
  }
  request_bytes_ = HeadBytes() + request_.ByteSize() + request_attachment().ByteSize();
  Status refusal = connection_.server().admission().Enter(
      *method_, connection_.group_index(), request_bytes_,
      {controller_.received_, controller_.deadline_}, &capped_);
  if (!refusal.ok()) {
    Refuse(std::move(refusal));
    return false;
  }
  state_.store(State::kQueued, std::memory_order_relaxed);
  return true;
}

void ServerCall::Refuse(Status why) {
  never_started_ = why.code() == rpc::STATUS_OVERLOADED || why.code() == rpc::STATUS_OUT_OF_SERVICE;
  compression_.request_too_large = why.code() == rpc::STATUS_RESOURCE_EXHAUSTED;
  Fail(std::move(why));
}

// From kQueued to kRunning.

bool ServerCall::Expired(SteadyTime now) {
  if (!status().ok()) return true;
  // Before the deadline is looked at, as calls that die in a queue show that it stands.
  Status why = held_back_ ? Status()
                          : connection_.server().admission().JudgeWait(
                                *method_, connection_.group_index(),
                                {controller_.received_, controller_.deadline_}, now);
  if (cancelled()) [[unlikely]] {
    why = StatusOf(cancellation_);
  } else if (now >= controller_.deadline_) [[unlikely]] {
    why = Status(rpc::STATUS_TIMEOUT, "the deadline passed while the call waited to start");
  }
  if (why.ok()) [[likely]]
    return false;
  Refuse(std::move(why));
  return true;
}

bool ServerCall::GiveUp() {
  if (status().ok()) {
    Refuse(Overloaded(fmt::format("there is no stack or thread left for {}", method_->name())));
  }
  Reply();
  connection_.EndCall(this);
  return true;
}

void ServerCall::Run() {
  if (connection_.HoldBack(this)) return;
  state_.store(State::kRunning, std::memory_order_relaxed);
  started_ = TaskStartTime();
  connection_.server().admission().NoteStart(*method_, connection_.group_index(),
                                             started_ - controller_.received_);
  FiberContext* const fiber = CurrentFiber();
  fiber_.store(fiber, std::memory_order_relaxed);
  fiber->call = this;

  if (method_->observed() || !metadata().empty()) BeginRecord();
  Serve();
  if (messages_) ReturnMessages();

  if (on_cancel_.load(std::memory_order_relaxed)) RunCancelCallback();
  fiber->call = nullptr;
  connection_.EndCall(this);
}

// The interceptors are unwound after the reply, so they see the status that was sent.
inline void ServerCall::Serve() {
  std::unique_ptr<ServerInterception> interception;
  try {
    if (!method_->guarded() || PassGuards()) [[likely]] {
      if (const auto& chain = method_->interceptors(); !chain.empty()) {
        interception =
            std::make_unique<ServerInterception>(chain, method_->descriptor(), controller_);
        interception_ = interception.get();
        if (Status refusal = interception->Start(); !refusal.ok()) Fail(std::move(refusal));
      }
      if (status().ok()) method_->Invoke(*this);
      if (messages_) FinishUnary();
    }
  } catch (...) {
    Fail(ReportException(method_->name()));
  }
  if (state_.load(std::memory_order_relaxed) == State::kOver) return;
  response_ = nullptr;  // It may have been the method's.
  WindDown();
  Reply();
}

// The handler has returned. Interceptors, fiber-locals, a callback and a span's hook are the
// program's code too. And large messages, as a failed call's may be, take long to destroy.
inline void ServerCall::FinishUnary() {
  FiberContext& fiber = *fiber_.load(std::memory_order_relaxed);
  fiber.finishing = status().ok() && !recorded_ && !intercepted() && !fiber.locals &&
                    !on_cancel_.load(std::memory_order_relaxed) &&
                    request_bytes_ + parsed_bytes_ < ServerConnection::kLargeBytes;
  WindDown();
  Reply();
}

const MessagePair* ServerCall::BeginUnary(const google::protobuf::Message& request_type,
                                          const google::protobuf::Message& response_type) {
  messages_ = connection_.server().messages().Take(method_->number(), request_type, response_type);
  response_ = messages_->response.get();
  return ParseRequest(messages_->request.get()) ? messages_.get() : nullptr;
}

// Nobody has measured the response of a call that has failed.
inline void ServerCall::ReturnMessages() {
  if (!status().ok()) return messages_.reset();
  connection_.server().messages().Give(method_->number(), std::move(messages_),
                                       request_bytes_ + parsed_bytes_ + reply_bytes_);
}

// A route asks the authenticator itself, once the filters have settled which route it is.
bool ServerCall::PassGuards() {
  if (!PassFilters()) return false;
  if (method_->descriptor()) Fail(Authenticate(*method_, nullptr));
  return status().ok();
}

// A stream's message may be on a fiber that the handler has started, where nothing else catches.
Status ServerCall::InterceptRequest(const google::protobuf::Message& request) try {
  return interception_->Request(request);
} catch (...) {
  return ReportException(method_->name());
}

Status ServerCall::InterceptResponse(const google::protobuf::Message& response) try {
  return interception_->Response(response);
} catch (...) {
  return ReportException(method_->name());
}

void ServerCall::InterceptReply() {
  if (replied() || interception_->concluding()) return;
  if (const StreamingCall* streaming = AsStreaming(); streaming && status().ok()) {
    Fail(streaming->stream()->status());
  }
  if (status().ok() && response_) Fail(InterceptResponse(*response_));
  interception_->Conclude(&controller_.status_);
}

Status ServerCall::Authenticate(const Method& target, const HttpRequest* http_request) {
  Authenticator* authenticator = connection_.server().authenticator();
  if (!authenticator || target.is_probe()) return {};
  auto principal = authenticator->Authenticate({.method = target.descriptor(),
                                                .http_request = http_request,
                                                .metadata = headers(),
                                                .controller = &controller_});
  if (!principal) {
    return principal.error().ok()
               ? Status(rpc::STATUS_UNAUTHENTICATED, "the authenticator has named no caller")
               : principal.error();
  }
  controller_.principal_ = std::make_unique<const std::string>(std::move(*principal));
  return status();  // It may have called SetFailed.
}

ResponseMetadata& ServerCall::MakeResponseMetadata() {
  std::unique_ptr<ResponseMetadata>& metadata = controller_.response_metadata_;
  if (!metadata) metadata = std::make_unique<ResponseMetadata>();
  return *metadata;
}

bool ServerCall::DecompressRequest() {
  if (compression_.request.algorithm == kUncompressed) return true;
  const auto bytes = [this] { return request_.ByteSize() + request_attachment().ByteSize(); };
  const size_t before = bytes();
  const Status status =
      Decompress(compression_.request, connection_.server().options().maximum_packet_size,
                 &request_, &request_attachment());
  if (status.ok()) return ChargeExpansion(before, bytes());
  compression_.request_too_large = status.code() == EMSGSIZE;
  request_.Clear();
  Fail(Unreadable(status));
  return false;
}

bool ServerCall::ChargeExpansion(size_t before, size_t after) {
  if (after <= before) return true;
  const size_t held = request_bytes_ + parsed_bytes_;
  Status refusal = connection_.server().admission().Grow(*method_, connection_.group_index(), held,
                                                         held + (after - before));
  if (!refusal.ok()) {
    Refuse(std::move(refusal));
    return false;
  }
  connection_.calls().Grow(this, after - before);
  return true;
}

Expected<size_t, Status> ServerCall::WeighParsed(const NoncontiguousBuffer& bytes,
                                                 const google::protobuf::Message& type) {
  // Middling messages matter only if many are in flight, which a sample of them soon shows.
  const bool is_sample = bytes.ByteSize() < kMinWeighedBytes && !method_->swells();
  if (is_sample && !IsSampled()) return size_t{0};
  const size_t limit = connection_.server().admission().max_request_bytes();
  const size_t size = transcoder_ ? transcoder_->Weigh(bytes, type, limit)
                                  : EstimateParsedSize(bytes, encoding_, type, limit);
  if (is_sample && size * method_->load().calls().held() > limit / 8) method_->NoteSwelling();
  if (size <= limit) return size;
  return Status(
      rpc::STATUS_RESOURCE_EXHAUSTED,
      fmt::format(
          "a request of {} bytes would take over {} once parsed (half of max_buffered_bytes)",
          bytes.ByteSize(), limit));
}

Status ServerCall::ChargeParsed(size_t bytes) {
  if (bytes == 0) return {};
  const size_t held = request_bytes_ + parsed_bytes_;
  Status refusal = connection_.server().admission().Grow(*method_, connection_.group_index(), held,
                                                         held + bytes);
  if (refusal.ok()) parsed_bytes_ += bytes;
  return refusal;
}

void ServerCall::DropParsed() {
  if (parsed_bytes_ == 0) return;
  const size_t held = request_bytes_ + std::exchange(parsed_bytes_, 0);
  connection_.server().admission().Shrink(*method_, connection_.group_index(), held,
                                          request_bytes_);
}

bool ServerCall::ParseRequest(google::protobuf::Message* request) {
  if (compression_.request.algorithm != kUncompressed && !DecompressRequest()) return false;
  if (request_.ByteSize() >= kMinChargedBytes) [[unlikely]] {
    const auto size = WeighParsed(request_, *request);
    Status refusal =
        size ? ChargeParsed(*size - std::min(*size, request_.ByteSize())) : size.error();
    if (!refusal.ok()) {
      request_.Clear();
      Refuse(std::move(refusal));
      return false;
    }
  }
  const Status parsed = transcoder_ ? transcoder_->Decode(request_, request)
                                    : DecodeMessage(request_, encoding_, request);
  request_.Clear();
  if (!parsed.ok()) {
    Fail(Unreadable(parsed));
    return false;
  }
  if (!intercepted()) return true;
  Fail(InterceptRequest(*request));
  return status().ok();
}

// To kAnswered and kOver.

void ServerCall::Reply(State next) {
  if (intercepted()) InterceptReply();
  const State state = state_.load(std::memory_order_relaxed);
  if (state >= next) return;
  // Both before the client has its reply: it may then leave, or keep exactly to a limit.
  state_.store(next, std::memory_order_relaxed);
  if (next == State::kOver && state != State::kArriving) {
    connection_.server().admission().Leave(*method_, connection_.group_index(),
                                           request_bytes_ + parsed_bytes_, capped_);
  }
  if (state == State::kAnswered) return;

  CallScope* scope = scope_.load(std::memory_order_acquire);
  if (scope && !controller_.IsCanceled()) scope->Release();
  const bool handler_failed = !status().ok();
  Settle();
  if (!status().details().empty()) [[unlikely]] {
    Fail(BoundDetails(status(), kMaxDetailBytes));
    MakeResponseMetadata();  // Where binary protocols carry them, so their codecs look only once.
  }
  if (cancelled() && !never_started_) Fail(StatusOf(cancellation_));
  Payload payload;
  if (status().ok() && response_) {
    const Status encoded = transcoder_ ? transcoder_->Encode(*response_, &payload)
                                       : payload.Encode(*response_, encoding_);
    reply_bytes_ = payload.size();
    if (!encoded.ok()) {
      Fail(Status(rpc::STATUS_SERIALIZE_RESPONSE,
                  "cannot serialise the response: " + encoded.message()));
    } else if (controller_.compression_ != kUncompressed) {
      compression_.reply = ChooseCompression();
      payload.Compress(compression_.reply);
    }
  }
  const size_t bytes = payload.size() + controller_.response_attachment_.ByteSize();
  if (bytes >= ServerConnection::kLargeBytes && status().ok()) [[unlikely]] {
    Fail(connection_.RoomForReply(bytes));
    if (FiberContext* fiber = CurrentFiber()) fiber->finishing = false;  // See FinishUnary.
  }
  Count(handler_failed, bytes);
  WriteReply(payload);
  if (next == State::kAnswered) connection_.Flush();
}

void ServerCall::Count(bool handler_failed, size_t reply_bytes) {
  const SteadyTime now = ReadSteadyClock();
  const SteadyTime started = std::min(started_, now);
  const Duration queue_wait = started - controller_.received_;
  replied_late_ = now >= controller_.deadline_;
  const int code = replied_late_ ? rpc::STATUS_TIMEOUT : CountedCode();
  if (started_ != kNever) NoteLoad(now, handler_failed);
  CallMetrics& metrics =
      method_ ? method_->metrics() : CallMetrics::Of(CallMetrics::Side::kServer, kUnknownMethod);
  started_ == kNever ? metrics.Record(code, queue_wait)
                     : metrics.Record(code, queue_wait, now - started);
  if (code != 0 || recorded_ || started_ == kNever || now - controller_.received_ >= kSlowCall)
      [[unlikely]]
    return Record(code, now, reply_bytes);
  FiberContext& fiber = *fiber_.load(std::memory_order_relaxed);
  if (fiber.finishing && request_bytes_ + reply_bytes < kQuickBytes) fiber.nearly_done_at = now;
}

// A wait that the caller chose is no sign of load: one for the caller to read its replies, or to
// hang up; and a stream or a long poll that lasts until its deadline. A handler that fails at a
// short deadline, its own or that of a call which it has made, is taken to have given up on a
// queue.
void ServerCall::NoteLoad(SteadyTime now, bool handler_failed) {
  using Ending = MethodLoad::Ending;
  const Duration latency = now - controller_.received_;
  Ending ending = replied_late_ ? Ending::kLate : Ending::kInTime;
  if (handler_failed && latency < kLongPoll) [[unlikely]] {
    const CallScope* scope = scope_.load(std::memory_order_acquire);
    if (scope && scope->saw_timeout()) ending = Ending::kLate;
  }
  if (held_back_ || ending == Ending::kLate || discouraged()) [[unlikely]] {
    const bool overran = now - controller_.deadline_ > kTimeToGiveUp;
    const bool gave_up = ending == Ending::kLate && handler_failed && latency < kLongPoll;
    if (held_back_ || AsStreaming() || !(overran || gave_up)) ending = Ending::kIgnored;
  }
  method_->load().NoteEnd(connection_.group_index(), latency, ending);
}

Status ServerCall::ReportedStatus() const {
  if (!replied_late_ || status().code() == rpc::STATUS_TIMEOUT) return status();
  return Status(rpc::STATUS_TIMEOUT, fmt::format("the reply came after the deadline{}{}",
                                                 status().ok() ? "" : ": ", status().message()));
}

// Of two owners, the first clears the flag and the second deletes.
void ServerCall::Release() {
  if (!shared_.load() || !shared_.exchange(false)) delete this;
}

// Cancellation, in any state.

void ServerCall::Cancel(Cancellation why) {
  Cancellation none = Cancellation::kNone;
  if (!cancellation_.compare_exchange_strong(none, why)) return;
  if (const StreamingCall* streaming = AsStreaming()) streaming->stream()->Abort(StatusOf(why));
  Discourage();
}

// This sets the flag and then looks for a scope and a callback; whoever adds one does the reverse.
void ServerCall::Discourage() {
  discouraged_ = true;
  if (CallScope* scope = scope_.load()) scope->Cancel();
  if (google::protobuf::Closure* callback = on_cancel_.exchange(nullptr)) {
    shared_ = true;  // It may use the controller after the handler has returned.
    // The reference makes Server::Join wait for it.
    Fiber([this, callback, held = RefPtr<ServerConnection>(&connection_)] {
      callback->Run();
      Release();
    }).detach();
  }
}

void ServerCall::NotifyOnCancel(google::protobuf::Closure* callback) {
  on_cancel_ = callback;
  if (discouraged()) RunCancelCallback();
}

CallScope& ServerCall::scope() {
  CallScope* scope = scope_.load(std::memory_order_acquire);
  if (scope) return *scope;
  auto made = MakeRef<CallScope>(controller_.deadline_);
  if (!scope_.compare_exchange_strong(scope, made.get())) return *scope;
  if (discouraged()) made->Cancel();
  if (replied()) made->Release();
  return *made.Release();
}

void ServerCall::RunCancelCallback() {
  if (google::protobuf::Closure* callback = on_cancel_.exchange(nullptr)) callback->Run();
}

}  // namespace flare::internal
