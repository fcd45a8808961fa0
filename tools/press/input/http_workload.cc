#include "tools/press/input/http_workload.h"

#include <algorithm>
#include <cctype>
#include <utility>

#include "flare/http/request.h"
#include "flare/http/response.h"
#include "tools/press/text.h"

namespace flare::press {
namespace {

class HttpCaller final : public Caller {
 public:
  HttpCaller(RpcChannel& channel, const Settings& settings, const HttpRequest& request)
      : Caller(settings), channel_(channel), request_(request) {
    // A copy of the bytes: shared ones would have every caller write to one reference count.
    request_.set_body(settings.has_body_size() ? Filler(settings.body_size()) : request.body());
  }

  std::optional<Fault> Call() override {
    constexpr size_t kQuotedBytes = 200;
    const auto response = channel_.CallHttp(request_, &controller_);
    if (!response) return ControllerFault();
    if (response->status() < HttpStatus::BadRequest) return std::nullopt;
    return Fault{fmt::format("HTTP {}", static_cast<int>(response->status())),
                 std::string(Trim(FlattenSlow(response->noncontiguous_body(), kQuotedBytes)))};
  }

 private:
  RpcChannel& channel_;
  HttpRequest request_;
};

class HttpWorkload final : public Workload {
 public:
  explicit HttpWorkload(HttpRequest request) : request_(std::move(request)) {}

  // Without the headers, which may hold credentials.
  std::string Describe() const override { return std::string(ToStringView(request_.method())); }

  std::unique_ptr<Caller> NewCaller(RpcChannel& channel, const Settings& settings) const override {
    return std::make_unique<HttpCaller>(channel, settings, request_);
  }

 private:
  const HttpRequest request_;
};

}  // namespace

Expected<std::unique_ptr<Workload>> NewHttpWorkload(const HttpCall& call) {
  std::string name = call.method;
  std::ranges::transform(name, name.begin(), [](unsigned char c) { return std::toupper(c); });
  const std::optional<HttpMethod> method = HttpMethodFromString(name);
  if (!method) {
    return Refusal(
        "--http_method: there is no \"{}\"; {}", call.method,
        NearestNames(name, {"GET", "HEAD", "POST", "PUT", "DELETE", "OPTIONS", "PATCH"}));
  }
  HttpRequest request;
  request.set_method(*method);
  request.set_uri(call.target);
  request.set_body(call.body);
  for (const std::string_view header : call.headers) {
    const size_t colon = header.find(':');
    if (colon == header.npos || Trim(header.substr(0, colon)).empty()) {
      return Refusal("--header takes 'Name: value', not \"{}\"", header);
    }
    request.headers().Append(Trim(header.substr(0, colon)), Trim(header.substr(colon + 1)));
  }
  return std::make_unique<HttpWorkload>(std::move(request));
}

}  // namespace flare::press
