#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "flare/base/expected.h"
#include "flare/base/status.h"

namespace flare::redis {

// What Redis answered. Only the field that belongs to its type is set.
struct Reply {
  enum class Type : uint8_t {
    kNil,
    kInteger,
    kString,  // Also a status, such as "OK".
    kArray,
    kError,  // `text` has Redis's own words, which may quote keys and values.
  };

  // T is std::string, int64_t, double or Reply; or a std::optional, a std::vector or a std::map of
  // those. A string that spells a number is one. Nil fails with STATUS_NOT_FOUND unless it is
  // optional, and all else that does not fit with STATUS_PARSE_RESPONSE.
  template <class T>
  Expected<T> As() && {
    T value{};
    if (Status fault = MoveTo(&value); !fault.ok()) return fault;
    return value;
  }
  template <class T>
  Expected<T> As() const& {
    return Reply(*this).As<T>();
  }

  Type type = Type::kNil;
  int64_t integer = 0;
  std::string text = {};
  std::vector<Reply> elements = {};

 private:
  Status IsNot(std::string_view wanted) const;

  Status MoveTo(Reply* value);
  Status MoveTo(std::string* value);
  Status MoveTo(int64_t* value) const;
  Status MoveTo(double* value) const;

  template <class T>
  Status MoveTo(std::optional<T>* value) {
    return type == Type::kNil ? Status() : MoveTo(&value->emplace());
  }

  template <class T>
  Status MoveTo(std::vector<T>* values) {
    if (type != Type::kArray) return IsNot("an array");
    values->reserve(elements.size());
    for (Reply& element : elements) {
      if (Status fault = element.MoveTo(&values->emplace_back()); !fault.ok()) return fault;
    }
    return {};
  }

  template <class Key, class T>
  Status MoveTo(std::map<Key, T>* values) {
    if (type != Type::kArray || elements.size() % 2 != 0) return IsNot("names and values");
    for (size_t i = 0; i != elements.size(); i += 2) {
      std::pair<Key, T> entry;
      if (Status fault = elements[i].MoveTo(&entry.first); !fault.ok()) return fault;
      if (Status fault = elements[i + 1].MoveTo(&entry.second); !fault.ok()) return fault;
      values->insert(std::move(entry));
    }
    return {};
  }
};

}  // namespace flare::redis
