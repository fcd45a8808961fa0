#pragma once

#include <chrono>
#include <cstddef>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "flare/base/endpoint.h"
#include "flare/io/tls.h"
#include "flare/rpc/authenticator.h"
#include "flare/rpc/http_filter.h"
#include "flare/rpc/http_handler.h"
#include "flare/rpc/interceptor.h"
#include "flare/rpc/rpc_server_controller.h"
#include "flare/rpc/service.h"

namespace flare {

namespace internal {
class ServerCore;
}  // namespace internal

// Serves protobuf services and HTTP handlers, over every protocol, on the same ports. Each call
// runs on a fiber of its own.
//
// Set it up from one thread, and then Start it. A mistake in the set-up, such as a service added
// twice, makes Start fail. Any thread may call SetReady, Stop and Join.
class Server {
 public:
  // Who gets /inspect. Wherever it is served, the token that Start logs opens it. Short of kAnyone,
  // a request without the token must ask for localhost or a numeric address.
  enum class InspectAccess {
    kNobody,
    kLoopback,   // Peers on this host. That includes all who come through a proxy on it.
    kAdminPort,  // Those who reach admin_address. Other ports do not serve it.
    kAnyone,
    kToken,  // Those who reach admin_address. Other ports ask for the token.
  };

  // For one method or HTTP route. What is set here wins over the options in its .proto file.
  struct MethodLimits {
    // Its calls that wait or run. 0: no limit.
    std::optional<size_t> max_ongoing_requests = {};
    // A call that has waited longer than this to start is refused. 0: no limit.
    std::optional<std::chrono::nanoseconds> max_queueing_delay = {};
    // False: it is never found to be overloaded, as if shed_after were 0 for it alone.
    std::optional<bool> automatic_limit = {};
  };

  // Each limit has a --flare_server_* flag, which wins if it is given. docs/reference/limits.md
  // says what happens when one is hit.
  struct Options {
    // Names the server in logs.
    std::string service_name = {};

    // Leaves out /healthz, /readyz, /metrics, /inspect, and gRPC's health and reflection services.
    bool no_builtin_pages = false;
    // If set, like "0.0.0.0:9090": the built-in pages are served there too, always in plain text,
    // whatever this server's limits and filters, and until Join returns. So are /settings and the
    // admin handlers. Servers that name the same port share it.
    std::string admin_address = {};
    // /inspect shows internals: addresses, flags, stacks and the texts of errors.
    InspectAccess inspect_access = InspectAccess::kToken;
    // Gives /inspect a form that calls a method with JSON.
    bool inspect_can_call = false;

    // The largest request, in bytes, with its attachment.
    size_t maximum_packet_size = size_t{64} << 20;

    // For each limit from here to idle_timeout, 0 means none.

    // Calls that wait or run.
    size_t max_concurrent_requests = 200'000;
    size_t max_concurrent_connections = 100'000;
    // Half is for the requests of calls in flight, as large as they are once parsed. Half is for
    // bytes on their way in or out, whose producers are slowed when it runs short; replies of calls
    // that had already started may overdraw it. Either half has room for one packet of the largest
    // size.
    size_t max_buffered_bytes = size_t{1} << 30;

    // A call that has waited longer than this to start is refused.
    std::chrono::nanoseconds max_request_queueing_delay{0};
    // So is one that has waited longer than shed_queueing_delay, once all calls of its method have
    // done so for shed_after. These two also pace the limit that an overloaded method finds for its
    // calls in flight, and 0 in either turns that off as well.
    std::chrono::milliseconds shed_queueing_delay{100};
    std::chrono::milliseconds shed_after{1000};

    // From a request's first byte to its last.
    std::chrono::milliseconds request_read_timeout{60'000};
    // For a connection with no call. It is longer than load balancers keep theirs.
    std::chrono::milliseconds idle_timeout{900'000};

    // How long Stop goes on serving, so that load balancers see /readyz fail before calls do.
    std::chrono::milliseconds drain_delay{0};
    // How long calls in flight have after that, before Join cancels them.
    std::chrono::milliseconds shutdown_timeout{20'000};

    // Asked about each new connection, on a fiber. False closes it.
    std::function<bool(const Endpoint& peer)> conn_filter = {};

    // By a method's full name, like "pkg.Service.Method", or an HTTP handler's path or prefix. A
    // name that the server does not have makes Start fail.
    std::map<std::string, MethodLimits> method_limits = {};

    // The program's flags that hold no secret, by name. Of its others, /inspect shows the value
    // only if it is no string, and the name does not suggest a secret.
    std::vector<std::string> inspect_shown_flags = {};

    // If set, the file that gets a line of JSON for each call. No call waits for it.
    std::string access_log = {};

    // The other origins whose web pages may call this server, with their users' cookies, like
    // "https://app.example.com". "*" lets any page call, without cookies. See
    // docs/reference/browsers.md.
    std::vector<std::string> cors_origins = {};
  };

  Server();
  explicit Server(Options options);

  // Stops and joins. If handlers still run then, what the server owns is never destroyed.
  ~Server();

  Server(const Server&) = delete;
  Server& operator=(const Server&) = delete;

  // With none of these it speaks every protocol. The names are those of URIs, such as "flare",
  // and "connect" and "grpc-web".
  void AddProtocol(std::string_view name);
  void AddProtocols(const std::vector<std::string>& names);

  // A generated SyncX, or a cc_generic_services service. One that is passed by plain pointer must
  // outlive the server.
  void AddService(std::unique_ptr<Service> service);
  void AddService(Service* service);
  void AddService(std::unique_ptr<google::protobuf::Service> service);
  void AddService(google::protobuf::Service* service);

  // Decides who may call, on every protocol. A server has at most one.
  void SetAuthenticator(std::unique_ptr<Authenticator> authenticator);

  // Runs around the calls of all services.
  void AddInterceptor(std::unique_ptr<ServerInterceptor> interceptor);

  // Plain HTTP; any of these adds the protocol "http". A path may have parameters, as in
  // "/items/{id}" and "/files/{path=**}", and a handler for each method. The prefix "/a" covers
  // "/a" and "/a/b", but not "/ab". A request goes to the most specific that matches. Paths below
  // /rpc/ belong to the services.
  void AddHttpHandler(std::string_view path, std::unique_ptr<HttpHandler> handler);
  void AddHttpPrefixHandler(std::string_view prefix, std::unique_ptr<HttpHandler> handler);
  // For the requests that match no path or prefix. Those that it does not accept get a 404.
  void SetDefaultHttpHandler(std::unique_ptr<HttpHandler> handler);
  // It also sees the calls that come over HTTP.
  void AddHttpFilter(std::unique_ptr<HttpFilter> filter);

  // Serves `path` on the admin port alone, if there is one, whatever this server's limits, filters
  // and authenticator. It is for programs on this host, and for those that have the token of
  // GetInspectToken. A browser needs the token, and may only GET.
  void AddAdminHandler(std::string_view path, std::unique_ptr<HttpHandler> handler);

  // Binds an address; there may be several. Returns the address that it got, which tells the port
  // if that was 0, or else no address.
  Endpoint ListenOn(const Endpoint& address);
  // The same, for a port that speaks every protocol over TLS, and none in the clear.
  Endpoint ListenOn(const Endpoint& address, const TlsServerOptions& tls);

  // Begins to accept connections. If it cannot, it logs why, and returns false.
  [[nodiscard]] bool Start();

  // After Start: where Options::admin_address is bound, or else no address.
  Endpoint GetAdminAddress() const;
  // The random secret that opens /inspect?token=... for as long as this server lives.
  const std::string& GetInspectToken() const;

  // What /readyz says until Stop; at first, true. Calls are served either way.
  void SetReady(bool ready);

  // Turns /readyz off and returns. After the drain delay, the server closes its ports, tells its
  // clients to go elsewhere, and refuses new calls. Those in flight go on. A handler may call it.
  void Stop();

  // Waits for Stop, and then until every call has ended. At the shutdown timeout it cancels them,
  // and a second later it closes their connections. Returns false if handlers are running still:
  // what they use must then not be destroyed. Called by a handler, it returns false at once.
  bool Join();

 private:
  std::shared_ptr<internal::ServerCore> core_;
};

}  // namespace flare
