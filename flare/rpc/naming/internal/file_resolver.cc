// A file of hosts, one to a line. It is read anew by its path every time, which sees a rename, a
// swapped symbolic link and a change on another NFS client alike; inotify misses some of those.
#include <fmt/core.h>

#include <algorithm>
#include <filesystem>
#include <optional>
#include <string>

#include "flare/base/internal/text.h"
#include "flare/fiber/this_fiber.h"
#include "flare/rpc/naming/internal/host_list.h"
#include "flare/rpc/naming/internal/resolvers.h"
#include "flare/rpc/status_code.h"

namespace flare::internal {
namespace {

constexpr std::chrono::milliseconds kInterval{1000};
// A file that is rewritten in place counts once it has stayed the same for this long.
constexpr std::chrono::milliseconds kSettleTime{50};
constexpr size_t kMaxMib = 4;  // Some 200,000 servers.

Status Bad(std::string why) { return Status(rpc::STATUS_NO_PEER, std::move(why)); }

Expected<std::string> Read(const std::string& path) {
  // A pipe could block for ever, and cannot be read anew.
  if (std::error_code ignored; std::filesystem::is_other(path, ignored)) {
    return Bad(fmt::format("cannot read {}: it is not a regular file", path));
  }
  auto text = ReadTextFile(path, kMaxMib);
  if (!text) return Bad(text.error().message());
  return text;
}

Expected<std::vector<Host>> ParseFile(const std::string& path, std::string_view text) {
  std::vector<Host> hosts;
  int number = 0;
  for (std::string_view line : Split(text, '\n')) {
    ++number;
    line = Trim(TakeUntil(&line, '#'));
    if (line.empty()) continue;
    auto host = Host::Parse(line);
    if (!host) return Bad(fmt::format("{}:{}: {}", path, number, host.error().message()));
    hosts.push_back(std::move(*host));
  }
  return hosts;
}

class FileResolver final : public NameResolver {
 public:
  explicit FileResolver(NamingTarget target) : path_(target.text), hosts_({}, target.dns_servers) {}

  Expected<Answer> Resolve() override {
    if (Status status = Reload(); !status.ok()) return status;
    auto answer = hosts_.Resolve();
    if (answer) answer->lifetime = std::min(answer->lifetime, kInterval);
    return answer;
  }

  void Cancel() override { hosts_.Cancel(); }

 private:
  Status Reload() {
    auto text = Read(path_);
    if (!text) return text.error();
    if (*text == loaded_) return {};
    if (loaded_) {
      this_fiber::SleepFor(kSettleTime);
      if (const auto again = Read(path_); !again || *again != *text) return {};
    }
    auto hosts = ParseFile(path_, *text);
    if (!hosts) return hosts.error();
    hosts_.Replace(std::move(*hosts));
    loaded_ = std::move(*text);
    return {};
  }

  const std::string path_;
  HostList hosts_;
  std::optional<std::string> loaded_;
};

}  // namespace

Expected<std::unique_ptr<NameResolver>> NewFileResolver(NamingTarget target) {
  if (target.text.empty()) {
    return Status(rpc::STATUS_INVALID_CHANNEL, "it lacks a path, as in flare:///etc/echo.servers");
  }
  return std::make_unique<FileResolver>(target);
}

}  // namespace flare::internal
