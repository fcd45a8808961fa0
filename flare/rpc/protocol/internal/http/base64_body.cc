#include "flare/rpc/protocol/internal/http/base64_body.h"

#include <algorithm>
#include <cstddef>
#include <string>
#include <string_view>

#include "flare/base/internal/base64.h"

namespace flare::internal {

bool Base64Body::Decode(NoncontiguousBuffer* piece) {
  constexpr size_t kGroup = 4;
  const std::string text = std::string(held_.data(), held_count_) + FlattenSlow(*piece);
  piece->Clear();
  held_count_ = static_cast<uint8_t>(text.size() % kGroup);
  std::string_view groups(text.data(), text.size() - held_count_);
  text.copy(held_.data(), held_count_, groups.size());
  while (!groups.empty()) {
    const size_t run = (std::min(groups.find('='), groups.size() - 1) / kGroup + 1) * kGroup;
    const auto bytes = DecodeBase64(groups.substr(0, run));
    if (!bytes) return false;
    piece->Append(*bytes);
    groups.remove_prefix(run);
  }
  return true;
}

}  // namespace flare::internal
