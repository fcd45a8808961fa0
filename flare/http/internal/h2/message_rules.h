// What makes a request or a response malformed (RFC 9113, section 8). Its stream is then reset, so
// that nothing which a proxy might read in another way reaches a handler.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string_view>

namespace flare::internal {

// Follows what the peer sends on one stream. Each function returns whether all is still well.
class MessageRules {
 public:
  enum class Kind : uint8_t { kRequest, kResponse };

  bool Field(Kind kind, std::string_view name, std::string_view value);
  bool EndFields(Kind kind, bool ends_stream);
  bool Data(size_t bytes) {
    body_bytes_ += bytes;
    return has_head_ && (!stated_bytes_ || body_bytes_ <= *stated_bytes_);
  }
  bool End() const { return has_head_ && (!stated_bytes_ || body_bytes_ == *stated_bytes_); }

 private:
  // What the present block has had.
  enum Seen : uint16_t {
    kMethod = 1 << 0,
    kScheme = 1 << 1,
    kPath = 1 << 2,
    kAuthority = 1 << 3,
    kStatus = 1 << 4,
    kHost = 1 << 5,
    kOrdinaryField = 1 << 6,
    kConnect = 1 << 7,
    kOptions = 1 << 8,
    kAsterisk = 1 << 9,  // As its path.
    kInterim = 1 << 10,
    kNoContent = 1 << 11,
  };

  bool RequestPseudoField(std::string_view name, std::string_view value);
  bool StatusField(std::string_view value);
  bool OrdinaryField(std::string_view name, std::string_view value);
  bool IsWholeRequest() const;
  bool SeeOnce(Seen what);

  uint16_t seen_ = 0;
  bool has_head_ = false;  // A final one.
  std::optional<uint64_t> stated_bytes_;
  uint64_t body_bytes_ = 0;
};

}  // namespace flare::internal
