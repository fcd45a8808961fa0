#pragma once

#include <atomic>
#include <optional>
#include <string_view>

#include "flare/http/internal/body_meter.h"
#include "flare/rpc/internal/client/plain_http.h"
#include "flare/rpc/internal/url_client/url_call.h"

namespace flare::internal {

// What an HttpTransfer is made of, which has the contract: a UrlCall whose hops are streams.
class UrlTransfer {
 public:
  UrlTransfer(const HttpClient::Options& options, std::string_view url, HttpRequest request,
              RpcClientController* controller);
  ~UrlTransfer();

  // One of these comes first.
  void StartDownload(HostPool& hosts);
  void StartUpload(HostPool& hosts);

  bool Write(NoncontiguousBuffer bytes);
  bool EndRequest();

  Expected<HttpResponse> ReadHead();
  std::optional<NoncontiguousBuffer> Read();
  Status status();
  Expected<HttpResponse> Finish();

 private:
  bool StartHop(HostPool& hosts, HttpResponseReader::Body body);
  void SkipRedirectsBody();
  template <class Wait>
  bool AwaitProgress(Wait wait);
  void End(Status status);

  const Duration stall_timeout_;
  const size_t max_reply_bytes_;
  UrlCall call_;
  std::optional<HttpResponseReader> hop_;  // Empty if the call has ended without one.
  std::atomic<SteadyTime> wrote_at_{SteadyTime()};

  std::optional<BodyMeter> meter_;  // The writer's, while an upload is open.
  std::optional<Status> outcome_;   // The reader's.
};

}  // namespace flare::internal
