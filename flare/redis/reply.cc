#include "flare/redis/reply.h"

#include <fmt/core.h>

#include <system_error>

#include "flare/base/internal/text.h"
#include "flare/redis/internal/errors.h"
#include "flare/rpc/status_code.h"

namespace flare::redis {
namespace {

template <class Number>
bool Spells(const std::string& text, Number* number) {
  const std::optional<Number> parsed = flare::internal::ParseDecimal<Number>(text);
  if (parsed) *number = *parsed;
  return parsed.has_value();
}

}  // namespace

Status Reply::IsNot(std::string_view wanted) const {
  if (type == Type::kNil) return Status(rpc::STATUS_NOT_FOUND, "Redis has no such value");
  if (type == Type::kError) return internal::resp::StatusOfError(text);
  const char* const found = type == Type::kInteger  ? "an integer"
                            : type == Type::kString ? "a string"
                                                    : "an array";
  return Status(rpc::STATUS_PARSE_RESPONSE,
                fmt::format("Redis answered with {} that cannot be read as {}", found, wanted));
}

Status Reply::MoveTo(Reply* value) {
  *value = std::move(*this);
  return {};
}

Status Reply::MoveTo(std::string* value) {
  if (type != Type::kString && type != Type::kInteger) return IsNot("a string");
  *value = type == Type::kString ? std::move(text) : std::to_string(integer);
  return {};
}

Status Reply::MoveTo(int64_t* value) const {
  *value = integer;
  const bool fits = type == Type::kInteger || (type == Type::kString && Spells(text, value));
  return fits ? Status() : IsNot("an integer");
}

Status Reply::MoveTo(double* value) const {
  *value = static_cast<double>(integer);
  const bool fits = type == Type::kInteger || (type == Type::kString && Spells(text, value));
  return fits ? Status() : IsNot("a number");
}

}  // namespace flare::redis
