#include "flare/rpc/internal/server/server_core.h"

#include <fmt/core.h>
#include <google/protobuf/descriptor.h>

#include <algorithm>

#include "flare/base/internal/secret.h"
#include "flare/base/logging.h"
#include "flare/fiber/fiber.h"
#include "flare/fiber/internal/sched/current.h"
#include "flare/fiber/internal/sched/scheduler.h"
#include "flare/io/internal/tls_session.h"
#include "flare/rpc/internal/call/tracing.h"
#include "flare/rpc/internal/server/access_log.h"
#include "flare/rpc/internal/server/method_limits.h"
#include "flare/rpc/internal/server/server_connection.h"

namespace flare::internal {
namespace {

// Over the limit, so many connections are kept for a moment, to answer a probe or to say why they
// are refused. Any more are closed unread.
constexpr size_t kMaxSurplusConnections = 64;
constexpr size_t kTokenBytes = 16;
// What ALPN may agree on. A client that names none of these is told apart by its first bytes.
constexpr char kAlpnProtocols[] = "\x02h2\x08http/1.1";

// Connect takes every request for a method's own path, before REST is asked.
Status CheckNoRouteIsHidden(const HttpRoutes& routes, const MethodTable& methods) {
  for (const RestBinding* binding : routes.RestBindings()) {
    const std::string_view name = binding->name;
    if (const Method* method = methods.FindUnlessRouted(name.substr(name.find('/')))) {
      return Status(rpc::STATUS_FAILED,
                    fmt::format("the route {} is at the path where Connect serves {}; move it, or "
                                "name the server's protocols and leave out connect or http+json",
                                name, method->name()));
    }
  }
  return {};
}

}  // namespace

ServerCore::ServerCore(Server::Options options)
    : options_(std::move(options)), inspect_token_(RandomHex(kTokenBytes)) {}

ServerCore::~ServerCore() = default;

void ServerCore::NoteSetUp(Status status) {
  if (set_up_.ok()) set_up_ = std::move(status);
}

void ServerCore::AddProtocol(std::string_view name) {
  const auto protocol = FindProtocol(name);
  protocol ? protocols_.push_back(*protocol) : NoteSetUp(protocol.error());
}

bool ServerCore::Speaks(std::string_view protocol) const {
  return std::any_of(protocols_.begin(), protocols_.end(),
                     [&](const Protocol* spoken) { return spoken->name == protocol; });
}

void ServerCore::SetAuthenticator(Authenticator* authenticator) {
  if (!authenticator) NoteSetUp(Status(rpc::STATUS_FAILED, "the authenticator is null"));
  if (authenticator_) NoteSetUp(Status(rpc::STATUS_FAILED, "SetAuthenticator was called twice"));
  authenticator_ = authenticator;
}

bool ServerCore::AddBuiltinPage(std::string_view path, std::unique_ptr<HttpHandler> handler,
                                Builtin kind) {
  const bool added = http_routes_.AddBuiltinHandler(path, handler.get(), kind);
  Own(std::move(handler));
  return added;
}

std::vector<std::string> ServerCore::Origins() {
  std::vector<std::string> origins;
  if (std::ranges::none_of(
          protocols_, [](const Protocol* spoken) { return spoken->name.starts_with("http"); })) {
    return origins;
  }
  for (const auto& listener : listeners_) {
    const Endpoint& address = listener->address();
    std::string host = address.ToString();
    // Browsers refuse the wildcard addresses, and over a Unix socket the host is a formality.
    if (address.Family() != AF_INET && address.Family() != AF_INET6) {
      host = "localhost";
    } else if (host.starts_with("0.0.0.0:") || host.starts_with("[::]:")) {
      host = fmt::format("localhost:{}", address.Port());
    }
    origins.push_back(fmt::format("{}://{}", tls_[listener.get()] ? "https" : "http", host));
  }
  return origins;
}

Endpoint ServerCore::Bind(const Endpoint& address) {
  auto listener = Listener::Bind(address);
  if (!listener) {
    NoteSetUp(listener.error());
    return {};
  }
  return listeners_.emplace_back(std::move(*listener))->address();
}

Endpoint ServerCore::BindWithTls(const Endpoint& address, const TlsServerOptions& options) {
  auto context = TlsContext::ForServer(options, kAlpnProtocols);
  if (!context) {
    NoteSetUp(context.error());
    return {};
  }
  const size_t before = listeners_.size();
  Endpoint bound = Bind(address);
  if (listeners_.size() != before) tls_[listeners_.back().get()] = std::move(*context);
  return bound;
}

void ServerCore::AddListener(std::unique_ptr<Listener> listener) {
  listeners_.push_back(std::move(listener));
}

void ServerCore::AddAdminHandler(std::string_view path, HttpHandler* handler) {
  if (!handler) {
    NoteSetUp(Status(rpc::STATUS_FAILED, fmt::format("the admin handler of {} is null", path)));
  }
  admin_handlers_.emplace_back(path, handler);
}

std::vector<Method*> ServerCore::AllMethods() {
  std::vector<Method*> all = methods_.All();
  all.insert(all.end(), http_routes_.All().begin(), http_routes_.All().end());
  if (cors_) all.push_back(&cors_->preflight());
  return all;
}

Status ServerCore::Start(const Extras& extras) {
  if (stop_called_ || !residents_.empty()) {
    return Status(rpc::STATUS_FAILED, "a server starts only once");
  }
  NoteSetUp(SetCorsPolicy());
  NoteSetUp(SetMethodLimits(extras.method_limits_flag));
  if (!set_up_.ok()) return set_up_;
  if (listeners_.empty()) return Status(rpc::STATUS_FAILED, "ListenOn was not called");
  if (Status status = OpenAccessLog(); !status.ok()) return status;
  if (protocols_.empty()) protocols_ = AllProtocols();
  if (!http_routes_.empty() && !Speaks("http")) AddProtocol("http");
  if (Status status = AddRestRoutes(); !status.ok()) return status;
  residents_ = std::vector<Residents>(Scheduler::Get().group_count());
  admission_ = std::make_unique<Admission>(options_, residents_.size());
  if (extras.add_pages && !options_.no_builtin_pages) extras.add_pages(*this, *this);
  methods_.AssignPaths(http_routes_);
  if (Speaks("connect")) {
    if (Status status = CheckNoRouteIsHidden(http_routes_, methods_); !status.ok()) return status;
  }
  PrepareMethods(extras.method_limits_flag);
  if (extras.open_admin_port) {
    if (Status status = extras.open_admin_port(*this); !status.ok()) return status;
  }
  return Listen();
}

Status ServerCore::SetMethodLimits(std::string_view flag_value) {
  const std::vector<Method*> methods = AllMethods();
  if (const Status status = CheckMethodNames(options_.method_limits, methods); !status.ok()) {
    return Status(status.code(), "in Server::Options::method_limits, " + status.message());
  }
  for (Method* method : methods) method->set_limits(LimitsOf(*method, options_.method_limits));
  const auto flag = ParseMethodLimits(flag_value);
  const Status status = flag ? CheckMethodNames(*flag, methods) : flag.error();
  if (status.ok()) return {};
  return Status(status.code(), "in --flare_server_method_limits, " + status.message());
}

// In the order of the .proto files, so that errors and the OpenAPI document are always the same.
Status ServerCore::AddRestRoutes() {
  if (!Speaks("http+json")) return {};
  for (const google::protobuf::ServiceDescriptor* service : methods_.services()) {
    for (int i = 0; i != service->method_count(); ++i) {
      Status status = http_routes_.AddRest(*methods_.Find(service->method(i)->full_name()));
      if (!status.ok()) return status;
    }
  }
  return {};
}

Status ServerCore::SetCorsPolicy() {
  if (options_.cors_origins.empty()) return {};
  auto cors = CorsPolicy::From(options_.cors_origins);
  if (!cors) return cors.error();
  cors_ = std::move(*cors);
  return {};
}

Status ServerCore::OpenAccessLog() {
  if (options_.access_log.empty()) return {};
  auto log = AccessLog::Open(options_.access_log);
  if (!log) return log.error();
  access_log_ = std::move(*log);
  return {};
}

void ServerCore::PrepareMethods(std::string_view method_limits_flag) {
  for (Method* method : AllMethods()) {
    admission_->Prepare(*method);
    method->set_guarded(http_routes_.has_filters() || (authenticator_ && !method->is_probe()));
    // A route's fields, which may name a trace, are no metadata.
    method->set_observed(access_log_ || HasSpanExporter() || !method->descriptor());
    if (method->limits().exempt && !method->guarded() && method->interceptors().empty()) {
      method->MakeEssential();
    }
  }
  SetLimits({.max_concurrent_requests = options_.max_concurrent_requests,
             .max_concurrent_connections = options_.max_concurrent_connections,
             .max_request_queueing_delay = options_.max_request_queueing_delay,
             .shed_queueing_delay = options_.shed_queueing_delay,
             .shed_after = options_.shed_after,
             .method_limits = std::string(method_limits_flag)});
}

LiveLimits ServerCore::limits() {
  const std::lock_guard lock(mutex_);
  return limits_;
}

void ServerCore::SetLimits(const LiveLimits& limits) {
  const LimitsByMethod flag = ParseMethodLimits(limits.method_limits).value();
  const std::lock_guard lock(mutex_);
  limits_ = limits;
  admission_->SetLimits(limits);
  for (const Method* method : AllMethods()) admission_->SetLimits(*method, LimitsOf(*method, flag));
}

Status ServerCore::Listen() {
  for (const auto& listener : listeners_) {
    Status status = listener->Start(
        [this, tls = tls_[listener.get()]](StreamSocket socket, const Endpoint& peer) {
          Accept(std::move(socket), peer, tls);
        });
    if (!status.ok()) return status;
    FLARE_LOG_INFO("{} listens on {}{}",
                   options_.service_name.empty() ? "The server" : options_.service_name,
                   listener->address(), tls_[listener.get()] ? ", with TLS" : "");
  }
  started_ = true;
  return {};
}

void ServerCore::SetAdminPort(const Endpoint& address, Function<bool()> leave) {
  admin_address_ = address;
  leave_admin_port_ = std::move(leave);
}

void ServerCore::Accept(StreamSocket socket, const Endpoint& peer,
                        const std::shared_ptr<TlsContext>& tls) {
  if (!options_.conn_filter) return Adopt(std::move(socket), peer, tls);
  ++holds_;
  Fiber([self = shared_from_this(), socket = std::move(socket), peer, tls]() mutable {
    if (self->options_.conn_filter(peer)) self->Adopt(std::move(socket), peer, tls);
    self->Release();
  }).detach();
}

// Makes an accepted socket a connection. It runs in the connection's group, so that the groups
// share that work, and the connection's memory is near its workers.
class ServerCore::Arrival final : public Task {
 public:
  Arrival(std::shared_ptr<ServerCore> server, StreamSocket socket, Endpoint peer,
          std::shared_ptr<TlsContext> tls, size_t group, bool surplus)
      : server_(std::move(server)),
        socket_(std::move(socket)),
        peer_(std::move(peer)),
        tls_(std::move(tls)),
        group_(group),
        surplus_(surplus) {}

  // CloseDoors closes admission and then visits the connections, so one of us sends this one away.
  void Run() override {
    const std::unique_ptr<Arrival> self(this);
    const auto connection =  // Its destructor takes the lock.
        MakeRef<ServerConnection>(server_, std::move(socket_), std::move(peer_), group_, surplus_);
    if (tls_) connection->UseTls(std::make_unique<TlsSession>(tls_));
    Residents& residents = server_->residents_[group_];
    const std::lock_guard lock(residents.mutex);
    residents.all.insert(connection.get());
    connection->Start(Scheduler::Get().group(group_));
    // The strand's first turn starts its clocks, whether or not the peer ever speaks.
    server_->admission_->closed() ? connection->GoAway() : connection->Poke();
  }

 private:
  const std::shared_ptr<ServerCore> server_;
  StreamSocket socket_;
  Endpoint peer_;
  const std::shared_ptr<TlsContext> tls_;
  const size_t group_;
  const bool surplus_;
};

// Gives the connection to the group that has the fewest.
void ServerCore::Adopt(StreamSocket socket, const Endpoint& peer,
                       const std::shared_ptr<TlsContext>& tls) {
  std::unique_lock lock(mutex_);
  const size_t open = CountOpenConnections();
  const size_t limit = limits_.max_concurrent_connections;
  const bool surplus = limit != 0 && open >= limit;
  if (surplus) {
    FLARE_LOG_WARNING_EVERY_SECOND(
        "Refusing the connection from {}: there are {} (max_concurrent_connections)", peer, limit);
    if (open - limit >= kMaxSurplusConnections) return;
  }
  const auto fewest =
      std::ranges::min_element(residents_, {}, [](const auto& some) { return some.open.load(); });
  const size_t group = fewest - residents_.begin();
  ++fewest->open;
  ++accepted_;
  ++holds_;
  lock.unlock();
  Post(new Arrival(shared_from_this(), std::move(socket), peer, tls, group, surplus),
       Scheduler::Get().group(group));
}

size_t ServerCore::CountOpenConnections() const {
  size_t open = 0;
  for (const Residents& residents : residents_) open += residents.open;
  return open;
}

ServerCore::ConnectionCounts ServerCore::CountConnections() {
  const std::lock_guard lock(mutex_);
  return {.open = CountOpenConnections(), .accepted = accepted_};
}

void ServerCore::VisitConnections(size_t at_most,
                                  const std::function<void(ServerConnection&)>& visit) {
  for (Residents& residents : residents_) {
    const std::lock_guard lock(residents.mutex);
    for (ServerConnection* connection : residents.all) {
      if (at_most-- == 0) return;
      visit(*connection);
    }
  }
}

void ServerCore::VisitConnections(const std::function<void(ServerConnection&)>& visit) {
  VisitConnections(SIZE_MAX, visit);
}

void ServerCore::OnConnectionClosed(size_t group) { --residents_[group].open; }

void ServerCore::OnConnectionDestroyed(ServerConnection* connection) {
  {
    Residents& residents = residents_[connection->group_index()];
    const std::lock_guard lock(residents.mutex);
    residents.all.erase(connection);
  }
  Release();
}

void ServerCore::Release() {
  if (--holds_ == 0) finished_.count_down();
}

}  // namespace flare::internal
