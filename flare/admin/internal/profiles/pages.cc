// /debug/pprof/. A profile is taken, named and written on a thread of its own, while its call waits
// on a fiber. So it holds no worker, and a lock that it needs delays nobody else.
#include <fmt/core.h>
#include <pthread.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cerrno>
#include <chrono>
#include <future>
#include <memory>
#include <mutex>
#include <optional>
#include <set>
#include <span>
#include <stop_token>
#include <string>
#include <string_view>
#include <system_error>
#include <utility>

#include "flare/admin/internal/access.h"
#include "flare/admin/internal/builtin_pages.h"
#include "flare/admin/internal/own_methods.h"
#include "flare/admin/internal/profiles/heap_profile.h"
#include "flare/admin/internal/profiles/report.h"
#include "flare/base/internal/text.h"
#include "flare/fiber/internal/context/call_scope.h"
#include "flare/fiber/internal/diagnosis/time_profiles.h"
#include "flare/fiber/mutex.h"
#include "flare/fiber/this_fiber.h"
#include "flare/rpc/internal/server/http_call.h"
#include "flare/rpc/internal/server/server_core.h"

namespace flare::internal {
namespace {

constexpr int kDefaultSeconds = 10;
constexpr int kMaxSeconds = 120;
constexpr std::chrono::milliseconds kPollPeriod{20};

constexpr char kIndex[] = R"(/debug/pprof/wall      Where each method's calls wait, block or run.
/debug/pprof/profile   What uses the CPU.
/debug/pprof/heap      What allocates memory and does not free it.

?seconds=N             For how long to watch: from 1 to 120. The default is 10.
&format=text           For reading. The default is for `go tool pprof URL`.

/inspect draws them as flame graphs.
)";

using Methods = std::set<const TaskProfile*>;

struct Kind {
  std::string_view name;
  ProfileUnits units;
  Expected<Profile> (*take)(const Methods& methods, const ProfileWindow& window);
  fiber::Mutex under_way = {};  // In the process, whichever server and port were asked.
  std::atomic<SteadyTime> ends_at = {};
};

std::span<Kind> Kinds() {
  static auto& kinds = *new std::array<Kind, 3>{{
      {"wall", {"spent in calls", "samples", "wall", "nanoseconds"}, TakeWallProfile},
      {"profile",
       {"of CPU time", "samples", "cpu", "nanoseconds"},
       [](const Methods&, const ProfileWindow& window) { return TakeCpuProfile(window); }},
      {"heap",
       {"allocated and not freed", "inuse_objects", "inuse_space", "bytes"},
       [](const Methods&, const ProfileWindow& window) { return TakeHeapProfile(window); }},
  }};
  return kinds;
}

struct Format {
  std::string_view name;
  const char* content_type;
  std::string (*write)(const ProfileReport& report);
};

constexpr Format kFormats[] = {{"pprof", "application/octet-stream", ToPprof},
                               {"text", "text/plain; charset=utf-8", ToText},
                               {"json", "application/json", ToJson}};

const Format* FormatOf(const HttpRequest& request) {
  const std::string name = request.TryGetQueryParameter("format").value_or("pprof");
  const Format* found = std::ranges::find(kFormats, name, &Format::name);
  return found == std::end(kFormats) ? nullptr : found;
}

std::optional<Duration> LengthOf(const HttpRequest& request) {
  const auto text = request.TryGetQueryParameter("seconds");
  const int seconds = text ? ParseDecimal<int>(*text).value_or(0) : kDefaultSeconds;
  if (seconds < 1 || seconds > kMaxSeconds) return std::nullopt;
  return std::chrono::seconds(seconds);
}

void Refuse(HttpStatus status, std::string_view cause, HttpResponse* response) {
  SetHttpError(status, cause, response);
  response->headers().Set("X-Go-Pprof", "1");  // Has pprof print the cause.
}

class ProfilePage final : public HttpHandler {
 public:
  ProfilePage(const ServerCore& host, Kind& kind) : host_(host), kind_(kind) {}

  bool Accepts(HttpMethod method) const override { return method == HttpMethod::Get; }

  void HandleRequest(const HttpRequest& request, HttpResponse* response,
                     HttpServerContext* /*context*/) override {
    const Format* format = FormatOf(request);
    const std::optional<Duration> length = LengthOf(request);
    if (!format || !length) {
      return Refuse(HttpStatus::BadRequest,
                    !format
                        ? "format must be pprof, text or json"
                        : fmt::format("seconds must be a whole number from 1 to {}", kMaxSeconds),
                    response);
    }
    const std::unique_lock turn(kind_.under_way, std::try_to_lock);
    if (!turn) {
      const auto left = std::max(kind_.ends_at.load() - ReadSteadyClock(), Duration());
      return Refuse(HttpStatus::Conflict,
                    fmt::format("a profile of this kind is under way, for about {} s more",
                                left / std::chrono::seconds(1) + 1),
                    response);
    }
    kind_.ends_at = TimeAfter(*length);
    Expected<std::string> body = TakeOnThread(*length, *format);
    if (!body) {
      const bool never = body.error().code() == ENOTSUP;
      return Refuse(never ? HttpStatus::NotImplemented : HttpStatus::ServiceUnavailable,
                    body.error().message(), response);
    }
    response->headers().Set("Content-Type", format->content_type);
    response->set_body(std::move(*body));
  }

 private:
  // Ends early if the call is cancelled or the server stops.
  Expected<std::string> TakeOnThread(Duration length, const Format& format) {
    std::stop_source stop;
    std::future<Expected<std::string>> result;
    try {
      result = std::async(std::launch::async, [&] {
        return Take({length, stop.get_token()}, format);
      });
    } catch (const std::system_error& error) {
      return Status(EAGAIN, fmt::format("cannot start a thread for the profile: {}", error.what()));
    }
    const CallScope* call = CallScope::Current();
    while (result.wait_for(Duration()) != std::future_status::ready) {
      this_fiber::SleepFor(kPollPeriod);
      if (host_.stopping() || (call && call->cancelled())) stop.request_stop();
    }
    return result.get();
  }

  Expected<std::string> Take(const ProfileWindow& window, const Format& format) {
    pthread_setname_np(pthread_self(), "flare-profile");
    HideFromHeapProfiles();
    Methods methods;
    for (ServerCore* server : host_.subjects()) {
      for (const Method* method : OwnMethodsOf(*server)) methods.insert(method->profile());
    }
    const Expected<Profile> profile = kind_.take(methods, window);
    if (!profile) return profile.error();
    return format.write(ProfileReport(*profile, kind_.units));
  }

  const ServerCore& host_;
  Kind& kind_;
};

void AnswerIndex(const HttpRequest&, HttpResponse* response, HttpServerContext*) {
  response->headers().Set("Content-Type", "text/plain; charset=utf-8");
  response->set_body(std::string(kIndex));
}

}  // namespace

void AddProfilePages(ServerCore& host) {
  AddPrivatePage(host, "/debug/pprof/", NewHttpGetHandler(AnswerIndex));
  for (Kind& kind : Kinds()) {
    AddPrivatePage(host, fmt::format("/debug/pprof/{}", kind.name),
                   std::make_unique<ProfilePage>(host, kind));
  }
}

}  // namespace flare::internal
