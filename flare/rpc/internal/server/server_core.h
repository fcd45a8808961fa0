#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <span>
#include <string>
#include <string_view>
#include <unordered_map>
#include <unordered_set>
#include <utility>
#include <vector>

#include "flare/base/internal/function.h"
#include "flare/fiber/latch.h"
#include "flare/io/internal/listener.h"
#include "flare/rpc/internal/call/protocol.h"
#include "flare/rpc/internal/server/admission/admission.h"
#include "flare/rpc/internal/server/cors_policy.h"
#include "flare/rpc/internal/server/http_routes.h"
#include "flare/rpc/internal/server/message_pool.h"
#include "flare/rpc/internal/server/method_table.h"
#include "flare/rpc/server.h"

namespace flare::internal {

class AccessLog;
class ServerConnection;
class TlsContext;

// What a Server is made of, and what its connections share. Calls write only their group's
// part of it. server_shutdown.cc has Stop and Join.
class ServerCore : public std::enable_shared_from_this<ServerCore> {
 public:
  explicit ServerCore(Server::Options options);
  ~ServerCore();

  // Setting up. The first failure is kept for Start.
  void NoteSetUp(Status status);
  void AddProtocol(std::string_view name);
  void Own(std::shared_ptr<void> object) { owned_.push_back(std::move(object)); }
  void SetAuthenticator(Authenticator* authenticator);
  // Returns false if the application has taken the path.
  bool AddBuiltinPage(std::string_view path, std::unique_ptr<HttpHandler> handler,
                      Builtin kind = Builtin::kPage);
  Endpoint Bind(const Endpoint& address);
  Endpoint BindWithTls(const Endpoint& address, const TlsServerOptions& options);
  void AddListener(std::unique_ptr<Listener> listener);
  // The admin port serves it. It must outlive the server.
  void AddAdminHandler(std::string_view path, HttpHandler* handler);
  // For the host of an admin port: the servers that its pages tell about.
  void set_subjects(std::vector<ServerCore*> servers) { subjects_ = std::move(servers); }

  // What the layers above add to Start.
  struct Extras {
    std::string_view method_limits_flag;
    // Has `host` answer the built-in pages that tell about `served`.
    void (*add_pages)(ServerCore& served, ServerCore& host);
    Status (*open_admin_port)(ServerCore& server);
  };

  Status Start(const Extras& extras = {});
  // For open_admin_port. Join ends with `leave`, and fails if that does.
  void SetAdminPort(const Endpoint& address, Function<bool()> leave);
  void Stop();
  bool Join();
  // After a Join that succeeded. The last connection may hold this object a moment longer, on a
  // worker's own stack, which is no place for the destructors of the user's objects.
  void ReleaseOwned() { owned_.clear(); }
  // After one that failed: keeps this object for ever.
  void Abandon();

  void set_ready(bool ready) { ready_ = ready; }
  bool ready() const { return ready_; }
  bool stopping() const { return stop_called_; }
  const Endpoint& admin_address() const { return admin_address_; }
  const std::string& inspect_token() const { return inspect_token_; }
  // Before Start has returned: how a URL begins for each port that serves pages, like
  // "https://[::1]:443".
  std::vector<std::string> Origins();
  // From Start on.
  MessagePool& messages() { return messages_; }
  Admission& admission() { return *admission_; }
  AccessLog* access_log() const { return access_log_.get(); }  // May be null.
  // Any thread may call these two. The text of the methods' limits must parse, and may name others.
  LiveLimits limits();
  void SetLimits(const LiveLimits& limits);

  const Server::Options& options() const { return options_; }
  Authenticator* authenticator() const { return authenticator_; }  // May be null.
  const std::vector<std::pair<std::string, HttpHandler*>>& admin_handlers() const {
    return admin_handlers_;
  }
  // Itself, unless it is the host of an admin port.
  const std::vector<ServerCore*>& subjects() const { return subjects_; }
  MethodTable& methods() { return methods_; }
  // Of services and routes alike.
  std::vector<Method*> AllMethods();
  HttpRoutes& http_routes() { return http_routes_; }
  CorsPolicy* cors() const { return cors_.get(); }  // Null if no origin is named.
  std::span<const Protocol* const> protocols() const { return protocols_; }
  bool Speaks(std::string_view protocol) const;

  struct ConnectionCounts {
    size_t open;
    uint64_t accepted;
  };
  ConnectionCounts CountConnections();
  // `visit` must not wait.
  void VisitConnections(size_t at_most, const std::function<void(ServerConnection&)>& visit);

  // For connections: the first when it closes, the second when its last call has ended too.
  void OnConnectionClosed(size_t group);
  void OnConnectionDestroyed(ServerConnection* connection);

 private:
  // A group's connections. The listener only counts a new one, and the group does the rest.
  struct alignas(kCacheLineBytes) Residents {
    std::mutex mutex;
    std::unordered_set<ServerConnection*> all;  // Also closed ones whose calls go on.
    std::atomic<size_t> open{0};
  };
  class Arrival;

  void Accept(StreamSocket socket, const Endpoint& peer, const std::shared_ptr<TlsContext>& tls);
  void Adopt(StreamSocket socket, const Endpoint& peer, const std::shared_ptr<TlsContext>& tls);
  size_t CountOpenConnections() const;
  void VisitConnections(const std::function<void(ServerConnection&)>& visit);
  Status SetMethodLimits(std::string_view flag_value);
  Status AddRestRoutes();
  Status SetCorsPolicy();
  Status OpenAccessLog();
  void PrepareMethods(std::string_view method_limits_flag);
  Status Listen();
  void Release();

  void CloseDoors();
  bool IsCalledByHandler();
  bool AwaitCalls();

  const Server::Options options_;
  const std::string inspect_token_;
  Authenticator* authenticator_ = nullptr;
  Status set_up_;
  std::vector<std::shared_ptr<void>> owned_;
  MethodTable methods_;
  MessagePool messages_;
  HttpRoutes http_routes_;
  std::unique_ptr<CorsPolicy> cors_;
  std::vector<const Protocol*> protocols_;
  std::unordered_map<const Listener*, std::shared_ptr<TlsContext>> tls_;
  std::unique_ptr<Admission> admission_;
  std::unique_ptr<AccessLog> access_log_;
  std::vector<ServerCore*> subjects_{this};
  std::vector<std::pair<std::string, HttpHandler*>> admin_handlers_;
  Function<bool()> leave_admin_port_;
  Endpoint admin_address_;
  std::atomic<bool> ready_{true};
  std::atomic<bool> started_{false};
  std::atomic<bool> stop_called_{false};

  alignas(kCacheLineBytes) std::mutex mutex_;
  LiveLimits limits_{};
  SteadyTime cancel_at_ = kNever;  // Set when the doors close.
  std::vector<std::unique_ptr<Listener>> listeners_;
  std::vector<Residents> residents_;  // By group, from Start on.
  uint64_t accepted_ = 0;

  // One for each connection that exists or is about to, and one until the doors close.
  std::atomic<size_t> holds_{1};
  fiber::Latch doors_closed_{1};
  fiber::Latch finished_{1};
  std::atomic<bool> gave_up_{false};
};

}  // namespace flare::internal
