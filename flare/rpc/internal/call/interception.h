#pragma once

#include <atomic>
#include <cstddef>
#include <memory>
#include <mutex>
#include <span>
#include <utility>

#include "flare/fiber/mutex.h"
#include "flare/rpc/interceptor.h"
#include "flare/rpc/status_code.h"

namespace flare::internal {

// One call's way through a chain of interceptors, in and out again. After Start, a stream's reader
// and writer may use it at once.
template <class Interceptor, class Controller>
class Interception {
 public:
  // `chain` must last until End.
  Interception(std::span<const std::shared_ptr<Interceptor>> chain,
               const google::protobuf::MethodDescriptor* method, Controller& controller)
      : chain_(chain), method_(*method), controller_(controller) {}
  Interception(const Interception&) = delete;
  Interception& operator=(const Interception&) = delete;
  ~Interception() { End(); }

  // These three return the first failure, if there is one.

  Status Start() {
    while (started_ != chain_.size()) {
      Status status = chain_[started_++]->OnCallStart(method_, &controller_);
      if (!status.ok()) return status;
    }
    return {};
  }

  Status Request(const google::protobuf::Message& request) {
    const std::lock_guard lock(mutex_);
    Status status = started_ == 0 ? Status(rpc::STATUS_CANCELLED, "the call has ended") : Status();
    for (size_t i = 0; i != started_ && status.ok(); ++i) {
      status = chain_[i]->OnRequest(method_, request, controller_);
    }
    return status;
  }

  Status Response(const google::protobuf::Message& response) {
    const std::lock_guard lock(mutex_);
    Status status;
    for (size_t i = started_; i != 0 && status.ok(); --i) {
      status = chain_[i - 1]->OnResponse(method_, response, controller_);
    }
    return status;
  }

  // Lets each replace `status`, which is the controller's.
  void Conclude(Status* status) {
    concluding_ = true;
    const std::lock_guard lock(mutex_);
    for (size_t i = started_; i != 0; --i) {
      Status next = chain_[i - 1]->OnStatus(method_, Status(*status), &controller_);
      if (!next.ok()) *status = std::move(next);
    }
  }
  // Whether Conclude has begun.
  bool concluding() const { return concluding_; }

  void End() {
    const std::lock_guard lock(mutex_);
    while (started_ != 0) chain_[--started_]->OnCallEnd(method_, controller_);
  }

 private:
  const std::span<const std::shared_ptr<Interceptor>> chain_;
  const google::protobuf::MethodDescriptor& method_;
  Controller& controller_;
  fiber::Mutex mutex_;
  size_t started_ = 0;
  std::atomic<bool> concluding_{false};
};

using ServerInterception = Interception<ServerInterceptor, RpcServerController>;
using ClientInterception = Interception<ClientInterceptor, RpcClientController>;

}  // namespace flare::internal
