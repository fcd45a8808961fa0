#pragma once

#include <google/protobuf/service.h>

#include <chrono>
#include <cstddef>
#include <map>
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
#include "flare/rpc/naming/etcd_options.h"
#include "flare/rpc/rpc_client_controller.h"

namespace flare {

namespace internal {
class Channel;
class InProcess;
class Stub;
}  // namespace internal

// The way to a service: a protocol, its servers, and the connections to them. Connections are made
// when they are first needed, and again after they break. Once it is open, any number of fibers and
// threads may call through it. It must outlive synchronous calls. Asynchronous calls and streams
// that have begun go on without it.
//
// It may outlive the runtime. Calls after that, and those in a forked child, fail at once with
// STATUS_INVALID_CHANNEL.
class RpcChannel final : public google::protobuf::RpcChannel {
 public:
  // For calls whose controller does not say otherwise; RpcClientController has the meanings. What
  // is not set is left to the next level: a method's service, the channel, and then the flags.
  struct CallDefaults {
    // A stream takes only one that is set for its very method.
    std::optional<std::chrono::milliseconds> timeout = {};
    std::optional<int> max_retries = {};
    std::optional<std::chrono::microseconds> hedging_delay = {};
    std::optional<bool> wait_for_ready = {};
  };

  struct Options {
    // How servers are found and picked: "naming+balancer", by default "list+p2c". Either half may
    // be left out. See NameResolver and LoadBalancer.
    std::string override_nslb = {};

    // How many connections calls are spread over. Spares are opened only while those are full.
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

    CallDefaults call_defaults = {};
    // By full name, like "shop.Catalog.GetPrice", or "shop.Catalog" for a whole service.
    std::map<std::string, CallDefaults> method_defaults = {};

    // The largest reply, or message of a stream, before and after it is decompressed. 0: what
    // --flare_rpc_client_max_reply_bytes says, by default 64 MiB.
    size_t max_reply_bytes = 0;

    // Asynchronous calls in flight. Further ones fail at once with STATUS_OVERLOADED. 0: no limit.
    size_t max_async_calls = 120'000;

    // On grpc://, a connection that has calls and has been silent for `keepalive_time` is sent a
    // ping, and is closed unless that is answered within `keepalive_timeout`. By default, gRPC's
    // own servers disconnect a client that pings more often than every five minutes.
    std::chrono::milliseconds keepalive_time = std::chrono::minutes(5);
    std::chrono::milliseconds keepalive_timeout = std::chrono::seconds(20);

    // A connection without calls is closed after this long. 0: a time that is shorter than that of
    // the protocol's usual servers.
    std::chrono::milliseconds idle_timeout{0};

    // How the "etcd" naming gets into etcd. If not set, as the --flare_etcd_* flags say.
    std::optional<EtcdOptions> etcd = {};

    // When the naming's list loses over half of its servers, those that still accept connections
    // get calls for this much longer. 0 believes every list at once.
    std::chrono::milliseconds distrust_period = std::chrono::seconds(45);
  };

  RpcChannel();
  ~RpcChannel() override;

  // `uri` is like "flare://10.0.0.1:80,[::1]:80" or "http+pb://unix:/run/echo.sock". The runtime
  // must be running. On failure it logs why, and calls fail with that reason.
  //
  // It waits for the naming's first answer. Finding no server is no failure: calls fail with
  // STATUS_NO_PEER until one is found, unless they wait for one.
  bool Open(std::string_view uri) { return Open(uri, Options()); }
  bool Open(std::string_view uri, const Options& options);

  // Why it is not open; ok if it is.
  const Status& GetOpenStatus() const;

  // For cc_generic_services stubs and dynamic messages. Without `done` it returns when the call has
  // ended. With it, it returns at once and runs `done` on a fiber; `request` and an
  // RpcClientController may go before that, but not `response` or another kind of controller.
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
  friend class internal::InProcess;
  friend class internal::Stub;

  std::shared_ptr<internal::Channel> channel_;
  std::shared_ptr<internal::Channel> http_channel_;  // The same, except in process.
};

}  // namespace flare
