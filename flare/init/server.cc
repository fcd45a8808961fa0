// A Server is put together here, in the top layer, as it has the flags and the built-in pages too.
#include "flare/rpc/server.h"

#include "flare/admin/internal/builtin_pages.h"
#include "flare/base/internal/abandon.h"
#include "flare/base/internal/forked.h"
#include "flare/base/logging.h"
#include "flare/fiber/internal/sched/lifetime.h"
#include "flare/init/internal/admin_port.h"
#include "flare/init/internal/flags.h"
#include "flare/init/internal/quit_signal.h"
#include "flare/rpc/internal/server/server_core.h"
#include "flare/rpc/status_code.h"

namespace flare {

Server::Server() : Server(Options()) {}

Server::Server(Options options) {
  internal::ReadServerFlags(&options);
  core_ = std::make_shared<internal::ServerCore>(std::move(options));
}

Server::~Server() {
  // Its connections, its socket files and its services' state are the parent's.
  if (internal::InForkedChild()) {
    internal::Abandon(std::move(core_));
    return;
  }
  Stop();
  Join() ? core_->ReleaseOwned() : core_->Abandon();
}

void Server::AddProtocol(std::string_view name) { core_->AddProtocol(name); }

void Server::AddProtocols(const std::vector<std::string>& names) {
  for (const std::string& name : names) AddProtocol(name);
}

void Server::AddService(std::unique_ptr<Service> service) {
  AddService(service.get());
  core_->Own(std::move(service));
}

void Server::AddService(Service* service) { core_->NoteSetUp(core_->methods().Add(service)); }

void Server::AddService(std::unique_ptr<google::protobuf::Service> service) {
  AddService(service.get());
  core_->Own(std::move(service));
}

void Server::AddService(google::protobuf::Service* service) {
  core_->NoteSetUp(core_->methods().Add(service));
}

void Server::AddHttpHandler(std::string_view path, std::unique_ptr<HttpHandler> handler) {
  core_->NoteSetUp(core_->http_routes().AddHandler(path, handler.get()));
  core_->Own(std::move(handler));
}

void Server::AddHttpPrefixHandler(std::string_view prefix, std::unique_ptr<HttpHandler> handler) {
  core_->NoteSetUp(core_->http_routes().AddPrefixHandler(prefix, handler.get()));
  core_->Own(std::move(handler));
}

void Server::SetDefaultHttpHandler(std::unique_ptr<HttpHandler> handler) {
  core_->NoteSetUp(core_->http_routes().SetDefaultHandler(handler.get()));
  core_->Own(std::move(handler));
}

void Server::AddHttpFilter(std::unique_ptr<HttpFilter> filter) {
  core_->NoteSetUp(core_->http_routes().AddFilter(filter.get()));
  core_->Own(std::move(filter));
}

void Server::AddAdminHandler(std::string_view path, std::unique_ptr<HttpHandler> handler) {
  core_->AddAdminHandler(path, handler.get());
  core_->Own(std::move(handler));
}

void Server::SetAuthenticator(std::unique_ptr<Authenticator> authenticator) {
  core_->SetAuthenticator(authenticator.get());
  core_->Own(std::move(authenticator));
}

void Server::AddInterceptor(std::unique_ptr<ServerInterceptor> interceptor) {
  // Owned like a service, so that it is destroyed with them.
  core_->methods().AddInterceptor({std::shared_ptr<void>(), interceptor.get()});
  core_->Own(std::move(interceptor));
}

Endpoint Server::ListenOn(const Endpoint& address) { return core_->Bind(address); }

Endpoint Server::ListenOn(const Endpoint& address, const TlsServerOptions& tls) {
  return core_->BindWithTls(address, tls);
}

bool Server::Start() {
  const internal::RuntimeHold hold;
  if (internal::UnderStart() && !hold.refusal()) internal::HoldQuitSignals();
  const Status status = hold.refusal()
                            ? Status(rpc::STATUS_FAILED, hold.refusal())
                            : core_->Start({.method_limits_flag = internal::MethodLimitsFlag(),
                                            .add_pages = internal::AddBuiltinPages,
                                            .open_admin_port = internal::OpenAdminPort});
  if (!status.ok()) FLARE_LOG_ERROR("The server cannot start: {}", status.message());
  return status.ok();
}

Endpoint Server::GetAdminAddress() const { return core_->admin_address(); }

const std::string& Server::GetInspectToken() const { return core_->inspect_token(); }

void Server::SetReady(bool ready) { core_->set_ready(ready); }

void Server::Stop() {
  if (!internal::InForkedChild()) core_->Stop();
}

bool Server::Join() { return internal::InForkedChild() || core_->Join(); }

}  // namespace flare
