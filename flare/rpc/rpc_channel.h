#pragma once

#include <google/protobuf/service.h>

#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "flare/base/expected.h"
#include "flare/base/status.h"
#include "flare/http/request.h"
#include "flare/http/response.h"
#include "flare/io/tls.h"
#include "flare/rpc/interceptor.h"
#include "flare/rpc/rpc_client_controller.h"

namespace flare {

namespace internal {
class Channel;
class Stub;
}  // namespace internal

// The way to a service: a protocol, its servers, and the connections to them. Connections are made
// when they are first needed, and again after they break. Once it is open, any number of fibers and
// threads may call through it. It must outlive the stubs that point to it, and their calls.
//
// It may outlive the runtime. Calls after that, and those in a forked child, fail at once with
// STATUS_INVALID_CHANNEL.
class RpcChannel final : public google::protobuf::RpcChannel {
 public:
  struct Options {
    // How servers are found and picked: "naming+balancer", by default "list+p2c". Either half may
    // be left out. See NameResolver and LoadBalancer.
    std::string override_nslb = {};

    // 0: what --flare_rpc_client_max_connections_per_server says; by default one for each
    // scheduling group that calls.
    int max_connections_per_server = 0;

    // Like "10.0.0.53:53,[::1]:53". Empty: those of /etc/resolv.conf.
    std::string dns_servers = {};

    // If set, every connection uses TLS. If not, those of a URI like "flare+tls://" or "https://"
    // do, as the --flare_rpc_client_tls_* flags say.
    std::optional<TlsClientOptions> tls = {};

    // They run around each protobuf call, in this order.
    std::vector<std::shared_ptr<ClientInterceptor>> interceptors = {};
  };

  RpcChannel();
  ~RpcChannel() override;

  // `uri` is like "flare://10.0.0.1:80,[::1]:80" or "http+pb://unix:/run/echo.sock". The runtime
  // must be running. On failure it logs why, and calls fail with that reason.
  //
  // It waits for the naming's first answer. Finding no server is no failure: calls fail with
  // STATUS_NO_PEER until one is found.
  bool Open(std::string_view uri) { return Open(uri, Options()); }
  bool Open(std::string_view uri, const Options& options);

  // Why it is not open; ok if it is.
  const Status& GetOpenStatus() const;

  // For cc_generic_services stubs and dynamic messages. Without `done` it returns when the call has
  // ended. With it, it returns at once and runs `done` on a fiber; `request` may go by then.
  // Without a runtime, the call fails and `done` runs on the calling thread.
  void CallMethod(const google::protobuf::MethodDescriptor* method,
                  google::protobuf::RpcController* controller,
                  const google::protobuf::Message* request, google::protobuf::Message* response,
                  google::protobuf::Closure* done) override;

  // Plain HTTP, on a channel to "http://host:port". It waits for the response. Any response is a
  // success, whatever its HTTP status, and redirects are not followed. A connection carries one
  // call at a time, and is kept for later ones. A controller that is set to gzip compresses the
  // request, asks for a compressed response, and decompresses it.
  Expected<HttpResponse, Status> CallHttp(const HttpRequest& request,
                                          RpcClientController* controller = nullptr);

 private:
  friend class internal::Stub;

  std::shared_ptr<internal::Channel> channel_;
};

}  // namespace flare
