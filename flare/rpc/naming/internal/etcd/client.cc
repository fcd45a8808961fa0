#include "flare/rpc/naming/internal/etcd/client.h"

#include <fmt/core.h>

#include <cerrno>
#include <utility>

#include "flare/base/internal/text.h"
#include "flare/io/internal/tls_context.h"
#include "flare/rpc/internal/call/text_encodings.h"
#include "flare/rpc/internal/call/tracing.h"
#include "flare/rpc/internal/client/channel.h"
#include "flare/rpc/naming/internal/uri.h"
#include "flare/rpc/status_code.h"

namespace flare::internal {
namespace {

constexpr std::chrono::seconds kRequestTimeout{2};  // Enough for an election.
constexpr size_t kMaxLineBytes = size_t{16} << 20;  // A listing of some 80,000 servers.
constexpr size_t kMaxQuotedBytes = 300;

Expected<std::string> PasswordOf(const EtcdOptions& options) {
  auto password =
      options.password_file.empty() ? options.password : ReadTextFile(options.password_file, 1);
  if (!password) return password;
  if (!options.password_file.empty()) password->erase(password->find_last_not_of("\r\n") + 1);
  if (!IsUtf8(*password)) return Status(EINVAL, "etcd's password is not UTF-8");
  return password;
}

Status Check(const EtcdOptions& options) {
  const size_t passwords =
      size_t{!options.password.empty()} + size_t{!options.password_file.empty()};
  if (passwords != size_t{!options.user.empty()}) {
    return Status(EINVAL,
                  "etcd takes a user with one of password and password_file, or none of them");
  }
  if (const auto password = PasswordOf(options); !password) return password.error();
  if (!options.tls) return {};
  const auto tls = TlsContext::ForClient(*options.tls);
  return tls ? Status() : tls.error();
}

// In our own words, as whatever answers a sign-in may repeat the password.
const char* WhySignInFailed(std::string_view answer) {
  if (answer.find("invalid user ID or password") != answer.npos) return "wrong user or password";
  if (answer.find("CommonName") != answer.npos) {
    return "it takes no client certificate that has a common name";
  }
  if (answer.find("no leader") != answer.npos) return "it has no leader";
  if (answer.find("HTTPS") != answer.npos) return "it wants TLS";
  return "it gave no token";
}

// Each address is a member to try.
std::vector<NameResolver::Server> MembersIn(const NameResolver::Answer& answer) {
  std::vector<NameResolver::Server> members;
  for (const NameResolver::Server& server : answer.servers) {
    members.push_back({server.address, server.host});
    for (const Endpoint& address : server.fallbacks) members.push_back({address, server.host});
  }
  return members;
}

}  // namespace

Expected<std::unique_ptr<EtcdClient>> EtcdClient::New(NamingTarget target) {
  if (WithoutPassword(target.text) != target.text) {
    return Status(rpc::STATUS_INVALID_CHANNEL,
                  "etcd's user and password belong in EtcdOptions, or in the --flare_etcd_* flags");
  }
  const std::string_view text = target.text.substr(0, target.text.find_last_not_of('/') + 1);
  const size_t slash = text.find('/');
  if (slash == std::string_view::npos) {
    return Status(rpc::STATUS_INVALID_CHANNEL,
                  fmt::format("\"{}\" is not etcd's addresses and then the service's name, as in "
                              "10.0.0.1:2379,10.0.0.2:2379/services/echo",
                              target.text));
  }
  auto hosts = Host::ParseList(text.substr(0, slash));
  if (!hosts) return hosts.error();
  const EtcdOptions options = target.etcd ? *target.etcd : Defaults().etcd;
  if (Status status = Check(options); !status.ok()) return status;
  return std::make_unique<EtcdClient>(std::move(*hosts), std::string(text.substr(slash)) + '/',
                                      target.dns_servers, options);
}

Expected<etcd::Response> EtcdClient::Call(std::string_view method, const etcd::Request& request) {
  auto response = Subscribe(method, request);
  if (response) EndRequest();
  stream_.reset();
  return response;
}

// The end of the response frees the connection.
void EtcdClient::EndRequest() { (void)ReadLine(TimeAfter(kRequestTimeout)); }

Expected<etcd::Response> EtcdClient::Subscribe(std::string_view method,
                                               const etcd::Request& request) {
  const NameResolver::Answer found = *hosts_.Resolve();
  if (!found.servers.empty()) members_ = MembersIn(found);
  if (members_.empty()) return Status(rpc::STATUS_NO_PEER, found.why_empty);
  for (size_t tried = 1;; ++tried) {
    Choose(members_[turn_ % members_.size()]);
    auto response = AskSignedIn(method, request);
    if (response) return response;
    ++turn_;
    if (tried == members_.size()) return response;
  }
}

void EtcdClient::Choose(const NameResolver::Server& member) {
  if (std::exchange(member_, member) == member) return;
  RpcChannel::Options options;
  options.tls = options_.tls;
  if (options.tls && options.tls->server_name.empty()) {
    options.tls->server_name = member.host.substr(0, member.host.find(':'));
    if (options.tls->server_name.ends_with('.')) options.tls->server_name.pop_back();
  }
  channel_ = std::make_shared<Channel>("http://" + member.address.ToString(), options);
}

// A token expires, and is void after a restart of etcd or a change of its users. Its releases
// report those in different ways, so any refusal is reason to get a new one.
Expected<etcd::Response> EtcdClient::AskSignedIn(std::string_view method,
                                                 const etcd::Request& request) {
  if (token_ || options_.user.empty()) {
    auto response = Ask(method, request);
    if (response || !token_ || !refused()) return response;
  }
  if (Status status = SignIn(); !status.ok()) return status;
  return Ask(method, request);
}

Status EtcdClient::SignIn() {
  token_.reset();
  auto password = PasswordOf(options_);
  if (!password) return password.error();
  etcd::Request request;
  request.set_name(options_.user);
  request.set_password(std::move(*password));
  const auto response = Ask("auth/authenticate", request);
  if (response) {
    token_ = response->token();
    EndRequest();
    return {};
  }
  const std::string& answer = response.error().message();
  if (!stream_ || !stream_->head()) return response.error();  // It quotes no body.
  if (answer.find("authentication is not enabled") != answer.npos) {
    token_ = "";
    return {};
  }
  return Blame(fmt::format("cannot sign in as {}: {}", options_.user, WhySignInFailed(answer)));
}

bool EtcdClient::refused() const {
  return stream_ && stream_->head() && stream_->head()->status() != HttpStatus::OK;
}

Expected<etcd::Response> EtcdClient::Ask(std::string_view method, const etcd::Request& request) {
  stream_.reset();
  std::string json;
  if (Status status = PrintJson(request, &json); !status.ok()) return status;
  HttpRequest post;
  post.set_method(HttpMethod::Post);
  post.set_uri(fmt::format("/v3/{}", method));
  // A member that is cut off from its leader then fails a watch, instead of letting it go quiet.
  post.headers().Append("Grpc-Metadata-Hasleader", "true");
  if (token_ && !token_->empty()) post.headers().Append("Authorization", *token_);
  post.set_body(json);
  const Untraced untraced;
  stream_.emplace(channel_, "etcd", std::move(post), &controller_);
  unread_.clear();
  line_start_ = 0;
  auto response = ReadResponse(TimeAfter(kRequestTimeout));
  if (!response) return response.error();
  if (!*response) return Blame(fmt::format("no answer in {} s", kRequestTimeout.count()));
  return std::move(**response);
}

Expected<std::optional<etcd::Response>> EtcdClient::Next(SteadyTime deadline) {
  auto response = ReadResponse(deadline);
  if (!response) ++turn_;
  return response;
}

Expected<std::optional<etcd::Response>> EtcdClient::ReadResponse(SteadyTime deadline) {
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

Status EtcdClient::Blame(std::string_view why) const {
  return Status(rpc::STATUS_IO_ERROR,
                fmt::format("etcd at {}: {}", member_.address.ToString(), why));
}

void EtcdClient::Cancel() {
  controller_.StartCancel();
  hosts_.Cancel();
}

}  // namespace flare::internal
