#include "flare/rpc/internal/server/cors_policy.h"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

#include "flare/http/internal/syntax.h"
#include "flare/rpc/status_code.h"

namespace flare::internal {
namespace {

constexpr std::string_view kAnyOrigin = "*";

bool IsMadeOf(std::string_view text, std::string_view punctuation) {
  return !text.empty() && std::ranges::all_of(text, [&](char c) {
    return (c >= 'a' && c <= 'z') || (c >= '0' && c <= '9') ||
           punctuation.find(c) != std::string_view::npos;
  });
}

bool IsOrigin(std::string_view text) {
  const std::string_view scheme = TakeUntil(&text, ':');
  return IsMadeOf(scheme, "+-.") && text.starts_with("//") && IsMadeOf(text.substr(2), "-._:[]");
}

// As browsers write it: in lower case, and without its scheme's own port.
std::string Normalize(std::string origin) {
  std::ranges::transform(origin, origin.begin(), ToLower);
  if ((origin.starts_with("http://") && origin.ends_with(":80")) ||
      (origin.starts_with("https://") && origin.ends_with(":443"))) {
    origin.erase(origin.rfind(':'));
  }
  return origin;
}

}  // namespace

Expected<std::unique_ptr<CorsPolicy>, Status> CorsPolicy::From(
    std::span<const std::string> origins) {
  auto policy = std::make_unique<CorsPolicy>();
  for (const std::string& given : origins) {
    std::string origin = Normalize(given);
    if (origin != kAnyOrigin && !IsOrigin(origin)) {
      return Status(rpc::STATUS_FAILED,
                    fmt::format("cors_origins has \"{}\"; each must be \"*\", or a scheme and a "
                                "host with no path or wildcard, like https://app.example.com:8443",
                                ToPrintable(given)));
    }
    policy->origins_.insert(std::move(origin));
  }
  return policy;
}

CorsPolicy::Grant CorsPolicy::GrantTo(std::string_view origin) const {
  if (origin != kAnyOrigin && origins_.contains(origin)) return Grant::kFull;
  return origins_.contains(kAnyOrigin) ? Grant::kAnonymous : Grant::kNone;
}

}  // namespace flare::internal
