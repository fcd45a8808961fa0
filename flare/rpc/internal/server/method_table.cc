#include "flare/rpc/internal/server/method_table.h"

#include <fmt/core.h>
#include <google/protobuf/descriptor.h>
#include <google/protobuf/message.h>
#include <google/protobuf/service.h>

#include "flare/base/internal/text.h"
#include "flare/fiber/internal/context/waiter.h"
#include "flare/rpc/internal/server/http_routes.h"
#include "flare/rpc/internal/server/server_call.h"
#include "flare/rpc/rpc_options.pb.h"
#include "flare/rpc/service.h"

namespace flare::internal {
namespace {

using google::protobuf::MethodDescriptor;

constexpr size_t kMaxQuotedBytes = 200;

// A method of a cc_generic_services class. It may run `done` later, on any thread.
class GenericMethod final : public Method {
 public:
  GenericMethod(google::protobuf::Service* service, const MethodDescriptor* method,
                const Interceptors& interceptors)
      : Method(*method, interceptors), service_(service) {}

 private:
  void Invoke(ServerCall& call) const override {
    if (streams()) {
      return call.Fail(
          Status(rpc::STATUS_NOT_SUPPORTED, "a cc_generic_services class cannot stream"));
    }
    const MethodDescriptor* const method = descriptor();
    const MessagePair* messages = call.BeginUnary(service_->GetRequestPrototype(method),
                                                  service_->GetResponsePrototype(method));
    if (!messages) return;
    Done done(call);
    service_->CallMethod(method, &call.controller(), messages->request.get(),
                         messages->response.get(), &done);
    done.waiter.Wait();
  }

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

// A method of a class that our plugin generated.
class SyncMethod final : public Method {
 public:
  SyncMethod(Service* service, const MethodDescriptor* method, const Interceptors& interceptors)
      : Method(*method, interceptors), service_(service), index_(method->index()) {}

 private:
  void Invoke(ServerCall& call) const override { service_->CallMethod(index_, call); }

  Service* const service_;
  const int index_;
};

template <class Adapter, class AnyService>
Status MethodTable::AddMethods(AnyService* service) {
  const google::protobuf::ServiceDescriptor* descriptor = service->GetDescriptor();
  for (int i = 0; i < descriptor->method_count(); ++i) {
    const MethodDescriptor* described = descriptor->method(i);
    auto method = std::make_unique<Adapter>(service, described, interceptors_);
    method->set_limits(LimitsOf(*described));
    method->set_number(methods_.size());
    const std::string_view name = method->name();
    if (!methods_.try_emplace(name, std::move(method)).second) {
      return Status(rpc::STATUS_FAILED, fmt::format("{} was added twice", name));
    }
    const size_t kept = descriptor->name().size() + 1 + described->name().size();
    const auto [entry, unique] =
        without_package_.try_emplace(name.substr(name.size() - kept), Find(name));
    if (!unique) entry->second = nullptr;
  }
  services_.push_back(descriptor);
  return {};
}

Status MethodTable::Add(Service* service) { return AddMethods<SyncMethod>(service); }

Status MethodTable::Add(google::protobuf::Service* service) {
  return AddMethods<GenericMethod>(service);
}

void MethodTable::AddBuiltin(Service* service, Builtin kind) {
  const google::protobuf::ServiceDescriptor* descriptor = service->GetDescriptor();
  for (const auto* added : services_) {
    if (added->full_name() == descriptor->full_name()) return;
  }
  if (!Add(service).ok()) return;
  for (int i = 0; i < descriptor->method_count(); ++i) {
    Method& method = *methods_.at(descriptor->method(i)->full_name());
    method.set_limits({.exempt = !method.streams()});
    if (kind == Builtin::kProbe) method.MakeProbe();
  }
}

void MethodTable::AssignPaths(const HttpRoutes& routes) {
  for (const auto& [name, method] : methods_) {
    const size_t dot = name.rfind('.');
    const std::string service = fmt::format("/{}", name.substr(0, dot));
    const std::string& path =
        paths_.emplace_back(fmt::format("{}/{}", service, name.substr(dot + 1)));
    const std::string_view route = routes.Find(path)->name();  // Which has the route's own path.
    by_path_.emplace(path, Place{method.get(), route.find(service) != std::string_view::npos});
    initials_.set(static_cast<unsigned char>(name.front()));
  }
}

const Method* MethodTable::LookUpUnlessRouted(std::string_view target) const {
  const auto found = by_path_.find(TakeUntil(&target, '?'));
  return found == by_path_.end() || found->second.routed ? nullptr : found->second.method;
}

Status MethodTable::NotFound(std::string_view name) {
  return Status(rpc::STATUS_METHOD_NOT_FOUND,
                fmt::format("this server has no method {}", name.substr(0, kMaxQuotedBytes)));
}

}  // namespace flare::internal
