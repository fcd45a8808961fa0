#include "flare/rpc/internal/url_client/url_transfer.h"

#include <fmt/core.h>

#include <algorithm>
#include <chrono>
#include <utility>

#include "flare/base/internal/compact.h"

namespace flare::internal {
namespace {

using Arrival = Stream::Arrival;

// A redirect's page is read only to keep its connection, which is not worth more than this.
constexpr size_t kMaxSkippedBytes = size_t{64} * 1024;
constexpr std::chrono::milliseconds kTimeToSkip{100};

}  // namespace

UrlTransfer::UrlTransfer(const HttpClient::Options& options, std::string_view url,
                         HttpRequest request, RpcClientController* controller)
    : stall_timeout_(PatienceOf(options.stall_timeout)),
      max_reply_bytes_(options.max_reply_bytes != 0 ? options.max_reply_bytes
                                                    : Defaults().max_reply_bytes),
      call_(url, std::move(request), controller, Duration::max()) {}

UrlTransfer::~UrlTransfer() {
  if (outcome_) return;
  hop_->CloseReader();
  End(hop_->status());
}

bool UrlTransfer::StartHop(HostPool& hosts, HttpResponseReader::Body body) {
  hop_.reset();
  auto channel = call_.FindChannel(hosts, TimeAfter(stall_timeout_));
  if (channel) {
    hop_.emplace(std::move(*channel), "HTTP", call_.request(), &call_.controller(), body);
  } else {
    End(channel.error());
  }
  return hop_.has_value();
}

void UrlTransfer::StartDownload(HostPool& hosts) {
  while (StartHop(hosts, HttpResponseReader::Body::kWhole)) {
    const auto head = ReadHead();
    if (!head) return;
    const auto goes_on = call_.Follow(*head, hosts.options().max_redirects);
    if (!goes_on) {
      hop_.reset();
      return End(goes_on.error());
    }
    if (!*goes_on) return;
    SkipRedirectsBody();
  }
}

void UrlTransfer::SkipRedirectsBody() {
  const SteadyTime until = TimeAfter(kTimeToSkip);
  NoncontiguousBuffer piece;
  for (size_t skipped = 0; skipped < kMaxSkippedBytes; skipped += piece.ByteSize()) {
    if (hop_->ReadBody(&piece, until) != Arrival::kMessage) return;
  }
}

void UrlTransfer::StartUpload(HostPool& hosts) {
  if (!StartHop(hosts, HttpResponseReader::Body::kInPieces)) return;
  meter_.emplace(call_.request().headers(), rpc::STATUS_SERIALIZE_REQUEST);
  Write(call_.request().noncontiguous_body());
}

bool UrlTransfer::Write(NoncontiguousBuffer bytes) {
  if (!meter_) return false;
  if (Status fault = meter_->Add(bytes.ByteSize()); !fault.ok()) {
    hop_->GiveUp(std::move(fault));
    return false;
  }
  while (!bytes.Empty()) {
    const size_t size = std::min(bytes.ByteSize(), Stream::kPieceBytes);
    if (!hop_->WriteBytes(bytes.Cut(size), stall_timeout_)) return false;
    wrote_at_ = ReadSteadyClock();
  }
  return true;
}

bool UrlTransfer::EndRequest() {
  if (!meter_) return false;
  Status fault = meter_->End();
  meter_.reset();
  if (fault.ok()) return hop_->EndRequest();
  hop_->GiveUp(std::move(fault));
  return false;
}

// Returns whether something has arrived, and otherwise ends the call. A server need not answer
// while it is being written to.
template <class Wait>
bool UrlTransfer::AwaitProgress(Wait wait) {
  SteadyTime since = ReadSteadyClock();
  Arrival arrival = Arrival::kNotYet;
  while ((arrival = wait(TimeAfter(stall_timeout_, since))) == Arrival::kNotYet) {
    if (const SteadyTime wrote_at = wrote_at_; wrote_at > since) {
      since = wrote_at;
      continue;
    }
    hop_->GiveUp(
        Status(rpc::STATUS_TIMEOUT, fmt::format("the server has sent nothing for {} ms "
                                                "(HttpClient::Options::stall_timeout)",
                                                stall_timeout_ / std::chrono::milliseconds(1))));
  }
  if (arrival == Arrival::kEnd) End(hop_->status());
  return arrival == Arrival::kMessage;
}

Expected<HttpResponse> UrlTransfer::ReadHead() {
  if (!outcome_) AwaitProgress([this](SteadyTime until) { return hop_->ReadHead(until); });
  if (hop_ && hop_->head()) return *hop_->head();
  return status();
}

std::optional<NoncontiguousBuffer> UrlTransfer::Read() {
  NoncontiguousBuffer piece;
  if (outcome_ || !AwaitProgress([&](SteadyTime until) { return hop_->ReadBody(&piece, until); })) {
    return std::nullopt;
  }
  return piece;
}

Status UrlTransfer::status() { return outcome_ ? *outcome_ : hop_->status(); }

Expected<HttpResponse> UrlTransfer::Finish() {
  EndRequest();
  auto response = ReadHead();
  if (!response) return response;
  NoncontiguousBuffer body;
  while (auto piece = Read()) {
    AppendCompactly(std::move(*piece), &body);
    if (body.ByteSize() <= max_reply_bytes_) continue;
    hop_->CloseReader();
    End(Status(rpc::STATUS_RESOURCE_EXHAUSTED,
               fmt::format("the response exceeds the limit of {} bytes "
                           "(HttpClient::Options::max_reply_bytes)",
                           max_reply_bytes_)));
  }
  if (Status failure = status(); !failure.ok()) return failure;
  response->set_body(std::move(body));
  return response;
}

void UrlTransfer::End(Status status) { outcome_ = call_.End(std::move(status)); }

}  // namespace flare::internal
