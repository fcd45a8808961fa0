#pragma once

#include <cstdint>
#include <memory>
#include <set>
#include <span>
#include <string>
#include <string_view>

#include "flare/base/expected.h"
#include "flare/base/status.h"
#include "flare/rpc/internal/server/method.h"

namespace flare::internal {

// The origins whose pages may call a server: Server::Options::cors_origins. It never changes.
class CorsPolicy {
 public:
  enum class Grant : uint8_t {
    kNone,
    kAnonymous,  // By "*": without the user's cookies.
    kFull,
  };

  // Fails if one of them could never equal the Origin that a browser sends.
  static Expected<std::unique_ptr<CorsPolicy>, Status> From(std::span<const std::string> origins);

  Grant GrantTo(std::string_view origin) const;

  // Admits and counts the preflights that are granted. It does nothing: its call has the answer.
  Method& preflight() { return preflight_; }

 private:
  struct Preflight final : Method {
    Preflight() : Method("HTTP (preflight)") {}
    void Invoke(ServerCall& /*call*/) const override {}
  };

  std::set<std::string, std::less<>> origins_;
  Preflight preflight_;
};

}  // namespace flare::internal
