// Protobuf's wire format, by hand, for the small metas of binary protocols. Generated code would
// allocate a string and two messages for each.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <string_view>

namespace flare::internal {

// Walks the fields of a message. It trusts nothing.
class FieldReader {
 public:
  explicit FieldReader(std::string_view message)
      : next_(message.data()), end_(message.data() + message.size()) {}

  // Moves to the next field. False at the end, and if the message is malformed.
  [[gnu::always_inline]] bool Next() {
    if (next_ == end_) return false;
    uint64_t tag = 0;
    if (ReadVarint(&tag) && ReadValue(tag & 7)) [[likely]] {
      field_ = tag >> 3;
      return true;
    }
    return ok_ = false;
  }

  bool ok() const { return ok_; }
  uint64_t field() const { return field_; }
  // Zero or empty if the field is of another type.
  uint64_t number() const { return type_ == kVarint ? value_ : 0; }
  std::string_view bytes() const {
    return type_ == kBytes ? std::string_view(next_ - value_, value_) : std::string_view();
  }

 private:
  enum WireType { kVarint = 0, kFixed64 = 1, kBytes = 2, kFixed32 = 5 };

  [[gnu::always_inline]] bool ReadVarint(uint64_t* value) {
    if (next_ != end_ && static_cast<uint8_t>(*next_) < 0x80) [[likely]] {
      *value = static_cast<uint8_t>(*next_++);
      return true;
    }
    for (int shift = 0; next_ != end_ && shift < 64; shift += 7) {
      const auto byte = static_cast<uint8_t>(*next_++);
      *value |= uint64_t{byte & 0x7FU} << shift;
      if (byte < 0x80) return true;
    }
    return false;
  }

  [[gnu::always_inline]] bool ReadValue(uint64_t type) {
    type_ = type;
    value_ = 0;
    if (type == kVarint) return ReadVarint(&value_);
    if (type == kBytes) [[likely]]
      return ReadVarint(&value_) && Skip(value_);
    return (type == kFixed64 && Skip(8)) || (type == kFixed32 && Skip(4));
  }

  [[gnu::always_inline]] bool Skip(uint64_t size) {
    if (size > static_cast<size_t>(end_ - next_)) return false;
    next_ += size;
    return true;
  }

  const char* next_;
  const char* const end_;
  bool ok_ = true;
  uint64_t field_ = 0;
  uint64_t type_ = kVarint;
  uint64_t value_ = 0;  // A number, or the size of the bytes that end at next_.
};

// Writes fields to memory that the caller has made large enough.
class FieldWriter {
 public:
  // The most that a field takes beyond its bytes: a tag, and a number or a size.
  static constexpr size_t kMaxOverhead = 15;

  explicit FieldWriter(char* out) : next_(out) {}

  void Number(uint32_t field, uint64_t value) {
    Varint(uint64_t{field} << 3);
    Varint(value);
  }

  void Fixed64(uint32_t field, uint64_t value) {
    Varint(uint64_t{field} << 3 | 1);
    for (int shift = 0; shift < 64; shift += 8) *next_++ = static_cast<char>(value >> shift);
  }

  void Bytes(uint32_t field, std::string_view bytes) {
    Varint(uint64_t{field} << 3 | 2);
    Varint(bytes.size());
    if (!bytes.empty()) memcpy(next_, bytes.data(), bytes.size());
    next_ += bytes.size();
  }

  // A nested message, whose fields `write` gives to this writer.
  template <class F>
  void Nested(uint32_t field, F write) {
    Varint(uint64_t{field} << 3 | 2);
    char* const start = ++next_;  // Most sizes take one byte.
    write();
    const size_t size = next_ - start;
    size_t extra = 0;
    for (size_t rest = size >> 7; rest != 0; rest >>= 7) ++extra;
    if (extra != 0) memmove(start + extra, start, size);
    next_ = start - 1;
    Varint(size);
    next_ += size;
  }

  char* end() const { return next_; }

 private:
  void Varint(uint64_t value) {
    for (; value >= 0x80; value >>= 7) *next_++ = static_cast<char>(value | 0x80);
    *next_++ = static_cast<char>(value);
  }

  char* next_;
};

}  // namespace flare::internal
