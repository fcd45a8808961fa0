#include "flare/http/internal/h2/fields.h"

#include <algorithm>

#include "flare/http/internal/syntax.h"

namespace flare::internal {
namespace {

constexpr std::string_view kOmittedFields[] = {
    "connection", "keep-alive", "proxy-connection", "transfer-encoding",
    "upgrade",    "te",         "content-length"};

}  // namespace

// nghttp2 lowers the case of the names that it copies.
void Http2Fields::Add(std::string_view name, std::string_view value) {
  constexpr size_t kUsualBytes = 256;
  if (added_.empty()) added_.reserve(kUsualBytes);
  value = TrimBlanks(value);
  const Sizes sizes{name.size(), value.size()};
  added_.append(reinterpret_cast<const char*>(&sizes), sizeof sizes).append(name).append(value);
}

void Http2Fields::Insert(std::string_view name, std::string_view value) {
  const size_t size = added_.size();
  Add(name, value);
  std::rotate(added_.data() + later_at_, added_.data() + size, added_.data() + added_.size());
  later_at_ += added_.size() - size;
}

void Http2Fields::Add(const HttpHeaders& headers) {
  for (const HttpHeaders::Field& field : headers) {
    const auto is_named = [&](std::string_view name) {
      return EqualsIgnoringCase(field.name, name);
    };
    if (std::ranges::none_of(kOmittedFields, is_named)) Add(field.name, field.value);
  }
}

}  // namespace flare::internal
