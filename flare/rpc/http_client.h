// An HTTP/1.1 client that takes URLs. docs/reference/http-client.md shows it at work.
#pragma once

#include <chrono>
#include <cstddef>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "flare/base/buffer.h"
#include "flare/base/expected.h"
#include "flare/base/future.h"
#include "flare/http/request.h"
#include "flare/http/response.h"
#include "flare/io/tls.h"
#include "flare/rpc/rpc_client_controller.h"

namespace flare {

class HttpTransfer;

namespace internal {
class HostPool;
class InProcess;
class UrlTransfer;
}  // namespace internal

// Calls any http:// or https:// URL, and keeps connections for later calls. Make one and keep it:
// any number of fibers and threads may use it at once. It must outlive blocking calls. Asynchronous
// ones and transfers go on without it. Like a channel, it may outlive the runtime.
//
// Any response is a success, whatever its status. A controller is optional, and means what it does
// for RpcChannel::CallHttp. A call that a handler makes inherits its deadline and its cancellation.
class HttpClient {
 public:
  struct Options {
    // For a call whose controller sets none. It covers the lookup of names and every redirect. If
    // it is not set: --flare_rpc_client_default_rpc_timeout_ms, by default 2 s.
    std::optional<std::chrono::milliseconds> timeout = {};
    // A transfer has no such timeout. It fails when it has waited this long and nothing has moved.
    // 0: never.
    std::chrono::milliseconds stall_timeout = std::chrono::seconds(60);

    // One more fails the call. With 0, a redirect is a response like any other.
    int max_redirects = 10;

    // The largest body that is held whole. 0: what --flare_rpc_client_max_reply_bytes says, by
    // default 64 MiB.
    size_t max_reply_bytes = 0;

    // For https://. If it is not set, as the --flare_rpc_client_tls_* flags say: by default the
    // server's certificate must have the URL's host, from one of the system's authorities.
    std::optional<TlsClientOptions> tls = {};

    // Like "10.0.0.53:53,[::1]:53". Empty: those of /etc/resolv.conf.
    std::string dns_servers = {};

    // Calls and transfers in flight to one host, each of which has a connection. Further ones fail
    // at once with STATUS_OVERLOADED. 0: no limit.
    size_t max_calls_per_host = 10'000;
    // How many hosts keep their connections and addresses. Beyond that, the least recently used go.
    size_t max_hosts = 256;
    // A connection or a host without calls is dropped after this long. 0: a connection before its
    // server would close it, and a host after a minute.
    std::chrono::milliseconds idle_timeout{0};
  };

  HttpClient();
  explicit HttpClient(Options options);

  // These wait for the whole response. The URL takes the place of `request.uri()`.
  Expected<HttpResponse> Get(std::string_view url, RpcClientController* controller = nullptr) const;
  Expected<HttpResponse> Post(std::string_view url, std::string_view content_type,
                              std::string_view body,
                              RpcClientController* controller = nullptr) const;
  Expected<HttpResponse> Send(std::string_view url, HttpRequest request,
                              RpcClientController* controller = nullptr) const;

  // The same, but they return at once. The controller need not last.
  Future<Expected<HttpResponse>> GetAsync(std::string_view url,
                                          RpcClientController* controller = nullptr) const;
  Future<Expected<HttpResponse>> SendAsync(std::string_view url, HttpRequest request,
                                           RpcClientController* controller = nullptr) const;

  // Sends `request`, follows redirects, and waits for the head of a response whose body is then
  // read in pieces.
  HttpTransfer Download(std::string_view url, HttpRequest request = {},
                        RpcClientController* controller = nullptr) const;

  // Sends the head of `request`, whose body is then written in pieces: as chunks, unless it has a
  // Content-Length. Those cannot be sent twice, so a redirect is a response like any other.
  HttpTransfer Upload(std::string_view url, HttpRequest request,
                      RpcClientController* controller = nullptr) const;

 private:
  friend class internal::InProcess;

  std::shared_ptr<internal::HostPool> hosts_;
};

// A call whose bodies may have any size, as only about a megabyte of them is held at a time. One
// fiber or thread may write while another reads. Destroying it cancels the call, unless that has
// ended, so half of an upload never passes for all of it.
class HttpTransfer {
 public:
  explicit HttpTransfer(std::unique_ptr<internal::UrlTransfer> transfer);
  HttpTransfer(HttpTransfer&&) noexcept;
  HttpTransfer& operator=(HttpTransfer&&) noexcept;
  ~HttpTransfer();

  // For the writer of an upload. Write waits while the server is too far behind. These return false
  // if the call has failed, or if the server has answered early; the reader learns which.
  bool Write(std::string_view bytes) { return Write(CreateBufferSlow(bytes)); }
  bool Write(NoncontiguousBuffer bytes);
  bool EndRequest();

  // For the reader.

  // Waits for the response's status and header fields. Its body is empty.
  Expected<HttpResponse> ReadHead();
  // Waits for the next piece of the body. Returns nothing at its end, and status() then says why.
  std::optional<NoncontiguousBuffer> Read();
  // Why the call has failed, if it has. Ok after the last Read means that the body is complete.
  Status status() const;

  // For one that is both: ends the request, and waits for all of the response that is unread, up to
  // Options::max_reply_bytes.
  Expected<HttpResponse> Finish();

 private:
  std::unique_ptr<internal::UrlTransfer> transfer_;
};

}  // namespace flare
