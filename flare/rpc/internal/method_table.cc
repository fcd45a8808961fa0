#include "flare/rpc/internal/method_table.h"

#include <fmt/core.h>
#include <google/protobuf/descriptor.h>
#include <google/protobuf/message.h>
#include <google/protobuf/service.h>

#include "flare/fiber/internal/waiter.h"
#include "flare/rpc/internal/server_call.h"
#include "flare/rpc/rpc_options.pb.h"
#include "flare/rpc/service.h"

namespace flare::internal {
namespace {

using google::protobuf::Message;
using google::protobuf::MethodDescriptor;

constexpr size_t kMaxQuotedBytes = 200;

// A method of a class that our plugin generated.
class SyncMethod final : public Method {
 public:
  SyncMethod(Service* service, const MethodDescriptor* method)
      : Method(method->full_name()), service_(service), index_(method->index()) {}

  void Invoke(ServerCall& call) const override { service_->CallMethod(index_, call); }

 private:
  Service* const service_;
  const int index_;
};

// A method of a cc_generic_services class. It may run `done` later, on any thread.
class GenericMethod final : public Method {
 public:
  GenericMethod(google::protobuf::Service* service, const MethodDescriptor* method)
      : Method(method->full_name()), service_(service), method_(method) {}

  void Invoke(ServerCall& call) const override {
    const std::unique_ptr<Message> request(service_->GetRequestPrototype(method_).New());
    const std::unique_ptr<Message> response(service_->GetResponsePrototype(method_).New());
    if (!call.Begin(request.get(), response.get())) return;
    Done done(call);
    service_->CallMethod(method_, &call.controller(), request.get(), response.get(), &done);
    done.waiter.Wait();
  }

 private:
  struct Done final : google::protobuf::Closure {
    explicit Done(ServerCall& served) : call(served) {}
    void Run() override {
      call.Reply();
      waiter.Wake();
    }

    ServerCall& call;
    Waiter waiter;
  };

  google::protobuf::Service* const service_;
  const MethodDescriptor* const method_;
};

class StreamingMethod final : public Method {
 public:
  using Method::Method;

  void Invoke(ServerCall& call) const override {
    call.Fail(Status(rpc::STATUS_MALFORMED_DATA,
                     fmt::format("{} is a streaming method, and this is a unary call", name())));
  }
};

MethodLimits LimitsOf(const MethodDescriptor& method) {
  MethodLimits limits;
  if (const int calls = method.options().GetExtension(max_ongoing_requests); calls > 0) {
    limits.max_ongoing_requests = calls;
  }
  if (const int delay = method.options().GetExtension(max_queueing_delay_ms); delay > 0) {
    limits.max_queueing_delay = std::chrono::milliseconds(delay);
  }
  return limits;
}

}  // namespace

template <class Adapter, class AnyService>
Status MethodTable::AddMethods(AnyService* service) {
  const google::protobuf::ServiceDescriptor* descriptor = service->GetDescriptor();
  for (int i = 0; i < descriptor->method_count(); ++i) {
    const MethodDescriptor* described = descriptor->method(i);
    std::unique_ptr<Method> method;
    if (described->client_streaming() || described->server_streaming()) {
      method = std::make_unique<StreamingMethod>(described->full_name());
    } else {
      method = std::make_unique<Adapter>(service, described);
    }
    method->set_limits(LimitsOf(*described));
    const std::string_view name = method->name();
    if (!methods_.try_emplace(name, std::move(method)).second) {
      return Status(rpc::STATUS_FAILED, fmt::format("{} was added twice", name));
    }
  }
  return {};
}

Status MethodTable::Add(Service* service) { return AddMethods<SyncMethod>(service); }

Status MethodTable::Add(google::protobuf::Service* service) {
  return AddMethods<GenericMethod>(service);
}

Status MethodTable::NotFound(std::string_view name) {
  return Status(rpc::STATUS_METHOD_NOT_FOUND,
                fmt::format("this server has no method {}", name.substr(0, kMaxQuotedBytes)));
}

}  // namespace flare::internal
