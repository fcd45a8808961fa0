#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace flare::internal {

// What resolv.conf(5) says about whom to ask, and for which names.
struct ResolvConf {
  // As the C library reads it: the file, LOCALDOMAIN, RES_OPTIONS, and this host's own domain.
  static ResolvConf Load();

  // Takes in lines of the file, and passes over what it does not know.
  void Apply(std::string_view text);

  // The full names that `host` may stand for, in the order in which to try them.
  std::vector<std::string> Expand(std::string_view host) const;

  std::vector<std::string> servers;  // Like "10.0.0.53:53" or "[fe80::1]:53%eth0".
  std::vector<std::string> search;
  int ndots = 1;
};

}  // namespace flare::internal
