// A file of hosts, one to a line. It is read anew by its path every time, which sees a rename, a
// swapped symbolic link and a change on another NFS client alike; inotify misses some of those.
#include <fcntl.h>
#include <fmt/core.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <optional>
#include <string>

#include "flare/base/internal/system_calls.h"
#include "flare/base/internal/unique_fd.h"
#include "flare/fiber/this_fiber.h"
#include "flare/rpc/naming/internal/host_list.h"
#include "flare/rpc/naming/internal/resolvers.h"
#include "flare/rpc/naming/internal/uri.h"
#include "flare/rpc/status_code.h"

namespace flare::internal {
namespace {

constexpr std::chrono::milliseconds kInterval{1000};
// A file that is rewritten in place counts once it has stayed the same for this long.
constexpr std::chrono::milliseconds kSettleTime{50};
constexpr off_t kMaxBytes = 4 << 20;  // Some 200,000 servers.

Status Bad(std::string why) { return Status(rpc::STATUS_NO_PEER, std::move(why)); }

Expected<std::string> ReadFile(const std::string& path) {
  const auto fail = [&](std::string_view why) {
    return Bad(fmt::format("cannot read {}: {}", path, why));
  };
  const UniqueFd fd(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  struct stat info {};
  if (!fd || fstat(fd.get(), &info) != 0) return fail(ErrnoText(errno));
  if (!S_ISREG(info.st_mode)) return fail("it is not a regular file");
  if (info.st_size > kMaxBytes) return fail(fmt::format("it exceeds {} MiB", kMaxBytes >> 20));
  std::string text(info.st_size, '\0');
  const ssize_t got = read(fd.get(), text.data(), text.size());
  if (got < 0) return fail(ErrnoText(errno));
  if (got != info.st_size) return fail("it is being written");
  return text;
}

Expected<std::vector<Host>> ParseFile(const std::string& path, std::string_view text) {
  constexpr std::string_view kBlanks = " \t\r";
  if (text.starts_with("\xEF\xBB\xBF")) text.remove_prefix(3);
  if (text.find('\0') != std::string_view::npos) {
    return Bad(fmt::format("{} looks like UTF-16 or binary data; it must be UTF-8", path));
  }
  std::vector<Host> hosts;
  int number = 0;
  for (std::string_view line : SplitList(text, '\n')) {
    ++number;
    line = line.substr(0, line.find('#'));
    line = line.substr(0, line.find_last_not_of(kBlanks) + 1);
    if (line.empty()) continue;
    auto host = Host::Parse(line.substr(line.find_first_not_of(kBlanks)));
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
    auto text = ReadFile(path_);
    if (!text) return text.error();
    if (*text == loaded_) return {};
    if (loaded_) {
      this_fiber::SleepFor(kSettleTime);
      if (const auto again = ReadFile(path_); !again || *again != *text) return {};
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
