#include "flare/rpc/naming/internal/etcd/client.h"

#include <fmt/core.h>

#include <cerrno>
#include <utility>

#include "flare/rpc/internal/call/text_encodings.h"
#include "flare/rpc/status_code.h"

namespace flare::internal {
namespace {

constexpr std::chrono::seconds kRequestTimeout{2};  // Enough for an election.
constexpr size_t kMaxLineBytes = size_t{16} << 20;  // A listing of some 80,000 servers.
constexpr size_t kMaxQuotedBytes = 300;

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
  if (response) (void)ReadLine(TimeAfter(kRequestTimeout));  // Its end frees the connection.
  stream_.reset();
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
  if (std::exchange(member_, member) != member) {
    channel_ = std::make_shared<Channel>("http://" + member.ToString(), RpcChannel::Options());
  }
  stream_.emplace(channel_, "etcd", request, &controller_);
  unread_.clear();
  line_start_ = 0;
  auto response = Next(TimeAfter(kRequestTimeout));
  if (!response) return response.error();
  if (!*response) return Blame(fmt::format("no answer in {} s", kRequestTimeout.count()));
  return std::move(**response);
}

Expected<std::optional<etcd::Response>> EtcdClient::Next(SteadyTime deadline) {
  auto line = ReadLine(deadline);
  while (line && *line == "") line = ReadLine(deadline);
  if (const HttpResponse* head = stream_->head(); head && head->status() != HttpStatus::OK) {
    return Blame(fmt::format("it answered {}: {}", static_cast<int>(head->status()),
                             line ? line->value_or("").substr(0, kMaxQuotedBytes) : ""));
  }
  if (!line) return Blame(line.error().message());
  if (!*line) return std::nullopt;

  etcd::Response response;
  if (const Status status = ParseJsonIgnoringUnknown(**line, &response); !status.ok()) {
    return Blame("its answer is malformed: " + status.message());
  }
  if (response.has_error()) return Blame(response.error().message());
  if (response.has_result()) return std::move(*response.mutable_result());
  if (!response.has_header()) return Blame("its answer is not etcd's");
  return response;
}

// Nothing if `deadline` comes first. The end of the body ends a line too, and then is a failure.
Expected<std::optional<std::string>> EtcdClient::ReadLine(SteadyTime deadline) {
  size_t end = unread_.find('\n', line_start_);
  while (end == std::string::npos) {
    unread_.erase(0, std::exchange(line_start_, 0));  // Not for each line, which is quadratic.
    const size_t searched = unread_.size();
    if (searched > kMaxLineBytes) {
      return Status(EMSGSIZE, fmt::format("it sent a line of over {} MiB", kMaxLineBytes >> 20));
    }
    NoncontiguousBuffer piece;
    const Stream::Arrival arrival = stream_->ReadBody(&piece, deadline);
    if (arrival == Stream::Arrival::kNotYet) return std::nullopt;
    const bool ended = arrival == Stream::Arrival::kEnd;
    if (ended && !stream_->status().ok()) return stream_->status();
    if (ended && unread_.empty()) return Status(EPIPE, "it ended its response");
    unread_ += ended ? "\n" : FlattenSlow(piece);
    end = unread_.find('\n', searched);
  }
  const size_t start = std::exchange(line_start_, end + 1);
  return unread_.substr(start, end - start);
}

Status EtcdClient::Blame(std::string_view why) {
  ++turn_;
  return Status(rpc::STATUS_IO_ERROR, fmt::format("etcd at {}: {}", member_.ToString(), why));
}

void EtcdClient::Cancel() {
  controller_.StartCancel();
  members_.Cancel();
}

}  // namespace flare::internal
