#include "flare/rpc/naming/internal/resolv_conf.h"

#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <charconv>
#include <climits>
#include <cstdlib>

#include "flare/base/internal/text.h"

namespace flare::internal {
namespace {

constexpr size_t kMaxServers = 8;
constexpr size_t kMaxSearchDomains = 32;  // As many as Kubernetes allows.

// Up to the comment, if there is one.
std::vector<std::string_view> WordsOf(std::string_view line) {
  std::vector<std::string_view> words;
  line = Trim(line.substr(0, line.find_first_of("#;")));
  while (!line.empty()) {
    words.push_back(line.substr(0, line.find_first_of(" \t\r")));
    line = Trim(line.substr(words.back().size()));
  }
  return words;
}

std::string WithPort(std::string_view server) {
  const std::string_view ip = server.substr(0, server.find('%'));
  if (ip.find(':') == ip.npos) return fmt::format("{}:53", ip);
  return fmt::format("[{}]:53{}", ip, server.substr(ip.size()));
}

}  // namespace

ResolvConf ResolvConf::Load() {
  ResolvConf conf;
  char own_name[HOST_NAME_MAX + 1] = {};
  gethostname(own_name, HOST_NAME_MAX);
  std::string_view own_domain = own_name;
  TakeUntil(&own_domain, '.');
  conf.Apply(fmt::format("search {}", own_domain));
  if (const auto text = ReadFile("/etc/resolv.conf", 1)) conf.Apply(*text);
  // NOLINTBEGIN(concurrency-mt-unsafe): as the C library's resolver does.
  if (const char* domains = getenv("LOCALDOMAIN")) conf.Apply(fmt::format("search {}", domains));
  if (const char* options = getenv("RES_OPTIONS")) conf.Apply(fmt::format("options {}", options));
  // NOLINTEND(concurrency-mt-unsafe)
  if (conf.servers.empty()) conf.Apply("nameserver 127.0.0.1");
  return conf;
}

void ResolvConf::Apply(std::string_view text) {
  for (const std::string_view line : Split(text, '\n')) {
    const std::vector<std::string_view> words = WordsOf(line);
    if (words.empty()) continue;
    if (words[0] == "nameserver") {
      if (words.size() > 1 && servers.size() < kMaxServers) servers.push_back(WithPort(words[1]));
    } else if (words[0] == "search" || words[0] == "domain") {
      search.assign(words.begin() + 1, words.end());
      search.resize(std::min(search.size(), kMaxSearchDomains));
    } else if (words[0] == "options") {
      for (std::string_view option : words) {
        if (TakeUntil(&option, ':') != "ndots") continue;
        std::from_chars(option.data(), option.data() + option.size(), ndots);
      }
    }
  }
}

std::vector<std::string> ResolvConf::Expand(std::string_view host) const {
  if (host.ends_with('.')) return {std::string(host)};
  std::vector<std::string> names;
  for (const std::string& domain : search) {
    if (domain != ".") names.push_back(fmt::format("{}.{}", host, domain));
  }
  const bool looks_full = std::count(host.begin(), host.end(), '.') >= ndots;
  names.emplace(looks_full ? names.begin() : names.end(), host);
  return names;
}

}  // namespace flare::internal
