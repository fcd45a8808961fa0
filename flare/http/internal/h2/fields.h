#pragma once

#include <algorithm>
#include <cstddef>
#include <cstring>
#include <span>
#include <string>
#include <string_view>

#include "flare/http/headers.h"
#include "flare/http/internal/syntax.h"

namespace flare::internal {

// What HTTP/2 forbids, except for "te: trailers" (RFC 9113, section 8.2.2).
inline constexpr std::string_view kFieldsOfOneHop[] = {
    "connection", "keep-alive", "proxy-connection", "transfer-encoding", "upgrade", "te"};

// A block of header fields to send. One that has only constant fields allocates nothing.
class Http2Fields {
 public:
  // Which constant fields it has.
  struct Constants {
    bool operator==(const Constants&) const = default;

    const void* first = nullptr;
    size_t first_count = 0;
    const void* later = nullptr;
    size_t later_count = 0;
  };

  Http2Fields() = default;
  // `constant` is in lower case, and lasts for ever.
  explicit Http2Fields(std::span<const HttpHeaders::Field> constant) : first_(constant) {}

  // `value` has no control characters. Pseudo-fields come first. The name may be in any case.
  void Add(std::string_view name, std::string_view value) {
    constexpr size_t kUsualBytes = 256;
    if (added_.empty()) added_.reserve(kUsualBytes);
    value = TrimBlanks(value);
    const Sizes sizes{name.size(), value.size()};
    added_.append(reinterpret_cast<const char*>(&sizes), sizeof sizes).append(name);
    char* const end = added_.data() + added_.size();
    std::transform(end - name.size(), end, end - name.size(), ToLower);
    added_.append(value);
  }
  // Leaves out those that HTTP/2 forbids, and Content-Length.
  void Add(const HttpHeaders& headers) {
    for (const HttpHeaders::Field& field : headers) {
      const auto is_named = [&](std::string_view name) {
        return EqualsIgnoringCase(field.name, name);
      };
      if (is_named("content-length") || std::ranges::any_of(kFieldsOfOneHop, is_named)) continue;
      Add(field.name, field.value);
    }
  }
  // More like the constructor's. At most once.
  void AddConstant(std::span<const HttpHeaders::Field> constant) {
    later_ = constant;
    later_at_ = added_.size();
  }

  // Like Add, but in front of those of AddConstant.
  void Insert(std::string_view name, std::string_view value) {
    const size_t size = added_.size();
    Add(name, value);
    std::rotate(added_.data() + later_at_, added_.data() + size, added_.data() + added_.size());
    later_at_ += added_.size() - size;
  }

  bool empty() const { return first_.empty() && later_.empty() && added_.empty(); }
  bool all_constant() const { return added_.empty(); }
  Constants constants() const {
    return {first_.data(), first_.size(), later_.data(), later_.size()};
  }

  template <class F>
  void ForEach(F visit) const {
    const std::string_view added = added_;
    for (const auto& [name, value] : first_) visit(name, value);
    ForEachAdded(added.substr(0, later_at_), visit);
    for (const auto& [name, value] : later_) visit(name, value);
    ForEachAdded(added.substr(later_at_), visit);
  }

 private:
  struct Sizes {
    size_t name;
    size_t value;
  };

  template <class F>
  static void ForEachAdded(std::string_view fields, F& visit) {
    while (!fields.empty()) {
      Sizes sizes{};
      memcpy(&sizes, fields.data(), sizeof sizes);
      const char* const name = fields.data() + sizeof sizes;
      visit({name, sizes.name}, {name + sizes.name, sizes.value});
      fields.remove_prefix(sizeof sizes + sizes.name + sizes.value);
    }
  }

  std::span<const HttpHeaders::Field> first_;
  std::span<const HttpHeaders::Field> later_;
  size_t later_at_ = 0;  // Their place in added_.
  std::string added_;    // For each field its Sizes, its name and its value.
};

}  // namespace flare::internal
