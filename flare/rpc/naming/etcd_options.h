#pragma once

#include <optional>
#include <string>

#include "flare/io/tls.h"

namespace flare {

// How a channel or an EtcdRegistration gets into etcd. It has no bearing on the servers that are
// listed there. Those that are given none do as the --flare_etcd_* flags say.
struct EtcdOptions {
  // If set, every connection to etcd uses TLS.
  std::optional<TlsClientOptions> tls = {};

  // Who to sign in as. Empty: nobody.
  std::string user = {};

  // With a user, one of these two. The file is read for each sign-in, so a new password takes
  // effect without a restart. A line end at its end does not count.
  std::string password = {};
  std::string password_file = {};
};

}  // namespace flare
