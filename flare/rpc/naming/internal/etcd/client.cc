#include "flare/rpc/naming/internal/etcd/client.h"

#include <fmt/core.h>

#include "flare/rpc/internal/call/text_encodings.h"
#include "flare/rpc/status_code.h"

namespace flare::internal {
namespace {

constexpr std::chrono::seconds kRequestTimeout{2};  // Enough for an election.

Status Cancelled() { return Status(rpc::STATUS_IO_ERROR, "cancelled"); }

}  // namespace

Expected<std::unique_ptr<EtcdClient>> EtcdClient::New(NamingTarget target) {
  const std::string_view text = target.text.substr(0, target.text.find_last_not_of('/') + 1);
  const size_t slash = text.find('/');
  if (slash == std::string_view::npos) {
    return Status(rpc::STATUS_INVALID_CHANNEL,
                  fmt::format("\"{}\" is not etcd's addresses and then the service's name, as in "
                              "10.0.0.1:2379,10.0.0.2:2379/services/echo",
                              target.text));
  }
  auto members = Host::ParseList(text.substr(0, slash));
  if (!members) return members.error();
  return std::make_unique<EtcdClient>(std::move(*members), std::string(text.substr(slash)) + '/',
                                      target.dns_servers);
}

Expected<etcd::Response> EtcdClient::Call(std::string_view method, const etcd::Request& request) {
  auto response = Subscribe(method, request);
  HangUp();
  return response;
}

Expected<etcd::Response> EtcdClient::Subscribe(std::string_view method,
                                               const etcd::Request& request) {
  std::string json;
  if (Status status = PrintJson(request, &json); !status.ok()) return status;
  HttpRequest post;
  post.set_method(HttpMethod::Post);
  post.set_uri(fmt::format("/v3/{}", method));
  // A member that is cut off from its leader then fails a watch, instead of letting it go quiet.
  post.headers().Append("Grpc-Metadata-Hasleader", "true");
  post.set_body(json);

  const auto members = members_.Resolve();
  if (!members) return members.error();
  const size_t count = members->servers.size();
  for (size_t tried = 1;; ++tried) {
    auto response = Ask(members->servers[turn_ % count].address, post);
    if (response || tried == count) return response;
  }
}

Expected<etcd::Response> EtcdClient::Ask(const Endpoint& member, const HttpRequest& request) {
  HangUp();
  auto stream = LineStream::Open(member, request);
  if (!stream) return Blame(member, stream.error().message());
  lock_.lock();
  stream_ = std::move(*stream);
  const bool cancelled = cancelled_;
  lock_.unlock();
  if (cancelled) return Cancelled();

  auto response = Next(TimeAfter(kRequestTimeout));
  if (!response) return response.error();
  if (!*response) return Blame(member, fmt::format("no answer in {} s", kRequestTimeout.count()));
  return std::move(**response);
}

Expected<std::optional<etcd::Response>> EtcdClient::Next(SteadyTime deadline) {
  auto line = stream_->ReadLine(deadline);
  while (line && *line == "") line = stream_->ReadLine(deadline);
  if (!line) return Blame(stream_->peer(), line.error().message());
  if (!*line) return std::nullopt;

  etcd::Response response;
  if (const Status status = ParseJsonIgnoringUnknown(**line, &response); !status.ok()) {
    return Blame(stream_->peer(), "its answer is malformed: " + status.message());
  }
  if (response.has_error()) return Blame(stream_->peer(), response.error().message());
  if (response.has_result()) return std::move(*response.mutable_result());
  if (!response.has_header()) return Blame(stream_->peer(), "its answer is not etcd's");
  return response;
}

Status EtcdClient::Blame(const Endpoint& member, std::string_view why) {
  ++turn_;
  return Status(rpc::STATUS_IO_ERROR, fmt::format("etcd at {}: {}", member.ToString(), why));
}

void EtcdClient::HangUp() {
  lock_.lock();
  const RefPtr<LineStream> stream = stream_;
  lock_.unlock();
  if (stream) stream->Close(Cancelled());
}

void EtcdClient::Cancel() {
  lock_.lock();
  cancelled_ = true;
  lock_.unlock();
  members_.Cancel();
  HangUp();
}

}  // namespace flare::internal
