#include "flare/http/internal/h2/message_rules.h"

#include <nghttp2/nghttp2.h>

#include <algorithm>
#include <utility>

#include "flare/base/internal/text.h"
#include "flare/http/internal/h2/fields.h"
#include "flare/http/internal/syntax.h"

namespace flare::internal {
namespace {

bool Passes(int (*check)(const uint8_t*, size_t), std::string_view text) {
  return check(reinterpret_cast<const uint8_t*>(text.data()), text.size()) != 0;
}

bool IsForOneHop(std::string_view name) {
  return std::ranges::find(kFieldsOfOneHop, name) != std::end(kFieldsOfOneHop);
}

}  // namespace

bool MessageRules::SeeOnce(Seen what) { return !(std::exchange(seen_, seen_ | what) & what); }

[[gnu::flatten]] bool MessageRules::Field(Kind kind, std::string_view name,
                                          std::string_view value) {
  if (!name.starts_with(':')) return OrdinaryField(name, value);
  if (has_head_ || (seen_ & kOrdinaryField) || value.empty()) return false;
  return kind == Kind::kRequest ? RequestPseudoField(name, value)
                                : name == ":status" && StatusField(value);
}

bool MessageRules::RequestPseudoField(std::string_view name, std::string_view value) {
  if (name == ":path") {
    if (value == "*") seen_ |= kAsterisk;
    return SeeOnce(kPath) && (value.front() == '/' || value == "*") &&
           CountNoneBelow('!', value) == value.size();
  }
  if (name == ":method") {
    if (value == "CONNECT") seen_ |= kConnect;
    if (value == "OPTIONS") seen_ |= kOptions;
    return SeeOnce(kMethod) && std::ranges::all_of(value, IsTokenChar);
  }
  if (name == ":scheme") return SeeOnce(kScheme) && std::ranges::all_of(value, IsTokenChar);
  return name == ":authority" && SeeOnce(kAuthority) && Passes(nghttp2_check_authority, value);
}

bool MessageRules::StatusField(std::string_view value) {
  const unsigned status = value.size() == 3 ? ParseDecimal<unsigned>(value).value_or(0) : 0;
  if (status < 200) seen_ |= kInterim;
  if (status == 204 || status == 304) seen_ |= kNoContent;
  return SeeOnce(kStatus) && status >= 100 && status != 101;
}

// Blanks at the ends of a value pass, as gRPC's own servers leave them in a status text.
bool MessageRules::OrdinaryField(std::string_view name, std::string_view value) {
  seen_ |= kOrdinaryField;
  if (name == "content-type" || name == "user-agent") return IsValue(value);
  if (name == "te") return EqualsIgnoringCase(value, "trailers");
  if (name == "host") {
    return SeeOnce(kHost) && !value.empty() && Passes(nghttp2_check_authority, value);
  }
  if (name == "content-length" && !has_head_) {
    return !stated_bytes_ && (stated_bytes_ = ParseDecimal<uint64_t>(value));
  }
  return !IsForOneHop(name) && Passes(nghttp2_check_header_name, name) && IsValue(value);
}

bool MessageRules::IsWholeRequest() const {
  if (seen_ & kConnect) return (seen_ & (kAuthority | kScheme | kPath)) == kAuthority;
  constexpr uint16_t kNeeded = kMethod | kScheme | kPath;
  return (seen_ & kNeeded) == kNeeded && (seen_ & (kAuthority | kHost)) &&
         (!(seen_ & kAsterisk) || (seen_ & kOptions));
}

bool MessageRules::EndFields(Kind kind, bool ends_stream) {
  if (has_head_) return ends_stream;  // These are trailers.
  const bool whole = kind == Kind::kRequest ? IsWholeRequest() : (seen_ & kStatus) != 0;
  has_head_ = !(seen_ & kInterim);
  if (seen_ & (kInterim | kNoContent)) stated_bytes_.reset();
  seen_ = 0;
  return whole && (has_head_ || !ends_stream);
}

}  // namespace flare::internal
