#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "flare/base/endpoint.h"
#include "flare/rpc/http_filter.h"
#include "flare/rpc/http_handler.h"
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
// twice, makes Start fail. Any thread may call Stop and Join.
class Server {
 public:
  // Each limit has a --flare_server_* flag, which wins if it is given.
  struct Options {
    // Names the server in logs.
    std::string service_name;

    // The largest request, in bytes, with its attachment.
    size_t maximum_packet_size = size_t{64} << 20;

    // Asked about each new connection, on a fiber. False closes it.
    std::function<bool(const Endpoint& peer)> conn_filter;
  };

  Server();
  explicit Server(Options options);

  // Stops and joins.
  ~Server();

  Server(const Server&) = delete;
  Server& operator=(const Server&) = delete;

  // With none of these it speaks every protocol. The names are those of URIs, such as "flare".
  void AddProtocol(std::string_view name);
  void AddProtocols(const std::vector<std::string>& names);

  // A generated SyncX, or a cc_generic_services service. One that is passed by plain pointer must
  // outlive the server.
  void AddService(std::unique_ptr<Service> service);
  void AddService(Service* service);
  void AddService(std::unique_ptr<google::protobuf::Service> service);
  void AddService(google::protobuf::Service* service);

  // Plain HTTP; any of these adds the protocol "http". A request goes to the handlers of exactly
  // its path, or else of its longest prefix: "/a" covers "/a" and "/a/b", but not "/ab". A path may
  // have a handler for each method. Paths below /rpc/ belong to the services.
  void AddHttpHandler(std::string_view path, std::unique_ptr<HttpHandler> handler);
  void AddHttpPrefixHandler(std::string_view prefix, std::unique_ptr<HttpHandler> handler);
  void AddHttpFilter(std::unique_ptr<HttpFilter> filter);

  // Binds an address; there may be several. Returns the address that it got, which tells the port
  // if that was 0, or else no address.
  Endpoint ListenOn(const Endpoint& address);

  // Begins to accept connections. If it cannot, it logs why, and returns false.
  [[nodiscard]] bool Start();

  // Stops accepting connections and calls. Those in flight go on.
  void Stop();

  // After Stop: waits until they have been answered.
  void Join();

 private:
  std::shared_ptr<internal::ServerCore> core_;
};

}  // namespace flare
