#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string_view>

#include "flare/base/buffer.h"
#include "flare/base/expected.h"
#include "flare/base/status.h"
#include "flare/fiber/internal/context/call_scope.h"
#include "flare/fiber/internal/sched/task.h"
#include "flare/rpc/internal/call/compression.h"
#include "flare/rpc/internal/call/message_encoding.h"
#include "flare/rpc/internal/call/tracing.h"
#include "flare/rpc/internal/server/message_pool.h"
#include "flare/rpc/internal/server/method.h"
#include "flare/rpc/rpc_server_controller.h"

namespace flare {
class HttpRequest;
}  // namespace flare

namespace flare::internal {

struct FiberContext;
class ServerConnection;
class StreamingCall;
class Transcoder;
template <class Interceptor, class Controller>
class Interception;

// What a span and the access log say of a request to an HTTP route.
struct HttpSummary {
  std::string_view verb;
  std::string_view path;
  int status;
  size_t body_bytes;
};

// One call on the server, from its last byte in to its reply. A codec derives from it, fills it in
// and hands it to ServerConnection::Dispatch. From there on it is the same for every protocol:
//
//   kArriving -> kQueued -> kRunning -> kAnswered -> kOver
//
// It may go to kOver from any state, and never goes back. Reply is the one way to the last two, and
// the only thing that sends a reply; all else that ends a call just sets its status, or cancels it.
// Its destructor must not touch the connection.
class ServerCall : public Task, public TracedCall {
 public:
  enum class State : uint8_t {
    kArriving,  // The codec has it. It counts against no limit.
    kQueued,    // Admitted, and without a stack.
    kRunning,   // On its fiber: in the guards, the interceptors or the method.
    kAnswered,  // The caller has its reply, and the handler goes on.
    kOver,      // Answered, and no longer counted.
  };
  enum class Cancellation : uint8_t { kNone, kServerStopping, kCallerGone };

  explicit ServerCall(ServerConnection& connection);
  virtual ~ServerCall();

  // Calls up to this size are pooled. Each built-in protocol asserts that its unary call fits.
  static constexpr size_t kMaxPooledBytes = 768;
  static void* operator new(size_t bytes);
  static void operator delete(void* memory, size_t bytes);

  // For the codec, before Dispatch. It sets a method, or fails the call.

  void SetMethod(const Method* method) {
    method_ = method;
    set_profile(method->profile());
  }
  // Looks the protobuf method up, and fails the call if there is none.
  void SetMethod(std::string_view full_name);
  void SetTimeout(uint64_t milliseconds);  // 0: none.
  // For a call that was made before all of its request was there: its time starts now.
  void NoteArrival();
  NoncontiguousBuffer& request() { return request_; }
  NoncontiguousBuffer& request_attachment() { return controller_.request_attachment_; }
  // Takes a field of the request as it travels, unless its name is reserved. A malformed one fails
  // the call.
  void AddMetadata(std::string_view name, std::string_view value);
  void ClearMetadata() { controller_.metadata_ = {}; }
  const HttpHeaders& metadata() const { return controller_.metadata_.http_fields(); }
  void set_encoding(Encoding encoding) { encoding_ = encoding; }
  // It must last as long as the call.
  void set_transcoder(Transcoder* transcoder) { transcoder_ = transcoder; }
  CallCompression& compression() { return compression_; }

  // For the method.

  // For a unary method: messages of these types, with the request parsed into the first. The
  // second is sent when Invoke returns. Null if that has failed the call.
  const MessagePair* BeginUnary(const google::protobuf::Message& request_type,
                                const google::protobuf::Message& response_type);
  // These two fail the call if they return false. Parsing decompresses first.
  bool DecompressRequest();
  bool ParseRequest(google::protobuf::Message* request);
  // What `bytes` will take as a message of that type, or 0 if that does not matter, as for any
  // under kMinChargedBytes. Fails if the server could never hold it.
  static constexpr size_t kMinChargedBytes = 512;
  Expected<size_t, Status> WeighParsed(const NoncontiguousBuffer& bytes,
                                       const google::protobuf::Message& type);
  // The charge lasts until the call is over, or DropParsed.
  Status ChargeParsed(size_t bytes);
  void DropParsed();
  // Asks the server's authenticator, if it has one, whether the call may reach `target`.
  // `http_request` is null unless that is an HTTP route.
  Status Authenticate(const Method& target, const HttpRequest* http_request);
  // If it is intercepted, these show a message to the interceptors, and return their refusal.
  // ParseRequest and Reply do that for their own messages.
  bool intercepted() const { return interception_ != nullptr; }
  Status InterceptRequest(const google::protobuf::Message& request);
  Status InterceptResponse(const google::protobuf::Message& response);
  // `response` may be null, and must last until the reply.
  void set_response(const google::protobuf::Message* response) { response_ = response; }
  // Sends status() and the response, unless the call has been answered, and moves on to `next`.
  void Reply(State next = State::kOver);

  // The one way to cancel. A call that has not started never will. One that has sees IsCanceled,
  // has its NotifyOnCancel callback run on a new fiber, and fails, whatever its handler returns.
  // The first reason stays. Never waits. Any thread may call it while the call cannot end, as in
  // OpenCalls::ForEach.
  void Cancel(Cancellation why);
  bool cancelled() const { return cancellation_.load() != Cancellation::kNone; }
  // The half of Cancel that only tells the handler, and cancels the calls that it has made.
  void Discourage();
  bool discouraged() const { return discouraged_.load(); }
  void NotifyOnCancel(google::protobuf::Closure* callback);
  // Made on first use. Any thread may ask while the call lasts.
  CallScope& scope() final;
  bool replied() const { return state_.load(std::memory_order_relaxed) >= State::kAnswered; }

  inline StreamingCall* AsStreaming();  // In streaming_call.h. Null for any other call.

  bool RunsOn(const FiberContext* fiber) const {
    return fiber_.load(std::memory_order_relaxed) == fiber;
  }

  void Fail(Status status) { controller_.status_ = std::move(status); }
  const Status& status() const { return controller_.status_; }
  // Whether the server refused it for overload or for stopping. The reply should say so, as the
  // caller may then try it elsewhere. No handler can make this true.
  bool never_started() const { return never_started_; }
  Encoding encoding() const { return encoding_; }
  const ResponseMetadata* response_metadata() const { return controller_.response_metadata_.get(); }
  ResponseMetadata& MakeResponseMetadata();
  const Method* method() const { return method_; }
  RpcServerController& controller() { return controller_; }
  ServerConnection& connection() const { return connection_; }

 protected:
  bool has_run() const { return !RunsOn(nullptr); }
  // What a message that is sent now should be compressed with.
  CompressionAlgorithm ChooseCompression() const {
    return compression_.Choose(controller_.compression_);
  }
  Transcoder* transcoder() const { return transcoder_; }
  bool has_response() const { return response_ != nullptr; }

  // Before the call is counted and answered: fails it if its protocol cannot carry the reply.
  virtual void Settle() {}
  // Sends status() and, if that is ok, `response`, which is compressed as compression().reply says,
  // and the controller's attachment. Called once, on the call's fiber, or on the strand for a call
  // that never starts. Other calls of the connection may be replying at the same time.
  virtual void WriteReply(const Payload& response) = 0;

  // On the call's fiber, for a server that has HTTP filters. Fails the call if it returns false.
  virtual bool PassFilters() { return true; }

  // The request's fields, which may name a trace.
  virtual const HttpHeaders& headers() { return metadata(); }
  // What it holds of the request, beside the message and the attachment.
  virtual size_t HeadBytes() { return metadata().ByteSize(); }

  // What its peer calls it, if the codec looks calls up with OpenCalls::ForEachWithId.
  virtual uint64_t id_on_wire() const { return 0; }

  // The code under which metrics count it.
  virtual int CountedCode() const { return status().code(); }
  // For its span and the access log, before its reply. By default, the connection's protocol.
  virtual std::string_view protocol() const;
  virtual std::optional<HttpSummary> SummarizeHttp() { return std::nullopt; }

 private:
  friend class OpenCalls;
  friend class ServerConnection;
  friend class StreamingCall;

  // The steps, in their order.
  bool Admit();
  bool Expired(SteadyTime now) override;
  bool GiveUp() override;
  void Run() override;
  void Serve();
  void FinishUnary();
  bool PassGuards();
  void InterceptReply();
  void Count(bool handler_failed, size_t reply_bytes);
  void ReturnMessages();
  void Release();

  // These are in server_call_record.cc.
  bool MoveTo(OpenSpan& root) final;
  void BeginRecord();
  void Record(int code, SteadyTime now, size_t reply_bytes);
  void EndSpan(OpenSpan& span, const Status& status);

  void Refuse(Status why);
  // The request has been decompressed, and `before` bytes of it have become `after`. Refuses the
  // call, and returns false, if the server has no room for them.
  bool ChargeExpansion(size_t before, size_t after);
  void RunCancelCallback();
  void NoteLoad(SteadyTime now, bool handler_failed);
  // As status(), unless the reply was late.
  Status ReportedStatus() const;

  ServerConnection& connection_;
  const Method* method_ = nullptr;
  const google::protobuf::Message* response_ = nullptr;
  std::unique_ptr<MessagePair> messages_;
  Interception<ServerInterceptor, RpcServerController>* interception_ = nullptr;  // In Serve.
  Transcoder* transcoder_ = nullptr;
  OpenSpan* span_ = nullptr;  // Holds a reference, until the reply.
  SteadyTime started_ = kNever;
  size_t request_bytes_ = 0;     // As charged to the server and the connection.
  size_t parsed_bytes_ = 0;      // Charged to the server beside those.
  size_t reply_bytes_ = 0;       // Of its message, before compression.
  ServerCall* older_ = nullptr;  // These two are OpenCalls'.
  ServerCall* newer_ = nullptr;
  std::atomic<FiberContext*> fiber_{nullptr};
  std::atomic<google::protobuf::Closure*> on_cancel_{nullptr};  // Whoever takes it out runs it.
  std::atomic<CallScope*> scope_{nullptr};                      // Holds a reference.
  std::atomic<bool> discouraged_{false};
  std::atomic<Cancellation> cancellation_{Cancellation::kNone};
  std::atomic<State> state_{State::kArriving};
  bool streams_ = false;
  bool held_back_ = false;  // It has waited for its own peer, which says nothing about the server.
  bool never_started_ = false;
  bool capped_ = false;    // Admission's.
  bool recorded_ = false;  // Even if it is quick, and succeeds.
  bool replied_late_ = false;
  bool indexed_ = false;             // OpenCalls'.
  std::atomic<bool> shared_{false};  // A callback's fiber owns it too.
  Encoding encoding_ = Encoding::kBinary;
  CallCompression compression_;
  NoncontiguousBuffer request_;
  RpcServerController controller_;
};

}  // namespace flare::internal
