#include "flare/rpc/internal/server_call.h"

#include <fmt/core.h>

#include <exception>

#include "flare/base/internal/thread_cache.h"
#include "flare/base/logging.h"
#include "flare/fiber/internal/current.h"
#include "flare/rpc/internal/server_connection.h"
#include "flare/rpc/internal/server_core.h"

namespace flare::internal {
namespace {

constexpr size_t kPooledCallBytes = 448;
using CallCache = ThreadCache<kPooledCallBytes, 1024>;

}  // namespace

void* ServerCall::operator new(size_t bytes) {
  return bytes <= kPooledCallBytes ? CallCache::Allocate() : ::operator new(bytes);
}

void ServerCall::operator delete(void* memory, size_t bytes) {
  bytes <= kPooledCallBytes ? CallCache::Free(memory) : ::operator delete(memory);
}

ServerCall::ServerCall(ServerConnection& connection) : Task(nullptr), connection_(connection) {
  controller_.call_ = this;
  controller_.received_ = connection.received_at();
}

void ServerCall::SetMethod(std::string_view full_name) {
  const Method* method = connection_.server().methods().Find(full_name);
  method ? SetMethod(method) : Fail(MethodTable::NotFound(full_name));
}

void ServerCall::SetTimeout(uint64_t milliseconds) {
  if (milliseconds == 0 || milliseconds > UINT32_MAX) return;
  controller_.deadline_ = controller_.received_ + std::chrono::milliseconds(milliseconds);
}

void ServerCall::Run() {
  try {
    method_->Invoke(*this);
  } catch (...) {
    FailWithException();
  }
  response_ = nullptr;  // It was the method's.
  if (!replied_) End();
  if (controller_.on_end_) controller_.on_end_->Run();
  Finish();
}

bool ServerCall::GiveUp() {
  Fail(Status(rpc::STATUS_OVERLOADED, "the server has no memory for another fiber"));
  Finish();
  return true;
}

void ServerCall::FailWithException() {
  std::string what = "something that is not a std::exception";
  try {
    throw;
  } catch (const std::exception& exception) {
    what = exception.what();
  } catch (...) {  // NOLINT(bugprone-empty-catch): described above.
  }
  Fail(Status(rpc::STATUS_FAILED, fmt::format("{} threw: {}", method_->name(), what)));
  FLARE_LOG_ERROR_EVERY_SECOND("{}", status().message());
}

bool ServerCall::Begin(google::protobuf::Message* request,
                       const google::protobuf::Message* response) {
  const Status parsed = DecodeMessage(request_, encoding_, request);
  request_.Clear();
  response_ = response;
  if (parsed.ok()) return true;
  Fail(Status(rpc::STATUS_PARSE_REQUEST, "cannot parse the request: " + parsed.message()));
  return false;
}

void ServerCall::End() {
  WindDown();
  Reply();
}

void ServerCall::ReplyEarly() {
  Reply();
  connection_.Flush();
}

void ServerCall::Reply() {
  if (replied_) return;
  Payload payload;
  if (status().ok() && response_) {
    if (const Status encoded = payload.Encode(*response_, encoding_); !encoded.ok()) {
      Fail(Status(rpc::STATUS_SERIALIZE_RESPONSE,
                  "cannot serialise the response: " + encoded.message()));
    }
  }
  WriteReply(payload);
  replied_ = true;
}

void ServerCall::Finish() {
  Reply();
  ServerConnection& connection = connection_;
  const size_t bytes = request_bytes_;
  delete this;
  connection.OnCallEnded(bytes);
}

}  // namespace flare::internal
