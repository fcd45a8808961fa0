#include "flare/init/internal/settings.h"

#include <fmt/core.h>
#include <gflags/gflags.h>
#include <glog/logging.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstdint>
#include <functional>
#include <map>
#include <mutex>
#include <set>
#include <string_view>
#include <type_traits>
#include <utility>

#include "flare/base/internal/secret.h"
#include "flare/base/internal/text.h"
#include "flare/base/logging.h"
#include "flare/rpc/internal/server/http_call.h"
#include "flare/rpc/internal/server/method_limits.h"
#include "flare/rpc/internal/server/server_core.h"

namespace flare::internal {
namespace {

using Servers = std::vector<ServerCore*>;

constexpr size_t kMaxQuotedBytes = 200;

struct Setting {
  std::function<std::set<std::string>()> read;  // Servers may differ.
  // A failure says what the value must be, and changes nothing.
  std::function<Status(const std::string& value)> write;
};

Expected<uint64_t> ParseNumber(std::string_view text, uint64_t most) {
  if (const auto number = ParseDecimal<uint64_t>(text); number && *number <= most) return *number;
  return Status(EINVAL, fmt::format("it must be a number from 0 to {}", most));
}

// glog has no function for these. It reads the variable for each line.
Setting GlogLevel(int32_t& level, uint64_t most) {
  return {[&level] { return std::set{std::to_string(std::atomic_ref(level).load())}; },
          [&level, most](const std::string& value) {
            const Expected<uint64_t> number = ParseNumber(value, most);
            if (number) std::atomic_ref(level).store(static_cast<int32_t>(*number));
            return number ? Status() : number.error();
          }};
}

Setting Flag(const std::string& name) {
  const auto info = [name] { return gflags::GetCommandLineFlagInfoOrDie(name.c_str()); };
  return {[info] { return std::set{info().current_value}; },
          [info, name](const std::string& value) {
            const bool set = value.find('\0') == std::string::npos &&
                             !gflags::SetCommandLineOption(name.c_str(), value.c_str()).empty();
            if (set) return Status();
            return Status(EINVAL, fmt::format("it must be of the type {}, and acceptable to the "
                                              "program. Its help says: {}",
                                              info().type, info().description));
          }};
}

std::string ToText(size_t number) { return std::to_string(number); }
std::string ToText(const std::string& text) { return text; }
std::string ToText(Duration time) {
  return std::to_string(std::chrono::ceil<std::chrono::milliseconds>(time).count());
}

Status Parse(const std::string& text, const Servers& /*servers*/, size_t* count) {
  const Expected<uint64_t> number = ParseNumber(text, SIZE_MAX);
  if (number) *count = *number;
  return number ? Status() : number.error();
}

Status Parse(const std::string& text, const Servers& /*servers*/, Duration* time) {
  const Expected<uint64_t> number = ParseNumber(text, UINT32_MAX);
  if (number) *time = std::chrono::milliseconds(*number);
  return number ? Status() : number.error();
}

Status Parse(const std::string& text, const Servers& servers, std::string* method_limits) {
  const Expected<LimitsByMethod> parsed = ParseMethodLimits(text);
  if (!parsed) return parsed.error();
  std::vector<Method*> methods;
  for (ServerCore* server : servers) {
    for (Method* method : server->AllMethods()) methods.push_back(method);
  }
  *method_limits = text;
  return CheckMethodNames(*parsed, methods);
}

template <class T>
Setting Limit(const Servers& servers, T LiveLimits::*field) {
  return {[servers, field] {
            std::set<std::string> values;
            for (ServerCore* server : servers) values.insert(ToText(server->limits().*field));
            return values;
          },
          [servers, field](const std::string& text) {
            T value{};
            if (Status fault = Parse(text, servers, &value); !fault.ok()) return fault;
            for (ServerCore* server : servers) {
              LiveLimits limits = server->limits();
              limits.*field = value;
              server->SetLimits(limits);
            }
            return Status();
          }};
}

std::map<std::string, Setting> AllSettings(const Servers& servers) {
  std::map<std::string, Setting> all = {
      {"minloglevel", GlogLevel(FLAGS_minloglevel, google::GLOG_ERROR)},
      {"v", GlogLevel(FLAGS_v, INT32_MAX)},
      {"flare_server_max_concurrent_requests",
       Limit(servers, &LiveLimits::max_concurrent_requests)},
      {"flare_server_max_concurrent_connections",
       Limit(servers, &LiveLimits::max_concurrent_connections)},
      {"flare_server_max_request_queueing_delay_ms",
       Limit(servers, &LiveLimits::max_request_queueing_delay)},
      {"flare_server_shed_queueing_delay_ms", Limit(servers, &LiveLimits::shed_queueing_delay)},
      {"flare_server_shed_after_ms", Limit(servers, &LiveLimits::shed_after)},
      {"flare_server_method_limits", Limit(servers, &LiveLimits::method_limits)}};
  for (const std::string& name : NamesOfLiveFlags()) all.emplace(name, Flag(name));
  return all;
}

std::string Show(const std::string& name, const std::string& value) {
  return ToPrintable(fmt::format("{}={}", name, NamesSecret(name) ? "***" : MaskSecrets(value)));
}

std::string Show(const std::string& name, const Setting& setting, std::string_view separator) {
  std::string text;
  for (const std::string& value : setting.read()) {
    text.append(text.empty() ? "" : separator).append(Show(name, value));
  }
  return text;
}

// At a level that is shown, whatever the level is.
void LogChange(const std::string& before, const std::string& after, const Endpoint& peer) {
  const bool quiet = std::atomic_ref(FLAGS_minloglevel).load() > google::GLOG_WARNING;
  Log(quiet ? Severity::kError : Severity::kWarning, {__FILE__, __LINE__},
      "{} has set {}; it was {}", peer, after, before);
}

class SettingsPage final : public HttpHandler {
 public:
  explicit SettingsPage(Servers servers) : servers_(std::move(servers)) {}

  bool Accepts(HttpMethod method) const override {
    return method == HttpMethod::Get || method == HttpMethod::Put;
  }

  void HandleRequest(const HttpRequest& request, HttpResponse* response,
                     HttpServerContext* context) override {
    // So that the log has the changes in their order, also those from other admin ports.
    static std::mutex mutex;
    const std::lock_guard lock(mutex);
    response->headers().Set("Content-Type", "text/plain; charset=utf-8");
    if (request.method() == HttpMethod::Put) {
      return Change(request.body(), context->remote_peer, response);
    }
    std::string text;
    for (const auto& [name, setting] : AllSettings(servers_)) {
      text += Show(name, setting, "\n") + '\n';
    }
    response->set_body(text);
  }

 private:
  void Change(std::string_view line, const Endpoint& peer, HttpResponse* response) const {
    if (line.ends_with('\n')) line.remove_suffix(1);
    if (line.find('=') == std::string_view::npos) {
      return SetHttpError(HttpStatus::BadRequest, "the body must be like minloglevel=1", response);
    }
    const std::string name(TakeUntil(&line, '='));
    const std::map<std::string, Setting> all = AllSettings(servers_);
    const auto found = all.find(name);
    if (found == all.end()) {
      return SetHttpError(HttpStatus::NotFound,
                          fmt::format("{} cannot be changed while the program runs. GET /settings "
                                      "lists what can",
                                      ToPrintable(Truncate(name, kMaxQuotedBytes))),
                          response);
    }
    const Setting& setting = found->second;
    const std::string before = Show(name, setting, " and ");
    if (const Status refusal = setting.write(std::string(line)); !refusal.ok()) {
      return SetHttpError(HttpStatus::BadRequest,
                          ToPrintable(fmt::format("{} is unchanged: {}", name, refusal.message())),
                          response);
    }
    const std::string after = Show(name, setting, " and ");
    LogChange(before, after, peer);
    response->set_body(after + '\n');
  }

  const Servers servers_;
};

}  // namespace

std::unique_ptr<HttpHandler> NewSettingsPage(std::vector<ServerCore*> servers) {
  return std::make_unique<SettingsPage>(std::move(servers));
}

}  // namespace flare::internal
