#include "tools/press/input/headers.h"

#include <algorithm>
#include <map>
#include <utility>

#include "flare/http/internal/syntax.h"
#include "flare/rpc/internal/call/metadata.h"

namespace flare::press {

Expected<Header> Header::Parse(std::string_view line) {
  const size_t colon = line.find(':');
  const std::string_view name = Trim(line.substr(0, colon));
  if (colon == line.npos || name.empty() || !std::ranges::all_of(name, internal::IsTokenChar)) {
    const size_t shown = std::ranges::find_if_not(name, internal::IsTokenChar) - name.begin();
    return Refusal("write a header like 'Name: value'; the one that starts \"{}\" is not",
                   internal::Truncate(name, shown + 1));
  }
  const std::string_view text = Trim(line.substr(colon + 1));
  if (!std::ranges::all_of(text, internal::IsValueChar)) {
    return Refusal("the header {} has a line break or another control character", name);
  }
  auto value = Pattern::Parse(text);
  if (!value) return Refusal("the header {}: {}", name, value.error().message());
  return Header{std::string(name), std::move(*value)};
}

Expected<RequestMetadata> RequestMetadata::Parse(const std::vector<std::string>& lines) {
  std::map<std::string, std::string> joined;
  for (const std::string_view line : lines) {
    const auto header = Header::Parse(line);
    if (!header) return Refusal("--header: {}", header.error().message());
    const auto [known, is_new] = joined.try_emplace(Lowercase(header->name), line);
    if (is_new) continue;
    if (internal::IsBinaryMetadataName(header->name)) {
      return Refusal("--header: {} is binary, and can have only one value", header->name);
    }
    known->second += fmt::format(",{}", Trim(line.substr(line.find(':') + 1)));
  }

  RequestMetadata metadata;
  Metadata sample;
  for (const auto& [name, line] : joined) {
    auto header = Header::Parse(line);
    if (!header) return Refusal("--header: {}", header.error().message());
    const bool binary = internal::IsBinaryMetadataName(name);
    if ((binary && header->value.varies()) || !sample.AppendHttpField(name, header->value.end).ok())
      return Refusal("--header: {} is binary, so give its value in base64", name);
    if (binary) header->value.end = *sample.TryGet(name);
    (header->value.varies() ? metadata.varying_ : metadata.fixed_).push_back(std::move(*header));
  }
  const Status status = internal::CheckMetadata(sample.http_fields());
  if (!status.ok()) return Refusal("--header: {}", status.message());
  return metadata;
}

void RequestMetadata::SetFixed(RpcClientController& controller) const {
  for (const Header& header : fixed_) controller.SetRequestMetadata(header.name, header.value.end);
}

void RequestMetadata::SetVarying(Draw& draw, std::string& scratch,
                                 RpcClientController& controller) const {
  for (const Header& header : varying_) {
    header.value.Render(draw, scratch);
    controller.SetRequestMetadata(header.name, scratch);
  }
}

}  // namespace flare::press
