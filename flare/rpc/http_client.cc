#include "flare/rpc/http_client.h"

#include <utility>

#include "flare/fiber/async.h"
#include "flare/fiber/internal/sched/lifetime.h"
#include "flare/rpc/internal/url_client/url_transfer.h"

namespace flare {
namespace {

internal::Duration UsualTimeout(const HttpClient::Options& options) {
  const auto timeout = options.timeout.value_or(internal::Defaults().timeout);
  return internal::TimeAfter(timeout, SteadyTime()).time_since_epoch();
}

}  // namespace

HttpClient::HttpClient() : HttpClient(Options()) {}

HttpClient::HttpClient(Options options)
    : hosts_(std::make_shared<internal::HostPool>(std::move(options))) {}

Expected<HttpResponse> HttpClient::Get(std::string_view url,
                                       RpcClientController* controller) const {
  return Send(url, {}, controller);
}

Expected<HttpResponse> HttpClient::Post(std::string_view url, std::string_view content_type,
                                        std::string_view body,
                                        RpcClientController* controller) const {
  HttpRequest request;
  request.set_method(HttpMethod::Post);
  request.headers().Set("Content-Type", content_type);
  request.set_body(body);
  return Send(url, std::move(request), controller);
}

Expected<HttpResponse> HttpClient::Send(std::string_view url, HttpRequest request,
                                        RpcClientController* controller) const {
  return internal::UrlCall(url, std::move(request), controller, UsualTimeout(hosts_->options()))
      .Run(*hosts_);
}

Future<Expected<HttpResponse>> HttpClient::GetAsync(std::string_view url,
                                                    RpcClientController* controller) const {
  return SendAsync(url, {}, controller);
}

Future<Expected<HttpResponse>> HttpClient::SendAsync(std::string_view url, HttpRequest request,
                                                     RpcClientController* controller) const {
  internal::UrlCall call(url, std::move(request), controller, UsualTimeout(hosts_->options()));
  const internal::RuntimeHold hold;
  if (hold.refusal()) return MakeReadyFuture(call.Run(*hosts_));  // It fails at once.
  return fiber::Async([call = std::move(call), hosts = hosts_->Share()]() mutable {
    return call.Run(*std::exchange(hosts, nullptr));
  });
}

HttpTransfer HttpClient::Download(std::string_view url, HttpRequest request,
                                  RpcClientController* controller) const {
  auto transfer = std::make_unique<internal::UrlTransfer>(hosts_->options(), url,
                                                          std::move(request), controller);
  transfer->StartDownload(*hosts_);
  return HttpTransfer(std::move(transfer));
}

HttpTransfer HttpClient::Upload(std::string_view url, HttpRequest request,
                                RpcClientController* controller) const {
  auto transfer = std::make_unique<internal::UrlTransfer>(hosts_->options(), url,
                                                          std::move(request), controller);
  transfer->StartUpload(*hosts_);
  return HttpTransfer(std::move(transfer));
}

HttpTransfer::HttpTransfer(std::unique_ptr<internal::UrlTransfer> transfer)
    : transfer_(std::move(transfer)) {}
HttpTransfer::HttpTransfer(HttpTransfer&&) noexcept = default;
HttpTransfer& HttpTransfer::operator=(HttpTransfer&&) noexcept = default;
HttpTransfer::~HttpTransfer() = default;

bool HttpTransfer::Write(NoncontiguousBuffer bytes) { return transfer_->Write(std::move(bytes)); }
bool HttpTransfer::EndRequest() { return transfer_->EndRequest(); }
Expected<HttpResponse> HttpTransfer::ReadHead() { return transfer_->ReadHead(); }
std::optional<NoncontiguousBuffer> HttpTransfer::Read() { return transfer_->Read(); }
Status HttpTransfer::status() const { return transfer_->status(); }
Expected<HttpResponse> HttpTransfer::Finish() { return transfer_->Finish(); }

}  // namespace flare
