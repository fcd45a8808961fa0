#pragma once

#include <cstddef>
#include <memory>
#include <span>

#include "flare/rpc/interceptor.h"

namespace flare::internal {

// One call's way through a chain of interceptors, in and out again.
template <class Interceptor, class Controller>
class Interception {
 public:
  // `method` may be null if the chain is empty.
  Interception(std::span<const std::shared_ptr<Interceptor>> chain,
               const google::protobuf::MethodDescriptor* method, Controller& controller)
      : chain_(chain), method_(method), controller_(controller) {}
  Interception(const Interception&) = delete;
  Interception& operator=(const Interception&) = delete;

  ~Interception() {
    while (started_ != 0) chain_[--started_]->OnCallEnd(*method_, controller_);
  }

  // The first failure, if there is one.
  Status Start() {
    while (started_ != chain_.size()) {
      Status status = chain_[started_++]->OnCallStart(*method_, &controller_);
      if (!status.ok()) return status;
    }
    return {};
  }

 private:
  const std::span<const std::shared_ptr<Interceptor>> chain_;
  const google::protobuf::MethodDescriptor* const method_;
  Controller& controller_;
  size_t started_ = 0;
};

using ServerInterception = Interception<ServerInterceptor, RpcServerController>;
using ClientInterception = Interception<ClientInterceptor, RpcClientController>;

}  // namespace flare::internal
