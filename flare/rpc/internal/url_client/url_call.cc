#include "flare/rpc/internal/url_client/url_call.h"

#include <fmt/core.h>

#include <algorithm>
#include <string>
#include <utility>

#include "flare/fiber/internal/sched/lifetime.h"
#include "flare/http/internal/redirect.h"
#include "flare/rpc/internal/call/call_metrics.h"

namespace flare::internal {

UrlCall::UrlCall(std::string_view url, HttpRequest request, RpcClientController* controller,
                 Duration usual_timeout)
    : url_(Url::Parse(url)), request_(std::move(request)) {
  // Some services, and many firewalls, refuse a request that has none.
  if (!request_.headers().contains("User-Agent")) request_.headers().Append("User-Agent", "flare");
  RpcClientController defaults;
  stand_in_ = StandIn::For(controller ? controller : &defaults);
  RpcClientController::Settings& settings = stand_in_->controller().settings_;
  deadline_ =
      settings.deadline.value_or(TimeAfter(settings.timeout.value_or(usual_timeout), started_));
  settings.deadline = deadline_;
}

Expected<HttpResponse> UrlCall::Run(HostPool& hosts) {
  auto response = MakeHops(hosts);
  End(response ? Status() : response.error());
  return response;
}

Expected<HttpResponse> UrlCall::MakeHops(HostPool& hosts) {
  while (true) {
    const auto channel = FindChannel(hosts, kNever);
    if (!channel) return channel.error();
    auto response = (*channel)->CallHttp(request_, controller());
    if (!response) return response;
    const auto goes_on = Follow(*response, hosts.options().max_redirects);
    if (!goes_on) return goes_on.error();
    if (!*goes_on) return response;
  }
}

Expected<std::shared_ptr<Channel>> UrlCall::FindChannel(HostPool& hosts, SteadyTime until) {
  if (!url_) {
    return Status(rpc::STATUS_INVALID_ARGUMENT, "cannot call the URL: " + url_.error().message());
  }
  const RuntimeHold hold;
  if (hold.refusal()) return Channel::Refuse(hold.refusal(), controller());
  place_.reset();
  request_.set_uri(url_->target);
  if (hosts.has_sole_uri() && !request_.headers().contains("Host")) {
    request_.headers().Append("Host", url_->Authority());
  }
  const std::shared_ptr<HostPool::Host> host = hosts.Find(url_->Origin());
  if (!host->opened.cancelled()) {
    if (Status failure = AwaitOpening(*host, until); !failure.ok()) return Counted(failure);
  }
  std::shared_ptr<Channel> channel(host, host->channel.get());
  if (place_.emplace(channel)) return channel;
  return Counted(Status(rpc::STATUS_OVERLOADED,
                        fmt::format("the call was not sent: {} has {} calls in flight "
                                    "(HttpClient::Options::max_calls_per_host)",
                                    url_->Origin(), hosts.options().max_calls_per_host)));
}

Status UrlCall::Counted(Status failure) const {
  CallMetrics::Of(CallMetrics::Side::kClient, "HTTP")
      .Record(failure.code(), ReadSteadyClock() - started_);
  return failure;
}

Status UrlCall::AwaitOpening(HostPool::Host& host, SteadyTime until) {
  CallScope* const parent = controller().settings_.detached ? nullptr : CallScope::Current();
  CancelSignal over;
  const auto end_wait = [&] { over.Cancel(); };
  const CancelSignal::Watch opened(&host.opened, end_wait);
  const CancelSignal::Watch own(&controller().cancellation_, end_wait);
  const CancelSignal::Watch inherited(parent, end_wait);
  const bool in_time =
      over.WaitUntil(std::min({until, deadline_, parent ? parent->deadline() : kNever}));
  if (host.opened.cancelled()) return {};
  return Status(in_time ? rpc::STATUS_CANCELLED : rpc::STATUS_TIMEOUT,
                fmt::format("the call {} while {} was being looked up",
                            in_time ? "was cancelled" : "timed out", url_->host));
}

Expected<bool> UrlCall::Follow(const HttpResponse& response, int max_redirects) {
  if (max_redirects <= 0 || !IsRedirect(response)) return false;
  if (redirects_++ == max_redirects) {
    return Status(rpc::STATUS_RESOURCE_EXHAUSTED,
                  fmt::format("{} redirects once more after {} redirects "
                              "(HttpClient::Options::max_redirects)",
                              url_->Origin(), max_redirects));
  }
  const Status fault = FollowRedirect(response, &*url_, &request_);
  if (fault.ok()) return true;
  return Status(rpc::STATUS_MALFORMED_DATA, fmt::format("cannot follow a redirect from {}: {}",
                                                        url_->Origin(), fault.message()));
}

Status UrlCall::End(Status status) {
  place_.reset();
  RpcClientController::Outcome& outcome = controller().outcome_;
  outcome.status = status;
  outcome.sent = started_;
  outcome.received = ReadSteadyClock();
  stand_in_->Deliver();
  return status;
}

}  // namespace flare::internal
