#include "tools/press/input/http_workload.h"

#include <algorithm>
#include <utility>

#include "flare/http/internal/syntax.h"
#include "flare/http/request.h"
#include "flare/http/response.h"
#include "tools/press/input/expectation.h"
#include "tools/press/input/file.h"
#include "tools/press/input/http_requests.h"
#include "tools/press/input/mix.h"
#include "tools/press/units.h"

namespace flare::press {
namespace {

constexpr std::string_view kHeaderSubject = "header.";

struct Plan {
  explicit Plan(uint32_t seed) : mix(seed) {}

  std::vector<HttpEntry> entries;
  Mix mix;
  std::vector<Header> headers;                   // For each request that has none of that name.
  std::vector<std::vector<Expectation>> checks;  // For each method.
  bool varies = false;  // If not, calls need no Draw, and write to nothing that is shared.
};

std::optional<Fault> Judge(const HttpResponse& response, const std::vector<Expectation>& checks) {
  constexpr size_t kQuotedBytes = 200;
  const int status = static_cast<int>(response.status());
  const bool is_error = response.status() >= HttpStatus::BadRequest;
  bool excused = false;
  for (const Expectation& check : checks) {
    if (check.subject != "status") continue;
    std::optional<Fault> fault = check.Check(std::to_string(status));
    if (fault && !is_error) return fault;
    excused = !fault;
    if (fault) break;
  }
  if (is_error) {
    if (excused) return std::nullopt;
    return Fault{fmt::format("HTTP {}", status),
                 std::string(Trim(FlattenSlow(response.noncontiguous_body(), kQuotedBytes)))};
  }
  for (const Expectation& check : checks) {
    if (check.subject == "status") continue;
    const auto header = [&] {
      return response.headers().TryGet(check.subject.substr(kHeaderSubject.size())).value_or("");
    };
    auto fault =
        check.subject == "reply" ? check.Check(Trim(response.body())) : check.Check(header());
    if (fault) return fault;
  }
  return std::nullopt;
}

Status CheckSubject(const Expectation& check) {
  if (check.subject == "reply" || check.subject.starts_with(kHeaderSubject)) return {};
  if (check.subject != "status") {
    return Refusal("--expect={}: an HTTP check is on status, reply or header.NAME", check.text);
  }
  const auto is_status = [](const std::string& value) {
    return value.size() == 3 && ParseInteger(value) >= 100;
  };
  if (std::ranges::all_of(check.values, is_status)) return {};
  return Refusal("--expect={}: an HTTP status is a number, as in status=200|404", check.text);
}

class HttpCaller final : public Caller {
 public:
  HttpCaller(RpcChannel& channel, const Settings& settings, const Plan& plan)
      : Caller(settings), channel_(channel), plan_(plan), dice_(plan.mix.NewDice()) {
    if (settings.has_body_size()) filler_ = Filler(settings.body_size());
  }

  size_t Choose() override { return plan_.mix.MethodOf(chosen_ = plan_.mix.Pick(dice_)); }

  std::optional<Fault> Call(MessageLog& /*log*/) override {
    const size_t method = plan_.mix.MethodOf(chosen_);
    if (plan_.varies || loaded_ != plan_.entries[chosen_].requests.data()) Fill(method);
    const auto response = channel_.CallHttp(request_, &controller_);
    std::optional<Fault> fault =
        response ? Judge(*response, plan_.checks[method]) : FaultOf(response.error());
    if (fault && plan_.mix.methods().size() > 1)
      fault->cause += " in " + plan_.mix.methods()[method];
    return fault;
  }

 private:
  // Writes only what differs from the request before.
  void Fill(size_t method) {
    const std::vector<HttpPattern>& requests = plan_.entries[chosen_].requests;
    Draw draw = plan_.varies ? plan_.mix.NextDraw(method) : Draw();
    const HttpPattern& pattern = requests[requests.size() == 1 ? 0 : draw.Below(requests.size())];
    const bool is_new = std::exchange(loaded_, &pattern) != &pattern;
    const auto render = [&](const Pattern& part) -> const std::string& {
      part.Render(draw, scratch_);
      return scratch_;
    };
    if (is_new) {
      request_.set_method(pattern.method);
      ListHeaders(pattern);
    }
    if (is_new || pattern.target.varies()) request_.set_uri(render(pattern.target));
    if (is_new || headers_vary_) {
      request_.headers().clear();
      for (const Header* one : headers_) request_.headers().Append(one->name, render(one->value));
    }
    // A copy of the bytes: shared ones would have every caller write to one reference count.
    if (pattern.body.varies()) {
      request_.set_body(render(pattern.body));
    } else if (is_new) {
      request_.set_body(filler_ ? *filler_ : pattern.body.end);
    }
  }

  void ListHeaders(const HttpPattern& pattern) {
    headers_.clear();
    for (const Header& own : pattern.headers) headers_.push_back(&own);
    for (const Header& common : plan_.headers) {
      const auto replaces = [&](const Header& own) {
        return internal::EqualsIgnoringCase(own.name, common.name);
      };
      if (std::ranges::none_of(pattern.headers, replaces)) headers_.push_back(&common);
    }
    headers_vary_ = std::ranges::any_of(headers_, &Pattern::varies, &Header::value);
  }

  RpcChannel& channel_;
  const Plan& plan_;
  Draw dice_;
  size_t chosen_ = 0;
  std::optional<std::string> filler_;

  const HttpPattern* loaded_ = nullptr;  // What `request_` was made from.
  std::vector<const Header*> headers_;
  bool headers_vary_ = false;
  HttpRequest request_;
  std::string scratch_;
};

class HttpWorkload final : public Workload {
 public:
  explicit HttpWorkload(uint32_t seed) : plan_(seed) {}

  Status Load(const HttpCalls& calls, const CallExtras& extras) {
    Status status = calls.request_files.empty() ? AddSole(calls) : AddFiles(calls);
    if (!status.ok()) return status;
    for (const std::string& line : extras.headers) {
      auto header = Header::Parse(line);
      if (!header) return Refusal("--header: {}", header.error().message());
      plan_.varies |= header->value.varies();
      plan_.headers.push_back(std::move(*header));
    }
    for (const HttpEntry& entry : plan_.entries) {
      plan_.mix.Add(entry.name, entry.weight);
      plan_.varies |= entry.requests.size() > 1 || entry.requests[0].varies();
    }
    auto checks = AssignExpectations(extras.expectations, plan_.mix.methods());
    if (!checks) return checks.error();
    plan_.checks = std::move(*checks);
    for (const std::vector<Expectation>& of_method : plan_.checks) {
      for (const Expectation& check : of_method) {
        if (Status refusal = CheckSubject(check); !refusal.ok()) return refusal;
      }
    }
    return {};
  }

  std::string Describe() const override { return description_; }
  std::vector<std::string> Methods() const override { return plan_.mix.methods(); }
  bool UsesSeed() const override { return plan_.varies || plan_.entries.size() > 1; }

  std::unique_ptr<Caller> NewCaller(RpcChannel& channel, const Settings& settings) const override {
    return std::make_unique<HttpCaller>(channel, settings, plan_);
  }

 private:
  Status AddSole(const HttpCalls& calls) {
    auto request = HttpPattern::Parse(calls.method, SplitUrl(calls.url).path);
    if (!request) return request.error();
    auto body = Pattern::Parse(calls.body);
    if (!body) return Refusal("the body: {}", body.error().message());
    request->body = std::move(*body);
    description_ = ToStringView(request->method);
    plan_.entries.push_back({request->name, 1, {std::move(*request)}});
    return {};
  }

  Status AddFiles(const HttpCalls& calls) {
    HttpBase base = SplitUrl(calls.url);
    if (base.path.find('?') != base.path.npos) {
      return Refusal("with --request_file, the URL has no query: the file's paths follow it");
    }
    if (base.path.ends_with('/')) base.path.pop_back();
    size_t requests = 0;
    for (const std::string& path : calls.request_files) {
      const auto text = ReadTextFile(path);
      if (!text) return text.error();
      auto entries = ParseHttpRequests(*text, path, base);
      if (!entries) return entries.error();
      for (HttpEntry& entry : *entries) {
        requests += entry.requests.size();
        plan_.entries.push_back(std::move(entry));
      }
    }
    description_ = fmt::format("{} HTTP request{}", requests, requests == 1 ? "" : "s");
    return {};
  }

  Plan plan_;
  std::string description_;
};

}  // namespace

Expected<std::unique_ptr<Workload>> NewHttpWorkload(const HttpCalls& calls,
                                                    const CallExtras& extras) {
  auto workload = std::make_unique<HttpWorkload>(extras.seed);
  if (Status status = workload->Load(calls, extras); !status.ok()) return status;
  return workload;
}

}  // namespace flare::press
