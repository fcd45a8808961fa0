#include "flare/rpc/metadata.h"

#include <fmt/core.h>

#include <cerrno>
#include <utility>

#include "flare/base/internal/base64.h"
#include "flare/base/internal/text.h"
#include "flare/http/internal/syntax.h"
#include "flare/rpc/internal/call/metadata.h"

namespace flare {

using internal::EqualsIgnoringCase;
using internal::IsBinaryMetadataName;

Metadata::Iterator::Iterator(HttpHeaders::Iterator place, const std::string* next_bytes)
    : field_(*place), place_(place), next_bytes_(next_bytes) {
  if (next_bytes_ && IsBinaryMetadataName(field_.name)) field_.value = *next_bytes_++;
}

Metadata::Metadata(const Metadata& other)
    : fields_(other.fields_),
      bytes_(other.bytes_ ? std::make_unique<std::vector<std::string>>(*other.bytes_) : nullptr) {}

std::optional<std::string_view> Metadata::TryGet(std::string_view name) const {
  if (!bytes_) return fields_.TryGet(name);
  for (const Field& field : *this) {
    if (EqualsIgnoringCase(field.name, name)) return field.value;
  }
  return std::nullopt;
}

std::vector<std::string_view> Metadata::TryGetMultiple(std::string_view name) const {
  std::vector<std::string_view> values;
  for (const Field& field : *this) {
    if (EqualsIgnoringCase(field.name, name)) values.push_back(field.value);
  }
  return values;
}

void Metadata::Set(std::string_view name, std::string_view value) {
  if (!IsBinaryMetadataName(name)) return fields_.Set(name, value);
  if (!contains(name)) return AppendBinary(name, std::string(value));
  Metadata changed;  // The arguments may be views of this object.
  for (const Field& field : *this) {
    if (EqualsIgnoringCase(field.name, name)) continue;
    IsBinaryMetadataName(field.name) ? changed.AppendBinary(field.name, std::string(field.value))
                                     : changed.fields_.Append(field.name, field.value);
  }
  changed.AppendBinary(name, std::string(value));
  *this = std::move(changed);
}

Status Metadata::AppendHttpField(std::string_view name, std::string_view value) {
  if (!IsBinaryMetadataName(name)) [[likely]] {
    fields_.Append(name, value);
    return {};
  }
  // A proxy may join the fields of one name with commas. Parting them again repeats the name.
  const std::vector<std::string_view> parts = internal::Split(value, ',');
  const size_t count = parts.size() + (bytes_ ? bytes_->size() : 0);
  if (parts.size() > 1 &&
      count * (name.size() + internal::kFieldOverheadBytes) > internal::kMaxMetadataBytes) {
    return Status(EINVAL, fmt::format("the metadata \"{}\" has too many values", name));
  }
  std::vector<std::string> values;
  for (const std::string_view part : parts) {
    std::optional<std::string> bytes = internal::DecodeBase64(internal::TrimBlanks(part));
    if (!bytes) {
      return Status(EINVAL,
                    fmt::format("the metadata \"{}\" is binary, and must travel in base64", name));
    }
    values.push_back(std::move(*bytes));
  }
  const std::string own_name(name);  // It may be a view of this object.
  for (std::string& bytes : values) AppendBinary(own_name, std::move(bytes));
  return {};
}

void Metadata::AppendBinary(std::string_view name, std::string bytes) {
  fields_.Append(name, internal::EncodeBase64(bytes));
  if (!bytes_) bytes_ = std::make_unique<std::vector<std::string>>();
  bytes_->push_back(std::move(bytes));
}

}  // namespace flare
