// Base64, after RFC 4648, in the manner of gRPC's and Connect's binary fields.
#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace flare::internal {

// In the standard alphabet, without padding.
std::string EncodeBase64(std::string_view bytes);

// Reads the standard alphabet and that for URLs, with or without padding. Nothing for other text.
std::optional<std::string> DecodeBase64(std::string_view text);

}  // namespace flare::internal
