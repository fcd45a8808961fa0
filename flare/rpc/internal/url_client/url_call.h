#pragma once

#include <memory>
#include <optional>
#include <string_view>

#include "flare/http/internal/url.h"
#include "flare/rpc/internal/client/stand_in.h"
#include "flare/rpc/internal/url_client/host_pool.h"

namespace flare::internal {

// A call of a URL. It is a series of *hops*, each a call on its host's channel, with a redirect
// between each two. They share one deadline, and a stand-in for the caller's controller.
class UrlCall {
 public:
  // `controller` may be null. `usual_timeout` holds if that sets none.
  UrlCall(std::string_view url, HttpRequest request, RpcClientController* controller,
          Duration usual_timeout);

  // All of a call whose bodies are whole.
  Expected<HttpResponse> Run(HostPool& hosts);

  // For a transfer, which makes its own hops.

  // The channel of the next hop. It waits for a new host to be opened, but not beyond `until`.
  Expected<std::shared_ptr<Channel>> FindChannel(HostPool& hosts, SteadyTime until);
  const HttpRequest& request() const { return request_; }
  RpcClientController& controller() const { return stand_in_->controller(); }
  // Prepares the next hop, and returns false if `response` is the last.
  Expected<bool> Follow(const HttpResponse& response, int max_redirects);
  // Once: gives the caller's controller its outcome. Returns `status`.
  Status End(Status status);

 private:
  Expected<HttpResponse> MakeHops(HostPool& hosts);
  Status AwaitOpening(HostPool::Host& host, SteadyTime until);
  // For a failure that no channel has seen.
  Status Counted(Status failure) const;

  const SteadyTime started_ = ReadSteadyClock();
  Expected<Url> url_;
  HttpRequest request_;
  RefPtr<StandIn> stand_in_;
  std::optional<Channel::Hold> place_;  // The hop's, under its host's limit.
  SteadyTime deadline_;
  int redirects_ = 0;
};

}  // namespace flare::internal
