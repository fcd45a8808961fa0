// An admin port is served by a server of its own, the *host*, so that no limit or filter of its
// *members* applies. A server's routes never change. So when a member comes or goes, a new host
// takes the listening socket over, and the old one finishes its calls. A member has left once all
// hosts that knew it have finished.
#include "flare/init/internal/admin_port.h"

#include <fmt/core.h>

#include <algorithm>
#include <memory>
#include <mutex>
#include <utility>
#include <vector>

#include "flare/admin/internal/access.h"
#include "flare/admin/internal/builtin_pages.h"
#include "flare/base/logging.h"
#include "flare/fiber/mutex.h"
#include "flare/init/internal/settings.h"
#include "flare/rpc/internal/server/server_core.h"

namespace flare::internal {
namespace {

constexpr size_t kMaxConnections = 256;
constexpr size_t kMaxRequestBytes = size_t{1} << 20;

// The listening socket. Its connections go to the last of its HostListeners to have started.
struct Socket {
  std::mutex mutex;
  Listener::Acceptor* acceptor = nullptr;
  bool started = false;
  std::unique_ptr<Listener> listener;  // Last, as it uses the rest.
};

class HostListener final : public Listener {
 public:
  explicit HostListener(std::shared_ptr<Socket> socket)
      : Listener(socket->listener->address()), socket_(std::move(socket)) {}

  ~HostListener() override {
    const std::lock_guard lock(socket_->mutex);
    if (socket_->acceptor == &acceptor_) socket_->acceptor = nullptr;
  }

  Status Start(Acceptor acceptor) override {
    acceptor_ = std::move(acceptor);
    {
      const std::lock_guard lock(socket_->mutex);
      socket_->acceptor = &acceptor_;
    }
    if (std::exchange(socket_->started, true)) return {};
    return socket_->listener->Start(
        [&socket = *socket_](StreamSocket accepted, const Endpoint& peer) {
          const std::lock_guard lock(socket.mutex);
          if (socket.acceptor) (*socket.acceptor)(std::move(accepted), peer);
        });
  }

 private:
  const std::shared_ptr<Socket> socket_;
  Acceptor acceptor_;
};

// /openapi.json is that of the first member.
void AddPages(ServerCore& host, const std::vector<ServerCore*>& members) {
  host.set_subjects(members);
  for (const ServerCore* member : members) {
    for (const auto& [path, handler] : member->admin_handlers()) {
      // The member owns the handler.
      std::unique_ptr<HttpHandler> guarded =
          KeepForOperators(host, {std::shared_ptr<void>(), handler});
      host.NoteSetUp(host.http_routes().AddHandler(path, guarded.get()));
      host.Own(std::move(guarded));
    }
  }
  if (HasPrivatePages(host)) {
    host.AddBuiltinPage("/settings", KeepForOperators(host, NewSettingsPage(members)));
  }
  AddBuiltinPages(*members.front(), host);
}

struct Port {
  // Has a new host serve `members`, or none if there are none. A failure changes nothing.
  Status Serve(std::vector<ServerCore*> new_members) {
    std::shared_ptr<ServerCore> new_host;
    if (!new_members.empty()) {
      Server::Options options;
      options.service_name = "The admin port";
      options.no_builtin_pages = true;
      options.maximum_packet_size = kMaxRequestBytes;
      options.max_concurrent_connections = kMaxConnections;
      new_host = std::make_shared<ServerCore>(std::move(options));
      new_host->AddProtocol("http");
      new_host->AddListener(std::make_unique<HostListener>(socket));
      AddPages(*new_host, new_members);
      if (Status status = new_host->Start(); !status.ok()) return status;
    }
    members = std::move(new_members);
    if (members.empty()) socket = nullptr;
    if (const std::shared_ptr<ServerCore> old = std::exchange(host, new_host)) {
      old->Stop();
      retired.push_back(old);
    }
    return {};
  }

  std::shared_ptr<Socket> socket;
  std::vector<ServerCore*> members;
  std::shared_ptr<ServerCore> host;
  std::vector<std::shared_ptr<ServerCore>> retired;  // Those that may still have calls.
};

struct Ports {
  fiber::Mutex mutex;  // Also guards what is in each.
  std::vector<std::shared_ptr<Port>> open;
};

Ports& ThePorts() {
  static auto& ports = *new Ports;
  return ports;
}

// As ServerCore::Join.
bool Leave(const std::shared_ptr<Port>& port, ServerCore& server) {
  std::unique_lock lock(ThePorts().mutex);
  if (std::vector<ServerCore*> others = port->members; std::erase(others, &server) != 0) {
    if (others.empty()) std::erase(ThePorts().open, port);
    const Status served = port->Serve(std::move(others));
    FLARE_CHECK(served.ok(), "it has served these before: {}", served);
  }
  bool finished = true;
  for (const std::shared_ptr<ServerCore>& host : std::vector(port->retired)) {
    lock.unlock();
    const bool joined = host->Join();
    lock.lock();
    if (joined && std::erase(port->retired, host) != 0) host->ReleaseOwned();
    finished &= joined;
  }
  return finished;
}

// Port 0 is no port that is open, so each server that asks for it gets one of its own.
Expected<std::shared_ptr<Port>> FindOrBind(const Endpoint& address) {
  for (const std::shared_ptr<Port>& port : ThePorts().open) {
    if (port->socket->listener->address() == address) return port;
  }
  auto listener = Listener::Bind(address);
  if (!listener) return listener.error();
  auto port = std::make_shared<Port>();
  port->socket = std::make_shared<Socket>();
  port->socket->listener = std::move(*listener);
  return port;
}

}  // namespace

Status OpenAdminPort(ServerCore& server) {
  const std::string& text = server.options().admin_address;
  if (text.empty()) return {};
  const auto address = EndpointFromString(text);
  if (!address) {
    return Status(rpc::STATUS_FAILED,
                  fmt::format("admin_address is \"{}\", and must be like 127.0.0.1:9090", text));
  }
  const std::lock_guard lock(ThePorts().mutex);
  const Expected<std::shared_ptr<Port>> found = FindOrBind(*address);
  if (!found) return found.error();
  const std::shared_ptr<Port>& port = *found;
  std::vector<ServerCore*> members = port->members;
  members.push_back(&server);
  if (const Status status = port->Serve(members); !status.ok()) {
    return Status(status.code(), "on the admin port, " + status.message());
  }
  if (members.size() == 1) ThePorts().open.push_back(port);
  server.SetAdminPort(port->socket->listener->address(),
                      [port, &server] { return Leave(port, server); });
  return {};
}

}  // namespace flare::internal
